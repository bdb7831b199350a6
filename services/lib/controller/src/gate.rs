//! Which objects this process may work on. Each belongs to one of 256 shards.

use std::{
    collections::{BTreeSet, HashMap},
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::{
    Pass,
    signal::{Readers, Topic},
};

/// How long the steps under way are given to finish when their shard is closed.
const GRACE: Duration = Duration::from_secs(3);

type IsCurrent = Arc<dyn Fn() -> bool + Send + Sync>;

pub struct Gate {
    open: Mutex<HashMap<u8, Shard>>,
    readers: Arc<Readers>,
    is_current: IsCurrent,
}

#[derive(Clone, Default)]
struct Shard {
    passes: TaskTracker,
    cut_off: CancellationToken,
}

/// Leave for one pass.
pub(crate) struct Permit {
    _pass: TaskTrackerToken,
    cut_off: CancellationToken,
    is_current: IsCurrent,
}

impl Gate {
    /// All shards start out closed. No pass makes any progress once `is_current` says no.
    pub fn new(is_current: impl Fn() -> bool + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            open: Mutex::default(),
            readers: Arc::default(),
            is_current: Arc::new(is_current),
        })
    }

    /// For a controller that has no other replica.
    pub fn always_open() -> Arc<Self> {
        let gate = Self::new(|| true);
        gate.open(0..=u8::MAX);
        gate
    }

    pub fn open(&self, shards: impl IntoIterator<Item = u8>) {
        self.open.lock().extend(shards.into_iter().map(|shard| (shard, Shard::default())));
        self.readers.wake_all();
    }

    /// Returns once no pass runs in these shards.
    pub async fn close(&self, shards: impl IntoIterator<Item = u8>) {
        // They stay listed until they have drained, in case this is cancelled and called again.
        let closing: Vec<_> = shards
            .into_iter()
            .filter_map(|number| Some((number, self.open.lock().get(&number)?.clone())))
            .collect();
        closing.iter().for_each(|(_, shard)| _ = shard.passes.close());
        self.readers.wake_all();
        let drain = async |(number, shard): &(u8, Shard)| {
            timeout(GRACE, shard.passes.wait()).await.ok();
            shard.cut_off.cancel();
            shard.passes.wait().await;
            self.open.lock().remove(number);
        };
        join_all(closing.iter().map(drain)).await;
    }

    pub fn open_shards(&self) -> BTreeSet<u8> {
        self.open.lock().keys().copied().collect()
    }

    pub(crate) fn enter(&self, pass: &mut Pass, shard: u8) -> Option<Permit> {
        pass.note(&self.readers, Topic::Health);
        let open = self.open.lock();
        let Shard { passes, cut_off } =
            open.get(&shard).filter(|shard| !shard.passes.is_closed())?;
        Some(Permit {
            _pass: passes.token(),
            cut_off: cut_off.clone(),
            is_current: self.is_current.clone(),
        })
    }
}

impl Permit {
    /// None if the work was cut off.
    pub async fn run<T>(self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let guarded = poll_fn(|cx| {
            if (self.is_current)() { work.as_mut().poll(cx).map(Some) } else { Poll::Ready(None) }
        });
        self.cut_off.run_until_cancelled(guarded).await.flatten()
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn closing_lets_a_short_step_finish_and_cuts_off_a_long_one() {
        let gate = Gate::always_open();
        let mut pass = Pass::default();
        let (short, long) = (gate.enter(&mut pass, 7).unwrap(), gate.enter(&mut pass, 7).unwrap());
        let (short, long, ()) =
            tokio::join!(short.run(sleep(GRACE / 2)), long.run(pending::<()>()), gate.close([7]));
        assert_eq!((short, long), (Some(()), None));
        assert!(
            pass.is_outdated()
                && gate.enter(&mut pass, 7).is_none()
                && gate.enter(&mut pass, 8).is_some()
        );
    }

    #[tokio::test]
    async fn nothing_runs_once_the_term_is_over() {
        let gate = Gate::new(|| false);
        gate.open([0]);
        assert_eq!(gate.enter(&mut Pass::default(), 0).unwrap().run(async {}).await, None);
    }
}
