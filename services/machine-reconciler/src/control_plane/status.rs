use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use slipway_api::{
    conditions::{AVAILABLE, Condition},
    control_plane::{ControlPlaneInitialization, KubeadmControlPlaneStatus},
    names::label,
    replicas::ReplicaCounts,
};
use slipway_controller::{Meta, Report};

use super::{Member, Observed};
use crate::set::group_status;

pub fn status(o: &Observed, report: &Report) -> KubeadmControlPlaneStatus {
    let (this, initialized) = (&*o.control_plane, o.is_initialized());
    // A Node alone is not a finished join: its components must run too.
    let count = |member: &Member| {
        let serves = Some(member.is_available().into());
        let up_to_date_replicas = Some(member.up_to_date.into());
        ReplicaCounts {
            replicas: Some(1),
            ready_replicas: serves,
            available_replicas: serves,
            up_to_date_replicas,
        }
    };
    let labels = [
        (label::CLUSTER_NAME.into(), o.cluster_name()),
        (label::CONTROL_PLANE.into(), String::new()),
    ];
    let selector = LabelSelector { match_labels: Some(labels.into()), match_expressions: None };
    // Until it is initialized, the plan knows best why it is not available.
    let unavailable = match initialized && !this.is_deleting() {
        true => o.availability_objection().map(|reason| reason.to_string()),
        false => Some(report.message()),
    };
    let mut conditions =
        vec![Condition::unless(AVAILABLE, unavailable), Condition::new("Initialized", initialized)];
    if initialized {
        conditions
            .push(Condition::unless("ControlPlaneComponentsHealthy", o.components_objection()));
        conditions.push(Condition::unless("EtcdClusterHealthy", o.etcd_objection()));
    }

    let old = this.status.clone().unwrap_or_default().group;
    let counts = o.members.iter().map(count).sum();
    let versions = o.members.iter().filter_map(|member| member.machine.spec.version.clone());
    KubeadmControlPlaneStatus {
        group: group_status(old, this, this.desired(), counts, selector, report, conditions),
        initialization: initialized
            .then_some(ControlPlaneInitialization { control_plane_initialized: Some(true) }),
        version: versions.min_by_key(|version| slipway_kubeadm::check_version(version).ok()),
    }
}
