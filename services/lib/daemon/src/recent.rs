//! Answers that are remembered briefly.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

/// How long a revoked token or role can go on working.
const LIFETIME: Duration = Duration::from_secs(30);
const CAPACITY: usize = 16_384;

/// When the question was put, and the place for its answer.
type Entry<V> = (Instant, Arc<OnceCell<V>>);

pub struct Recent<K, V>(Mutex<HashMap<K, Entry<V>>>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Recent<K, V> {
    /// The remembered answer for `key`, or else that of `ask`. Those who come while it is being
    /// asked wait for the same answer. Errors are not remembered.
    pub async fn or_ask<E>(&self, key: K, ask: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        let place = self.place(key.clone());
        let answer = place.get_or_try_init(|| ask).await.cloned();
        if answer.is_err() {
            self.0.lock().remove(&key);
        }
        answer
    }

    fn place(&self, key: K) -> Arc<OnceCell<V>> {
        let mut entries = self.0.lock();
        if let Some((_, place)) = entries.get(&key).filter(|(at, _)| at.elapsed() < LIFETIME) {
            return place.clone();
        }
        if entries.len() >= CAPACITY {
            entries.clear();
        }
        entries.entry(key).insert_entry((Instant::now(), Arc::default())).get().1.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn many_who_ask_at_once_cause_one_question_in_each_lifetime() {
        let (recent, asked) = (Recent::default(), Cell::new(0));
        let ask = async || {
            asked.set(asked.get() + 1);
            tokio::task::yield_now().await;
            Ok::<_, ()>(asked.get())
        };
        for round in 1..=2 {
            assert_eq!(
                join_all([(); 3].map(|()| recent.or_ask("it", ask()))).await,
                [Ok(round); 3]
            );
            tokio::time::sleep(LIFETIME).await;
        }
    }
}
