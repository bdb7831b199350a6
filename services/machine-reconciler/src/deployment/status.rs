use std::cmp::Ordering::*;

use kube::ResourceExt;
use slipway_api::{
    conditions::{AVAILABLE, Condition, REMEDIATING, ROLLING_OUT},
    names::label,
    workers::{DeploymentPhase, MachineDeploymentStatus},
};
use slipway_controller::Report;

use super::Observed;
use crate::{
    group::{Group, versions},
    set::selector,
};

pub fn status(o: &Observed, report: &Report) -> MachineDeploymentStatus {
    let (deployment, spec) = (&*o.deployment, &o.deployment.spec.set);
    let sets = || o.sets.iter().filter_map(|set| set.status.as_ref());
    let counted = sets().flat_map(|set| &set.versions);
    let group = Group {
        desired: spec.desired(),
        counts: o.counts(),
        versions: versions(counted.filter_map(|it| Some((it.version.as_str(), it.replicas?)))),
        is_remediating: sets().any(|set| set.conditions.holds(REMEDIATING)),
        selector: selector(spec, label::DEPLOYMENT_NAME, &deployment.name_any()),
    };
    let own = [
        Condition::unless(AVAILABLE, o.shortfall()),
        Condition::new(ROLLING_OUT, o.outdated() > 0),
    ];
    MachineDeploymentStatus {
        phase: Some(match group.counts.replicas.unwrap_or(0).cmp(&group.desired) {
            Less => DeploymentPhase::ScalingUp,
            Equal => DeploymentPhase::Running,
            Greater => DeploymentPhase::ScalingDown,
        }),
        group: group.status(
            (deployment, deployment.status.as_ref().map(|it| &it.group)),
            report,
            own,
        ),
    }
}
