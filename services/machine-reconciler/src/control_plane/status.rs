use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use slipway_api::{
    conditions::{AVAILABLE, Condition, ROLLING_OUT},
    control_plane::{ControlPlaneInitialization, KubeadmControlPlaneStatus},
    names::label,
    replicas::ReplicaCounts,
    secret::Purpose,
};
use slipway_controller::{Meta, Report};

use super::{Member, Observed};
use crate::{group::Group, reason::Reason};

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
    let lost_key = o.credentials.missing().find(|&purpose| purpose != Purpose::Kubeconfig);
    let lost_key = lost_key.map(|purpose| Reason::Missing(o.credentials.title(purpose)));
    let mut conditions = vec![
        Condition::unless(AVAILABLE, unavailable),
        Condition::new("Initialized", initialized),
        Condition::unless("CertificatesAvailable", lost_key),
        Condition::new(ROLLING_OUT, o.is_rolling()),
    ];
    if initialized {
        conditions
            .push(Condition::unless("ControlPlaneComponentsHealthy", o.components_objection()));
    }
    if initialized && !o.has_external_etcd() {
        conditions.push(Condition::unless("EtcdClusterHealthy", o.etcd_objection()));
        conditions.push(Condition::unless("EtcdHasSpace", o.space_warning()));
    }

    let group = Group {
        counts: o.members.iter().map(count).sum(),
        ..Group::of(&o.machines(), this.desired(), selector)
    };
    let old = this.status.as_ref();
    KubeadmControlPlaneStatus {
        version: group.versions.first().map(|oldest| oldest.version.clone()),
        group: group.status((this, old.map(|old| &old.group)), report, conditions),
        initialization: initialized
            .then_some(ControlPlaneInitialization { control_plane_initialized: Some(true) }),
        last_remediation: o.last_remediation().or(old.and_then(|it| it.last_remediation.clone())),
    }
}
