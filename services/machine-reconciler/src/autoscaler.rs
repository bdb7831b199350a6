//! Sizes a group whose manifest leaves `replicas` out, as for cluster-autoscaler.

use kube::Resource;
use slipway_api::{
    names::annotation,
    workers::{GroupStatus, MachineSetSpec},
};
use slipway_controller::{Meta, act, wait};

use crate::{reason::Reason, stages::Plan};

/// This is the one default that is written back, as the scale subresource fails without it. An
/// autoscaled group whose manifest has just dropped the field keeps its size.
pub fn default_replicas<Step>(
    group: &impl Resource,
    (spec, status): (&MachineSetSpec, Option<&GroupStatus>),
    step: fn(i32) -> Step,
) -> Plan<Step> {
    if spec.replicas.is_some() {
        return Ok(());
    }
    let limits = [annotation::AUTOSCALER_MIN, annotation::AUTOSCALER_MAX];
    let [Some(least), Some(most)] = limits.map(|key| group.annotation(key)) else {
        return act(step(spec.desired()));
    };
    let present = status.and_then(|status| status.counts.replicas).unwrap_or(0);
    match (least.parse(), most.parse()) {
        (Ok(least @ 0..), Ok(most)) if least <= most => act(step(present.clamp(least, most))),
        _ => wait(Reason::Invalid(format!(
            "the annotations {} must be whole numbers, and in that order",
            limits.join(" and ")
        ))),
    }
}
