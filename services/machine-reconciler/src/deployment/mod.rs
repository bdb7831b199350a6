//! The MachineDeployment controller: keeps a MachineSet that matches its template.

mod act;
mod plan;
mod status;

use std::sync::Arc;

use slipway_api::{Cluster, MachineDeployment, MachineSet, workers::MachineDeploymentStatus};
use slipway_controller::{Cache, Controller, Key, Pass, Report};

use crate::{
    reason::Reason,
    stages::Plan,
    world::{self, World, owned},
};

pub use plan::is_current;

pub struct Deployments(pub Arc<World>);

pub struct Observed {
    deployment: Arc<MachineDeployment>,
    cluster: Option<Arc<Cluster>>,
    sets: Vec<Arc<MachineSet>>,
}

impl Controller for Deployments {
    type Object = MachineDeployment;
    type Memory = ();
    type Observed = Observed;
    type Step = plan::Step;
    type Reason = Reason;

    const NAME: &'static str = "MachineDeployment";

    fn objects(&self) -> &Cache<MachineDeployment> {
        &self.0.deployments
    }

    fn shard(object: &MachineDeployment) -> u8 {
        world::shard(object, Some(&object.spec.set.cluster_name))
    }

    fn observe(&self, pass: &mut Pass, deployment: Arc<MachineDeployment>, (): &()) -> Observed {
        let cluster = Key::beside(&*deployment, &deployment.spec.set.cluster_name);
        Observed {
            cluster: self.0.clusters.get(pass, &cluster),
            sets: owned(self.0.sets.group(pass, &cluster), &*deployment),
            deployment,
        }
    }

    fn plan(observed: &Observed) -> Plan<plan::Step> {
        plan::plan(observed)
    }

    async fn act(&self, observed: &Observed, step: plan::Step, (): &mut ()) -> anyhow::Result<()> {
        act::act(&self.0, observed, step).await
    }

    fn status(observed: &Observed, report: &Report) -> MachineDeploymentStatus {
        status::status(observed, report)
    }

    fn trace(observed: &Observed) -> Option<&str> {
        world::trace(observed.cluster.as_deref())
    }
}
