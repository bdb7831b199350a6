//! A cluster's creation, each of its upgrades and its deletion are operations, with a trace each.
//!
//! The Cluster's controller begins them. The others see an upgrade at the same moment, and must not
//! add its first steps to the trace before.

use std::sync::Arc;

use slipway_api::{Cluster, Machine, MachineDeployment, MachineSet, machine::with_v};
use slipway_controller::Meta;

/// The operation that takes a control plane's Machines to `version`, if one is at another.
pub fn control_plane_upgrade<'a>(
    version: &str,
    machines: impl Iterator<Item = &'a Machine>,
) -> Option<String> {
    upgrade(version, machines.filter_map(|machine| machine.spec.version.as_deref()))
}

pub fn worker_upgrade(deployment: &MachineDeployment, sets: &[Arc<MachineSet>]) -> Option<String> {
    let in_use = sets.iter().filter(|set| set.is_owned_by(deployment) && set.spec.desired() > 0);
    upgrade(
        deployment.spec.set.template.spec.version.as_deref()?,
        in_use.filter_map(|set| set.spec.template.spec.version.as_deref()),
    )
}

fn upgrade<'a>(wanted: &str, mut present: impl Iterator<Item = &'a str>) -> Option<String> {
    let wanted = with_v(wanted);
    present.any(|version| with_v(version) != wanted).then(|| format!("Upgrade to {wanted}"))
}

/// The cluster's trace, unless that is not yet the one of the upgrade that is under way.
pub fn trace(cluster: &Cluster, upgrade: Option<String>) -> Option<&str> {
    let is_begun = upgrade.is_none() || upgrade.as_deref() == cluster.operation();
    cluster.trace().filter(|_| is_begun || cluster.is_deleting())
}
