//! Wakes a reader when something that it has read changes.

use std::{
    any::Any,
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Key;

/// Something in a store that can be read.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    Object(Key),
    Outline(Key),
    Group(Key),
    All,
    Health,
}

#[derive(Default)]
struct Alarm {
    rung: AtomicBool,
    bell: Notify,
}

/// Who is waiting for which topic of one store. Alarms are keyed by their address.
#[derive(Default)]
pub struct Readers(Mutex<HashMap<Topic, HashMap<usize, Arc<Alarm>>>>);

impl Readers {
    pub fn wake(&self, topic: &Topic) {
        self.0.lock().remove(topic).into_iter().flatten().for_each(|(_, alarm)| alarm.ring());
    }

    pub fn wake_all(&self) {
        self.0.lock().drain().flat_map(|(_, alarms)| alarms).for_each(|(_, alarm)| alarm.ring());
    }
}

impl Alarm {
    fn ring(&self) {
        self.rung.store(true, Ordering::Release);
        self.bell.notify_one();
    }
}

/// What one look at the world has read, and the watches that it keeps open.
#[derive(Default)]
pub struct Pass {
    alarm: Arc<Alarm>,
    read: Vec<(Arc<Readers>, Topic)>,
    held: Vec<Arc<dyn Any + Send + Sync>>,
    early: bool,
}

impl Pass {
    /// Comes before the read itself, so that no change can slip in between.
    pub(crate) fn note(&mut self, readers: &Arc<Readers>, topic: Topic) {
        readers.0.lock().entry(topic.clone()).or_default().insert(self.id(), self.alarm.clone());
        self.read.push((readers.clone(), topic));
    }

    pub(crate) fn hold(&mut self, value: Arc<dyn Any + Send + Sync>) {
        self.held.push(value);
    }

    /// Notes that a watch has only just been started. It is about to have data or a problem, and
    /// reporting the gap would only make the status flicker.
    pub(crate) fn too_early(&mut self) {
        self.early = true;
    }

    pub(crate) fn is_early(&self) -> bool {
        self.early
    }

    pub(crate) fn is_outdated(&self) -> bool {
        self.alarm.rung.load(Ordering::Acquire)
    }

    /// Returns once anything that was read has changed.
    pub async fn outdated(&self) {
        if !self.is_outdated() {
            self.alarm.bell.notified().await;
        }
    }

    fn id(&self) -> usize {
        Arc::as_ptr(&self.alarm).addr()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        for (readers, topic) in &self.read {
            let mut topics = readers.0.lock();
            if let Some(alarms) = topics.get_mut(topic) {
                alarms.remove(&self.id());
                if alarms.is_empty() {
                    topics.remove(topic);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finished_pass_leaves_nothing_behind() {
        let readers = Arc::<Readers>::default();
        let mut pass = Pass::default();
        pass.note(&readers, Topic::Object(Key::new("a", "never-created")));
        assert_eq!(readers.0.lock().len(), 1);
        drop(pass);
        assert_eq!(readers.0.lock().len(), 0);
    }
}
