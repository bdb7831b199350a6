//! What the next Machine is made from, and whether an existing one still matches.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::{
    Cluster, KubeadmConfig, KubeadmControlPlane, Machine,
    bootstrap::KubeadmConfigSpec,
    contract::{ProviderObject, Reference},
    kubeadm::ClusterConfiguration,
    machine::{Bootstrap, MachineSpec, with_v},
    names::{annotation, label, manager},
    workers::MachineTemplate,
};
use slipway_controller::Meta;
use slipway_kubeadm::parse_version;

use super::{Observed, cutoff, member};
use crate::{factory::Blueprint, reservation::label_value};

/// What all its Machines have in common.
pub fn template(owner: &KubeadmControlPlane, cluster: &Cluster) -> MachineTemplate {
    let given = &owner.spec.machine_template;
    let mut metadata = given.metadata.clone().unwrap_or_default();
    metadata.labels.extend([
        (label::CLUSTER_NAME.into(), cluster.name_any()),
        (label::CONTROL_PLANE.into(), String::new()),
        (label::CONTROL_PLANE_NAME.into(), label_value(&owner.name_any())),
    ]);
    let config_ref = Some(Reference::to::<KubeadmConfig>(""));
    let spec = MachineSpec {
        cluster_name: cluster.name_any(),
        version: Some(owner.spec.version.clone()),
        infrastructure_ref: given.spec.infrastructure_ref.clone(),
        bootstrap: Bootstrap { config_ref, data_secret_name: None },
        deletion: given.spec.deletion,
        readiness_gates: member::readiness_gates(owner),
        taints: given.spec.taints.clone(),
        ..MachineSpec::default()
    };
    MachineTemplate { metadata: Some(metadata), spec }
}

pub fn blueprint(o: &Observed, cluster: &Cluster) -> Blueprint {
    let owner = &*o.control_plane;
    let mut template = template(owner, cluster);
    template.spec.failure_domain = emptiest_failure_domain(o, cluster);
    let mut annotations = BTreeMap::from([(annotation::ETCD_CLEANUP_HOOK.into(), String::new())]);
    annotations.extend(cutoff(owner, o.now).mark());
    let remediation = owner.annotation(annotation::REMEDIATION_IN_PROGRESS);
    annotations.extend(remediation.map(|it| (annotation::REMEDIATION_FOR.into(), it.into())));
    let bootstrap = Some(json!(config(owner, o.is_initialized())));
    Blueprint { manager: manager::CONTROL_PLANE, template, annotations, bootstrap }
}

/// Objects that cannot be seen count as matching: nothing is called outdated on a guess.
pub fn is_current(
    owner: &KubeadmControlPlane,
    machine: &Machine,
    host: Option<&ProviderObject>,
    actual: Option<&KubeadmConfig>,
) -> bool {
    let template = &owner.spec.machine_template.spec.infrastructure_ref;
    let cloned_from = |key, wanted: &str| {
        host.and_then(|host| host.annotation(key)).is_none_or(|had| had == wanted)
    };
    let same_config = |actual: &KubeadmConfig| {
        let joins =
            actual.spec.join_configuration.as_ref().is_some_and(|it| it.control_plane.is_some());
        comparable(&actual.spec) == comparable(&config(owner, joins))
    };
    machine.spec.version.as_deref().map(with_v) == Some(with_v(&owner.spec.version))
        && cloned_from(annotation::CLONED_FROM_NAME, &template.name)
        && cloned_from(annotation::CLONED_FROM_GROUP_KIND, &template.group_kind())
        && actual.is_none_or(same_config)
}

/// Without what is filled in later or changed in place, and what Cluster API stores by default.
/// Otherwise taking a cluster over would replace its control plane.
fn comparable(spec: &KubeadmConfigSpec) -> Value {
    let mut spec = json!(spec);
    for (pointer, only) in [
        ("/joinConfiguration/discovery", None),
        ("/clusterConfiguration/dns", None),
        ("/clusterConfiguration/controlPlaneEndpoint", None),
        ("/initConfiguration/timeouts/controlPlaneComponentHealthCheckSeconds", None),
        ("/joinConfiguration/timeouts/controlPlaneComponentHealthCheckSeconds", None),
        ("/format", Some(json!("cloud-config"))),
        ("/initConfiguration/nodeRegistration/imagePullPolicy", Some(json!("IfNotPresent"))),
        ("/joinConfiguration/nodeRegistration/imagePullPolicy", Some(json!("IfNotPresent"))),
        ("/clusterConfiguration/featureGates/ControlPlaneKubeletLocalMode", Some(json!(true))),
    ] {
        spec.pointer_mut(pointer)
            .filter(|value| only.as_ref().is_none_or(|it| it == *value))
            .map(Value::take);
    }
    prune(&mut spec);
    spec
}

/// Returns whether anything is left. An empty list stays, as for taints it has a meaning.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| prune(field));
            !fields.is_empty()
        }
        other => !other.is_null(),
    }
}

/// In an upgrade, a new kubelet must not meet an older API server. From 1.33 kubeadm sees to that.
pub fn settings(owner: &KubeadmControlPlane) -> ClusterConfiguration {
    let mut settings = owner.config().cluster_configuration.clone().unwrap_or_default();
    if parse_version(&owner.spec.version).is_some_and(|it| matches!(it.minor, 31 | 32)) {
        settings.feature_gates.entry("ControlPlaneKubeletLocalMode".into()).or_insert(true);
    }
    settings
}

fn config(owner: &KubeadmControlPlane, joins: bool) -> KubeadmConfigSpec {
    let mut spec = owner.config().clone();
    spec.cluster_configuration = Some(settings(owner)).filter(|it| *it != Default::default());
    if joins {
        spec.init_configuration = None;
        spec.join_configuration.get_or_insert_default().control_plane.get_or_insert_default();
    } else {
        spec.join_configuration = None;
    }
    spec
}

fn emptiest_failure_domain(o: &Observed, cluster: &Cluster) -> Option<String> {
    let domains = cluster
        .status
        .as_ref()?
        .failure_domains
        .iter()
        .filter(|domain| domain.control_plane == Some(true));
    let machines_in = |name: &&String| {
        let there =
            o.members.iter().filter(|m| m.machine.spec.failure_domain.as_ref() == Some(name));
        (there.clone().filter(|member| member.up_to_date).count(), there.count())
    };
    domains.map(|domain| &domain.name).min_by_key(machines_in).cloned()
}
