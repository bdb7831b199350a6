use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use slipway_api::{
    names::label,
    workers::{GroupStatus, MachineSetSpec},
};
use slipway_controller::Report;

use super::Observed;
use crate::{group::Group, reservation::label_value};

pub fn status(o: &Observed, report: &Report) -> GroupStatus {
    let set = &*o.set;
    let selector = selector(&set.spec, label::SET_NAME, &set.name_any());
    Group::of(&o.machines, set.spec.desired(), selector).status(
        (set, set.status.as_ref()),
        report,
        [],
    )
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
