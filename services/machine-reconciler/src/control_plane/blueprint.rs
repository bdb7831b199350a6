//! What the next Machine is made from, and whether an existing one still matches.

use kube::ResourceExt;
use serde_json::json;
use slipway_api::{
    Cluster, KubeadmConfig, KubeadmControlPlane, Machine,
    bootstrap::KubeadmConfigSpec,
    contract::{ProviderObject, Reference},
    machine::{Bootstrap, MachineSpec, with_v},
    names::{annotation, label, manager},
};
use slipway_controller::Meta;

use super::Observed;
use crate::{factory::Blueprint, reservation::label_value};

pub fn blueprint(o: &Observed, cluster: &Cluster) -> Blueprint {
    let (name, spec) = (o.control_plane.name_any(), &o.control_plane.spec);
    let mut metadata = spec.machine_template.metadata.clone().unwrap_or_default();
    metadata.labels.extend([
        (label::CLUSTER_NAME.into(), cluster.name_any()),
        (label::CONTROL_PLANE.into(), String::new()),
        (label::CONTROL_PLANE_NAME.into(), label_value(&name)),
    ]);
    Blueprint {
        manager: manager::CONTROL_PLANE,
        metadata,
        hooks: &[annotation::ETCD_CLEANUP_HOOK],
        spec: MachineSpec {
            cluster_name: cluster.name_any(),
            version: Some(spec.version.clone()),
            infrastructure_ref: spec.machine_template.spec.infrastructure_ref.clone(),
            bootstrap: Bootstrap {
                config_ref: Some(Reference::to::<KubeadmConfig>("")),
                data_secret_name: None,
            },
            failure_domain: emptiest_failure_domain(o, cluster),
            ..MachineSpec::default()
        },
        bootstrap: Some(json!(config(&o.control_plane, o.is_initialized()))),
    }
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
    let comparable = |mut spec: KubeadmConfigSpec| {
        spec.join_configuration.iter_mut().for_each(|join| join.discovery = None);
        spec
    };
    let same_config = |actual: &KubeadmConfig| {
        comparable(actual.spec.clone())
            == comparable(config(owner, actual.spec.join_configuration.is_some()))
    };
    machine.spec.version.as_deref().map(with_v) == Some(with_v(&owner.spec.version))
        && cloned_from(annotation::CLONED_FROM_NAME, &template.name)
        && cloned_from(annotation::CLONED_FROM_GROUP_KIND, &template.group_kind())
        && actual.is_none_or(same_config)
}

fn config(owner: &KubeadmControlPlane, joins: bool) -> KubeadmConfigSpec {
    let mut spec = owner.spec.kubeadm_config_spec.clone().unwrap_or_default();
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
        o.members.iter().filter(|m| m.machine.spec.failure_domain.as_ref() == Some(name)).count()
    };
    domains.map(|domain| &domain.name).min_by_key(machines_in).cloned()
}
