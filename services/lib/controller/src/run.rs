//! The `Controller` trait, and a task for each of its objects.

use std::{collections::HashSet, convert::Infallible, fmt::Display, sync::Arc, time::Duration};

use kube::core::object::HasStatus;
use serde::Serialize;
use tokio::task::JoinSet;

use crate::{Cache, Event, Gate, Journal, Kind, Pass, Plan, Report, driver::Driver};

/// Drives the objects of one kind. Only [`Controller::act`] does I/O.
pub trait Controller: Send + Sync + 'static {
    type Object: Kind<DynamicType = ()> + HasStatus<Status: Serialize>;
    /// What the last steps found out. It is lost with the process, so nothing may depend on it.
    type Memory: Default + Send + Sync;
    type Observed: Send + Sync;
    type Step: Send + for<'a> Named<'a>;
    type Reason: Display + Send + for<'a> Named<'a>;

    /// The kind, for logs, spans and journal.
    const NAME: &'static str;

    fn objects(&self) -> &Cache<Self::Object>;

    /// See [`Gate`].
    fn shard(_: &Self::Object) -> u8 {
        0
    }

    /// Gathers all that the plan depends on.
    fn observe(
        &self,
        pass: &mut Pass,
        object: Arc<Self::Object>,
        memory: &Self::Memory,
    ) -> Self::Observed;

    fn plan(observed: &Self::Observed) -> Plan<Self::Step, Self::Reason>;

    /// Takes one step, which may be a repetition. It is cancelled if it takes a minute.
    fn act(
        &self,
        observed: &Self::Observed,
        step: Self::Step,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;

    fn status(observed: &Self::Observed, report: &Report) -> <Self::Object as HasStatus>::Status;

    /// Whether other controllers wait for this change of status. The status of an object that is
    /// not settled is otherwise written only after a second, as most waits are over by then.
    fn is_news(_old: &Self::Object, _new: &<Self::Object as HasStatus>::Status) -> bool {
        false
    }

    /// When to look again even if nothing changes, for a deadline or a peer that has no watch.
    fn timer(_: &Self::Observed) -> Option<Duration> {
        None
    }

    /// The `traceparent` under which steps and waits are recorded.
    fn trace(observed: &Self::Observed) -> Option<&str>;

    /// What to tell users once the step has been taken.
    fn event(_: &Self::Step) -> Option<Event> {
        None
    }

    /// What to tell users once this status has been written.
    fn milestone(_old: &Self::Object, _new: &<Self::Object as HasStatus>::Status) -> Option<Event> {
        None
    }

    /// Whether users are warned when an object begins to wait for this reason.
    fn is_alarming(_: &Self::Reason) -> bool {
        false
    }

    /// Whether the step is also taken when all is well. It then makes no span and no log line.
    fn is_routine(_: &Self::Step) -> bool {
        false
    }

    /// Whether the step's outcome, good or bad, goes into the memory. The next plan then follows at
    /// once, and must itself wait after a failure.
    fn is_remembered(_: &Self::Step) -> bool {
        false
    }
}

/// An enum that derives `strum::IntoStaticStr`.
pub trait Named<'a> {
    fn name(&'a self) -> &'static str;
}

impl<'a, T: 'a> Named<'a> for T
where
    &'a T: Into<&'static str>,
{
    fn name(&'a self) -> &'static str {
        self.into()
    }
}

/// Runs a task for each object of the controller's kind. Dropping the future ends them all.
pub async fn run<C: Controller>(controller: C, gate: Arc<Gate>, journal: Journal) -> Infallible {
    let controller = Arc::new(controller);
    let mut newcomers = controller.objects().0.store.names();
    let (mut running, mut tasks) = (HashSet::new(), JoinSet::new());
    loop {
        let key = tokio::select! {
            Some(key) = newcomers.recv() => key,
            Some(Ok(key)) = tasks.join_next() => {
                running.remove(&key);
                key
            }
        };
        // An object may have come back under its name while its task was ending.
        let exists = controller.objects().get(&mut Pass::default(), &key).is_some();
        if exists && running.insert(key.clone()) {
            tasks
                .spawn(Driver::new(controller.clone(), gate.clone(), journal.clone(), key).drive());
        }
    }
}
