//! What the controllers of the three kinds have in common.

use std::{sync::Arc, time::Duration};

use kube::core::object::HasStatus;
use serde::Serialize;
use slipway_api::Cluster;
use slipway_controller::{Cache, Controller, Kind, Meta, Pass, Report};

use crate::{
    memory::Memory,
    reason::{Plan, Reason, unless_paused},
    secret::Access,
    step::{Actor, Step},
    view::View,
    world::{World, shard},
};

/// A kind whose plan reads the cloud.
pub trait Subject: Kind<DynamicType = ()> + HasStatus<Status: Serialize + Clone + Default> {
    const NAME: &'static str;
    /// The other objects that its plan depends on.
    type Context: Send + Sync;

    fn objects(world: &World) -> &Cache<Self>;

    /// `open` gives the view of the cloud for some credentials.
    fn observe(
        &self,
        world: &World,
        pass: &mut Pass,
        cluster: Option<&Cluster>,
        open: impl FnOnce(Access) -> View,
    ) -> (View, Self::Context);

    /// Notes in `status` what it finds out on the way.
    fn plan(o: &Observed<Self>, status: &mut Self::Status) -> Plan;

    fn report(&self, status: &mut Self::Status, outcome: Plan, report: &Report);

    /// See [`Controller::is_news`].
    fn is_news(&self, _: &Self::Status) -> bool {
        false
    }
}

pub struct Observed<K: Subject> {
    pub object: Arc<K>,
    pub cluster: Option<Arc<Cluster>>,
    pub view: View,
    pub context: K::Context,
}

pub struct Controls<K: Subject> {
    world: Arc<World>,
    objects: Cache<K>,
}

impl<K: Subject> Controls<K> {
    pub fn new(world: &Arc<World>) -> Self {
        Self { world: world.clone(), objects: K::objects(world).clone() }
    }
}

impl<K: Subject> Observed<K> {
    fn survey(&self) -> (Plan, K::Status) {
        let mut status = self.object.status().cloned().unwrap_or_default();
        let outcome = unless_paused(&*self.object, self.cluster.as_deref()).map_err(Into::into);
        (outcome.and_then(|()| K::plan(self, &mut status)), status)
    }
}

impl<K: Subject> Controller for Controls<K> {
    type Object = K;
    type Memory = Memory;
    type Observed = Observed<K>;
    type Step = Step;
    type Reason = Reason;

    const NAME: &'static str = K::NAME;

    fn objects(&self) -> &Cache<K> {
        &self.objects
    }

    fn shard(object: &K) -> u8 {
        shard(object)
    }

    fn observe(&self, pass: &mut Pass, object: Arc<K>, memory: &Memory) -> Observed<K> {
        let cluster = self.world.cluster_of(pass, &*object);
        let open =
            |access| View::new(memory, access, object.is_deleting(), self.world.audit_period);
        let (view, context) = object.observe(&self.world, pass, cluster.as_deref(), open);
        Observed { object, cluster, view, context }
    }

    fn plan(o: &Observed<K>) -> Plan {
        o.survey().0
    }

    async fn act(&self, o: &Observed<K>, step: Step, memory: &mut Memory) -> anyhow::Result<()> {
        Actor { world: &self.world, objects: &self.objects, object: &o.object, view: &o.view }
            .take(step, memory)
            .await
    }

    fn status(o: &Observed<K>, report: &Report) -> K::Status {
        let (outcome, mut status) = o.survey();
        o.object.report(&mut status, outcome, report);
        status
    }

    fn is_news(old: &K, new: &K::Status) -> bool {
        old.is_news(new)
    }

    fn timer(o: &Observed<K>) -> Option<Duration> {
        o.view.timer()
    }

    fn trace(o: &Observed<K>) -> Option<&str> {
        o.cluster.as_ref()?.trace()
    }

    fn is_alarming(reason: &Reason) -> bool {
        use Reason::*;

        matches!(
            reason,
            Cloud(_)
                | Unresolved(_)
                | ResourcesExist(_)
                | AdoptionAmbiguous(_)
                | DeletionBlocked(_)
                | ResourceFailed(_)
                | Irreplaceable(_)
        )
    }

    fn is_routine(step: &Step) -> bool {
        step.is_routine()
    }

    fn is_remembered(step: &Step) -> bool {
        step.is_remembered()
    }
}
