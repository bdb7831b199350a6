//! What a deployment's sets are made from, and what of that follows the deployment in place.

use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::{
    MachineDeployment, MachineSet,
    machine::{MachineSpec, with_v},
    names::{annotation, label},
    replicas::TemplateMeta,
    workers::MachineSetSpec,
};
use slipway_controller::{Meta, difference};

use crate::{
    inheritance::{FROM_PARENT, Inheritance, in_place},
    reservation::label_value,
    set,
};

/// Annotations that begin like this are about one object, and are not handed down.
const PERSONAL: [&str; 4] = [
    "slipway.dev/",
    "machinedeployment.clusters.x-k8s.io/",
    "cluster.x-k8s.io/conversion-data",
    annotation::DISABLE_MACHINE_CREATE,
];

/// What users may leave out is filled in here, and never on the deployment, which is theirs.
pub fn set_spec(deployment: &MachineDeployment, hash: &str) -> MachineSetSpec {
    let mut spec = deployment.spec.set.clone();
    let mut selector = set::selector(&spec, label::DEPLOYMENT_NAME, &deployment.name_any());
    let selected = selector.match_labels.get_or_insert_default();
    selected.insert(label::TEMPLATE_HASH.into(), hash.into());
    let labels = &mut spec.template.metadata.get_or_insert_default().labels;
    labels.extend(selected.clone());
    labels.insert(label::DEPLOYMENT_NAME.into(), label_value(&deployment.name_any()));
    let MachineSpec { version, .. } = &mut spec.template.spec;
    *version = version.as_deref().map(with_v);
    MachineSetSpec { replicas: Some(spec.desired()), selector: Some(selector), ..spec }
}

pub fn set_metadata(deployment: &MachineDeployment, spec: &MachineSetSpec) -> Inheritance {
    let labels = spec.template.metadata.clone().unwrap_or_default().labels;
    let mut annotations = deployment.annotations().clone();
    annotations.retain(|key, _| !PERSONAL.iter().any(|prefix| key.starts_with(prefix)));
    Inheritance::new(TemplateMeta { labels, annotations }, FROM_PARENT)
}

/// The patch for what a set can change in place.
pub fn changes(
    deployment: &MachineDeployment,
    set: &MachineSet,
    replicas: usize,
    may_create: bool,
) -> Option<Value> {
    let mut wanted = set_spec(deployment, set.label(label::TEMPLATE_HASH).unwrap_or_default());
    wanted.replicas = replicas.try_into().ok();
    let mutable = |spec: &MachineSetSpec| {
        json!({
            "replicas": spec.replicas,
            "selector": spec.selector,
            "deletion": spec.deletion,
            "machineNaming": spec.machine_naming,
            "template": {"metadata": spec.template.metadata, "spec": in_place(&spec.template.spec)},
        })
    };
    let mut inheritance = set_metadata(deployment, &wanted);
    if !may_create || set.annotation(annotation::DISABLE_MACHINE_CREATE).is_some() {
        let entry = (annotation::DISABLE_MACHINE_CREATE.into(), (!may_create).to_string());
        inheritance.metadata.annotations.extend([entry]);
    }
    let mut patch = inheritance.patch(set);
    patch.extend(difference(&mutable(&set.spec), &mutable(&wanted)).map(|it| ("spec".into(), it)));
    (!patch.is_empty()).then(|| patch.into())
}
