//! The Cluster controller: ties infrastructure and control plane together, and deletes in order.

mod act;
mod plan;
mod status;

use std::sync::Arc;

use slipway_api::{Cluster, Machine, MachineDeployment, MachineSet, cluster::ClusterStatus};
use slipway_controller::{Cache, Controller, Key, Pass, Report};

use crate::{
    providers::Provided,
    reason::Reason,
    stages::Plan,
    world::{self, World},
};

pub struct Clusters(pub Arc<World>);

#[derive(Default)]
pub struct Observed {
    cluster: Arc<Cluster>,
    infrastructure: Option<Provided>,
    control_plane: Option<Provided>,
    deployments: Vec<Arc<MachineDeployment>>,
    sets: Vec<Arc<MachineSet>>,
    machines: Vec<Arc<Machine>>,
}

impl Controller for Clusters {
    type Object = Cluster;
    type Memory = ();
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

    fn observe(&self, pass: &mut Pass, cluster: Arc<Cluster>, (): &()) -> Observed {
        let (world, key) = (&self.0, Key::of(&*cluster));
        let mut provided = |reference| world.providers.get(pass, &*cluster, reference);
        Observed {
            infrastructure: cluster.spec.infrastructure_ref.as_ref().map(&mut provided),
            control_plane: cluster.spec.control_plane_ref.as_ref().map(&mut provided),
            deployments: world.deployments.group(pass, &key),
            sets: world.sets.group(pass, &key),
            machines: world.machines.group(pass, &key),
            cluster,
        }
    }

    fn plan(observed: &Observed) -> Plan<plan::Step> {
        plan::plan(observed)
    }

    async fn act(&self, observed: &Observed, step: plan::Step, (): &mut ()) -> anyhow::Result<()> {
        act::act(&self.0, &observed.cluster, step).await
    }

    fn status(observed: &Observed, report: &Report) -> ClusterStatus {
        status::status(observed, report)
    }

    fn is_news(old: &Cluster, new: &ClusterStatus) -> bool {
        old.status.as_ref().and_then(|old| old.initialization.as_ref())
            != new.initialization.as_ref()
    }

    fn trace(observed: &Observed) -> Option<&str> {
        world::trace(Some(&observed.cluster))
    }
}
