//! Values, such as watches, that are opened on first use and closed after the last.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::Pass;

/// A value lives for as long as the latest pass of some object has asked for it.
pub struct Shared<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Send + Sync + 'static> Shared<K, V> {
    pub fn get(&self, pass: &mut Pass, key: K, open: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.0.lock();
        let value = values.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Sweeping only when the table would grow keeps the cost per value constant.
            if values.len() == values.capacity() {
                values.retain(|_, value| value.strong_count() > 0);
            }
            let value = Arc::new(open());
            values.insert(key, Arc::downgrade(&value));
            value
        });
        pass.hold(value.clone());
        value
    }

    pub fn all(&self) -> Vec<Arc<V>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_opened_once_and_ends_with_its_last_reader() {
        let shared = Shared::default();
        let (mut first, mut second) = (Pass::default(), Pass::default());
        let value = Arc::downgrade(&shared.get(&mut first, "key", || 1));
        assert_eq!(*shared.get(&mut second, "key", || 2), 1);
        drop(first);
        assert!(value.upgrade().is_some());
        drop(second);
        assert!(value.upgrade().is_none());
    }
}
