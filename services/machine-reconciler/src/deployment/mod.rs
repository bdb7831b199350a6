//! The MachineDeployment controller: keeps a MachineSet that matches its template.

mod act;
mod blueprint;
mod pace;
mod plan;
mod status;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use slipway_api::{
    Cluster, Machine, MachineDeployment, MachineSet, names::label, workers::MachineDeploymentStatus,
};
use slipway_controller::{Cache, Controller, Key, Pass, Report};

use crate::{
    adoption::orphans,
    operation,
    reason::Reason,
    stages::Plan,
    world::{self, World, owned},
};

pub use plan::{cutoff, is_current};

pub struct Deployments(pub Arc<World>);

pub struct Observed {
    deployment: Arc<MachineDeployment>,
    cluster: Option<Arc<Cluster>>,
    sets: Vec<Arc<MachineSet>>,
    orphans: Vec<Arc<MachineSet>>,
    /// The cluster's, looked at only during a rollout.
    machines: Vec<Arc<Machine>>,
    now: Timestamp,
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
        let sets = self.0.sets.group(pass, &cluster);
        let (orphans, now) =
            (orphans(&sets, label::DEPLOYMENT_NAME, &*deployment), Timestamp::now());
        let sets = owned(sets, &*deployment);
        let is_rolling =
            sets.len() > 1 || sets.iter().any(|set| !is_current(&deployment, set, now));
        Observed {
            machines: if is_rolling { self.0.machines.group(pass, &cluster) } else { Vec::new() },
            now,
            cluster: self.0.clusters.get(pass, &cluster),
            orphans,
            sets,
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

    fn timer(Observed { deployment, now, .. }: &Observed) -> Option<Duration> {
        cutoff(deployment, *now).due_in()
    }

    fn trace(o: &Observed) -> Option<&str> {
        // Another deployment's upgrade may be the cluster's operation, and this one then joins it.
        let has_begun = o.sets.iter().any(|set| is_current(&o.deployment, set, o.now));
        let upgrade = operation::worker_upgrade(&o.deployment, &o.sets).filter(|_| !has_begun);
        operation::trace(o.cluster.as_ref()?, upgrade)
    }
}
