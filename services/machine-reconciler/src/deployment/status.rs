use std::cmp::Ordering::*;

use kube::ResourceExt;
use slipway_api::{
    conditions::{AVAILABLE, Condition},
    names::label,
    workers::{DeploymentPhase, MachineDeploymentStatus},
};
use slipway_controller::Report;

use super::Observed;
use crate::set::{group_status, selector};

pub fn status(o: &Observed, report: &Report) -> MachineDeploymentStatus {
    let (deployment, spec) = (&*o.deployment, &o.deployment.spec.set);
    let (counts, desired) = (o.counts(), spec.desired());
    let selector = selector(spec, label::DEPLOYMENT_NAME, &deployment.name_any());
    let old = deployment.status.clone().unwrap_or_default().group;
    let available = Condition::unless(AVAILABLE, o.shortfall());
    MachineDeploymentStatus {
        group: group_status(old, deployment, desired, counts, selector, report, [available]),
        phase: Some(match counts.replicas.unwrap_or(0).cmp(&desired) {
            Less => DeploymentPhase::ScalingUp,
            Equal => DeploymentPhase::Running,
            Greater => DeploymentPhase::ScalingDown,
        }),
    }
}
