//! The Cluster controller: ties infrastructure and control plane together, and deletes in order.

mod act;
mod plan;
mod status;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use slipway_api::{
    Cluster, ClusterResourceSetBinding, Machine, MachineDeployment, MachineSet,
    cluster::ClusterStatus, conditions::AVAILABLE, secret::Purpose,
};
use slipway_controller::{Cache, Controller, Event, Key, Meta, Pass, Report};

use crate::{
    credentials::Credentials,
    founding,
    providers::Provided,
    reason::Reason,
    stages::Plan,
    world::{self, World},
};

pub struct Clusters(pub Arc<World>);

/// Whether the lock was found initialized, and when.
type Memory = Option<(Instant, bool)>;

#[derive(Default)]
pub struct Observed {
    cluster: Arc<Cluster>,
    infrastructure: Option<Provided>,
    control_plane: Option<Provided>,
    deployments: Vec<Arc<MachineDeployment>>,
    sets: Vec<Arc<MachineSet>>,
    machines: Vec<Arc<Machine>>,
    /// Only those of a Cluster without a control-plane object, which would otherwise keep them.
    credentials: Credentials,
    /// The memory's answer, with its age.
    initialized: Option<(Duration, bool)>,
    /// Looked at only as long as that is of interest.
    looks_founded: bool,
    /// Why it cannot be read, once it has been initialized.
    unreachable: Option<Reason>,
    /// At most one, which is looked for only when the Cluster is going.
    bindings: Vec<Arc<ClusterResourceSetBinding>>,
}

impl Controller for Clusters {
    type Object = Cluster;
    type Memory = Memory;
    type Observed = Observed;
    type Step = plan::Step;
    type Reason = Reason;

    const NAME: &'static str = "Cluster";

    fn objects(&self) -> &Cache<Cluster> {
        &self.0.clusters
    }

    fn shard(object: &Cluster) -> u8 {
        world::shard(object, object.metadata.name.as_deref())
    }

    fn observe(&self, pass: &mut Pass, cluster: Arc<Cluster>, memory: &Memory) -> Observed {
        let (world, key) = (&self.0, Key::of(&*cluster));
        let mut provided = |reference| world.providers.get(pass, &*cluster, reference);
        let mut observed = Observed {
            infrastructure: cluster.spec.infrastructure_ref.as_ref().map(&mut provided),
            control_plane: cluster.spec.control_plane_ref.as_ref().map(&mut provided),
            deployments: world.deployments.group(pass, &key),
            sets: world.sets.group(pass, &key),
            machines: world.machines.group(pass, &key),
            initialized: memory.map(|(at, answer)| (at.elapsed(), answer)),
            cluster: cluster.clone(),
            ..Observed::default()
        };
        if observed.control_plane.is_none() {
            let purposes = Purpose::KEY_PAIRS.into_iter().chain([Purpose::Kubeconfig]);
            observed.credentials = Credentials::observe(world, pass, &cluster, purposes);
        }
        if observed.may_have_been_founded() {
            let workload = world.workloads.get(pass, &cluster);
            observed.looks_founded = workload.is_ok_and(|it| founding::looks_founded(pass, &it));
        }
        if cluster.is_deleting() {
            observed.bindings.extend(world.bindings.get(pass, &key));
        } else if observed.control_plane_initialized() {
            observed.unreachable = world.workloads.get(pass, &cluster).err();
        }
        observed
    }

    fn plan(observed: &Observed) -> Plan<plan::Step> {
        plan::plan(observed)
    }

    async fn act(
        &self,
        observed: &Observed,
        step: plan::Step,
        memory: &mut Memory,
    ) -> anyhow::Result<()> {
        act::act(&self.0, observed, step, memory).await
    }

    fn status(observed: &Observed, report: &Report) -> ClusterStatus {
        status::status(observed, report)
    }

    fn is_news(old: &Cluster, new: &ClusterStatus) -> bool {
        old.status.as_ref().and_then(|old| old.initialization.as_ref())
            != new.initialization.as_ref()
    }

    fn timer(observed: &Observed) -> Option<Duration> {
        let renewal = observed.credentials.kubeconfig_due_in(&*observed.cluster);
        observed.next_question_in().into_iter().chain(renewal).filter(|it| !it.is_zero()).min()
    }

    fn trace(observed: &Observed) -> Option<&str> {
        observed.cluster.trace()
    }

    fn event(step: &plan::Step) -> Option<Event> {
        match step {
            plan::Step::BeginUpgrade(operation) => Some(Event::normal("Upgrading", operation)),
            _ => None,
        }
    }

    fn milestone(old: &Cluster, new: &ClusterStatus) -> Option<Event> {
        let was_available = old.status.as_ref().is_some_and(|it| it.conditions.holds(AVAILABLE));
        match (was_available, new.conditions.holds(AVAILABLE)) {
            (false, true) => Some(Event::normal("Available", "The cluster is available")),
            (true, false) if !old.is_deleting() => {
                Some(Event::warning("NotAvailable", &new.conditions.get(AVAILABLE)?.message))
            }
            _ => None,
        }
    }

    /// Each makes the root of a trace, and must not be a part of the one before.
    fn is_routine(step: &plan::Step) -> bool {
        matches!(step, plan::Step::BeginUpgrade(_) | plan::Step::BeginDeletion)
    }
}
