use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Resource, ResourceExt, core::Selector};
use slipway_api::{
    conditions::Condition,
    names::label,
    replicas::ReplicaCounts,
    workers::{GroupStatus, MachineSetSpec},
};
use slipway_controller::Report;

use super::Observed;
use crate::reservation::label_value;

pub fn status(o: &Observed, report: &Report) -> GroupStatus {
    let set = &*o.set;
    let counts = o.machines.iter().map(|machine| ReplicaCounts::of(machine)).sum();
    let selector = selector(&set.spec, label::SET_NAME, &set.name_any());
    let old = set.status.clone().unwrap_or_default();
    group_status(old, set, set.spec.desired(), counts, selector, report, [])
}

/// A group's selector. An empty one selects by the group's name in `name_label`.
pub fn selector(spec: &MachineSetSpec, name_label: &str, name: &str) -> LabelSelector {
    let mut selector = spec.selector.clone().unwrap_or_default();
    let labels = selector.match_labels.get_or_insert_default();
    if labels.is_empty() && selector.match_expressions.as_ref().is_none_or(Vec::is_empty) {
        labels.insert(name_label.into(), label_value(name));
    }
    labels.insert(label::CLUSTER_NAME.into(), spec.cluster_name.clone());
    selector
}

/// The status that sets, deployments and control planes have in common.
pub fn group_status(
    mut status: GroupStatus,
    group: &impl Resource,
    desired: i32,
    counts: ReplicaCounts,
    selector: LabelSelector,
    report: &Report,
    own: impl IntoIterator<Item = Condition>,
) -> GroupStatus {
    let desired = if group.meta().deletion_timestamp.is_some() { 0 } else { desired };
    let current = counts.replicas.unwrap_or(0);
    let common = [
        Condition::new("MachinesReady", counts.ready_replicas == counts.replicas),
        Condition::new("MachinesUpToDate", counts.up_to_date_replicas == counts.replicas),
        Condition::new("ScalingUp", current < desired),
        Condition::new("ScalingDown", current > desired),
    ];
    report.record(group.meta(), &mut status.conditions, own.into_iter().chain(common));
    let selector = Selector::try_from(selector).ok().map(|selector| selector.to_string());
    GroupStatus { counts, selector, observed_generation: group.meta().generation, ..status }
}
