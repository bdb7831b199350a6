//! The labels, annotations and taints that a Node gets from its Machine.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::{
    Machine,
    names::{OUTDATED_TAINT, UNINITIALIZED_TAINT, annotation, label},
    replicas::TemplateMeta,
    taints::{Effect, Propagation},
};
use slipway_controller::Meta;

use super::Observed;
use crate::{
    inheritance::{FROM_MACHINE, Inheritance, listed},
    workloads::Node,
};

const OWN_DOMAIN: &str = "node.cluster.x-k8s.io";
const RESTRICTED_DOMAIN: &str = "node-restriction.kubernetes.io";
const ROLE_DOMAIN: &str = "node-role.kubernetes.io";

/// A Machine that was copied along with its provider ID leads to the original's Node.
pub fn is_ours(node: &Node, machine: &Machine) -> bool {
    node.annotation(annotation::NODE_MACHINE).is_none_or(|name| name == machine.name_any())
}

/// It is one patch, so the taint that keeps Pods off a new Node goes just as its labels come.
pub fn patch(o: &Observed, node: &Node) -> Option<Value> {
    let mut patch = metadata(o, node).patch(node);
    let taints = taints(o, node);
    if taints != node.spec.taints.as_deref().unwrap_or_default() {
        patch.insert("spec".into(), json!({"taints": taints}));
    }
    (!patch.is_empty()).then(|| patch.into())
}

fn metadata(o: &Observed, node: &Node) -> Inheritance {
    let machine = &*o.machine;
    let mut labels = under(machine.labels(), |domain| {
        domain == ROLE_DOMAIN
            || is_within(domain, RESTRICTED_DOMAIN)
            || is_within(domain, OWN_DOMAIN)
    });
    if o.infrastructure.of(machine).is_some_and(|host| host.status.interruptible) {
        labels.insert(label::INTERRUPTIBLE.into(), String::new());
    }
    let annotations = under(machine.annotations(), |domain| is_within(domain, OWN_DOMAIN));
    let mut inheritance = Inheritance::new(TemplateMeta { labels, annotations }, FROM_MACHINE);

    let lasting = machine.spec.taints.iter().filter(|it| it.propagation == Propagation::Always);
    let mut lasting: Vec<_> = lasting.map(|taint| id(&taint.into())).collect();
    lasting.sort();
    let has_taints = !machine.spec.taints.is_empty()
        || node.annotation(annotation::TAINTS_FROM_MACHINE).is_some();
    let facts = [
        (annotation::NODE_CLUSTER_NAMESPACE, machine.namespace()),
        (annotation::NODE_CLUSTER_NAME, Some(machine.spec.cluster_name.clone())),
        (annotation::NODE_MACHINE, Some(machine.name_any())),
        (annotation::NODE_OWNER_KIND, machine.controller().map(|owner| owner.kind.clone())),
        (annotation::NODE_OWNER_NAME, machine.controller().map(|owner| owner.name.clone())),
        (annotation::TAINTS_FROM_MACHINE, has_taints.then(|| lasting.join(","))),
    ];
    let facts = facts.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
    inheritance.metadata.annotations.extend(facts);
    inheritance
}

fn taints(o: &Observed, node: &Node) -> Vec<Taint> {
    let own = &o.machine.spec.taints;
    let is_new = node.annotation(annotation::NODE_MACHINE).is_none();
    let due = own.iter().filter(|it| is_new || it.propagation == Propagation::Always);
    let outdated = (o.up_to_date == Some(false)).then(|| Taint {
        key: OUTDATED_TAINT.into(),
        effect: Effect::PreferNoSchedule.to_string(),
        ..Taint::default()
    });
    let is_withdrawn = |taint: &Taint| {
        listed(node, annotation::TAINTS_FROM_MACHINE).any(|given| given == id(taint))
            && !own.iter().any(|it| id(&it.into()) == id(taint))
    };
    let mut taints = node.spec.taints.clone().unwrap_or_default();
    taints.retain(|taint| match taint.key.as_str() {
        UNINITIALIZED_TAINT => false,
        OUTDATED_TAINT => outdated.is_some(),
        _ => !is_withdrawn(taint),
    });
    for wanted in due.map(Taint::from).chain(outdated) {
        match taints.iter_mut().find(|present| id(present) == id(&wanted)) {
            Some(present) => present.value = wanted.value,
            None => taints.push(wanted),
        }
    }
    taints
}

fn id(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

fn under(
    entries: &BTreeMap<String, String>,
    is_synced: fn(&str) -> bool,
) -> BTreeMap<String, String> {
    let synced = entries.iter().filter(|(key, _)| key.split('/').next().is_some_and(is_synced));
    synced.map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn is_within(domain: &str, parent: &str) -> bool {
    domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}
