//! The latest item of a stream, read like a cache.

use std::{future::ready, sync::Arc};

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Pass,
    signal::{Readers, Topic},
};

/// Dropping it drops the stream.
pub struct Feed<T> {
    latest: Arc<Mutex<T>>,
    readers: Arc<Readers>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Clone + Send + 'static> Feed<T> {
    pub fn start(first: T, items: impl Stream<Item = T> + Send + 'static) -> Self {
        let (latest, readers) = (Arc::new(Mutex::new(first)), Arc::<Readers>::default());
        let (slot, waiting) = (latest.clone(), readers.clone());
        let task = tokio::spawn(items.for_each(move |item| {
            *slot.lock() = item;
            waiting.wake_all();
            ready(())
        }));
        Self { latest, readers, _task: AbortOnDropHandle::new(task) }
    }

    pub fn get(&self, pass: &mut Pass) -> T {
        pass.note(&self.readers, Topic::Health);
        self.latest.lock().clone()
    }
}
