//! What follows a parent in place, without a new Machine.
//!
//! A child lists the keys that it was given, so that those can be taken back and no others.

use std::{collections::BTreeMap, sync::Arc};

use kube::{Resource, ResourceExt};
use serde_json::{Map, Value, json};
use slipway_api::{
    Machine,
    machine::MachineSpec,
    names::{annotation, label},
    replicas::TemplateMeta,
    workers::MachineTemplate,
};
use slipway_controller::{Meta, difference};

use crate::stages::{Plan, batch};

/// The annotations that list a child's inherited labels and annotations.
pub type Ledger = [&'static str; 2];

pub const FROM_PARENT: Ledger = [annotation::INHERITED_LABELS, annotation::INHERITED_ANNOTATIONS];
pub const FROM_MACHINE: Ledger =
    [annotation::LABELS_FROM_MACHINE, annotation::ANNOTATIONS_FROM_MACHINE];

/// These say whose child it is, so they are never taken back.
const LINEAGE: [&str; 6] = [
    label::CLUSTER_NAME,
    label::CONTROL_PLANE,
    label::CONTROL_PLANE_NAME,
    label::DEPLOYMENT_NAME,
    label::SET_NAME,
    label::TEMPLATE_HASH,
];

pub struct Inheritance {
    /// With the ledger. What is added here afterwards is given, and never taken back.
    pub metadata: TemplateMeta,
    ledger: Ledger,
}

impl Inheritance {
    pub fn new(mut metadata: TemplateMeta, ledger: Ledger) -> Self {
        metadata.annotations.retain(|key, _| !ledger.contains(&key.as_str()));
        let lists = [&metadata.labels, &metadata.annotations].map(|entries| {
            let keys = entries.keys().map(String::as_str).filter(|key| !LINEAGE.contains(key));
            keys.collect::<Vec<_>>().join(",")
        });
        let entries = ledger.map(String::from).into_iter().zip(lists);
        metadata.annotations.extend(entries.filter(|(_, list)| !list.is_empty()));
        Self { metadata, ledger }
    }

    /// What a child has inherited, for its own children.
    pub fn of(child: &impl Resource) -> Self {
        let part = |entries: &BTreeMap<String, String>, list| {
            listed(child, list)
                .filter_map(|key| Some((key.into(), entries.get(key)?.clone())))
                .collect()
        };
        let labels = part(child.labels(), FROM_PARENT[0]);
        let annotations = part(child.annotations(), FROM_PARENT[1]);
        Self::new(TemplateMeta { labels, annotations }, FROM_PARENT)
    }

    /// The merge patch that brings a child's metadata up to date. It is empty if that is so.
    pub fn patch(&self, child: &impl Resource) -> Map<String, Value> {
        let [labels, annotations] = self.ledger;
        let labels = changes(child.labels(), &self.metadata.labels, listed(child, labels));
        let given = listed(child, annotations).chain(self.ledger);
        let annotations = changes(child.annotations(), &self.metadata.annotations, given);
        let mut patch = Map::new();
        for (field, changes) in [("labels", labels), ("annotations", annotations)] {
            if !changes.is_empty() {
                patch.entry("metadata").or_insert(Value::Null)[field] = changes.into();
            }
        }
        patch
    }
}

pub fn listed<'a>(child: &'a impl Resource, list: &str) -> impl Iterator<Item = &'a str> {
    child.annotation(list).unwrap_or_default().split(',')
}

fn changes<'a>(
    present: &BTreeMap<String, String>,
    wanted: &BTreeMap<String, String>,
    given: impl Iterator<Item = &'a str>,
) -> Map<String, Value> {
    let set = wanted.iter().filter(|&(key, value)| present.get(key) != Some(value));
    let taken_back = given.filter(|&key| present.contains_key(key) && !wanted.contains_key(key));
    let set = set.map(|(key, value)| (key.clone(), json!(value)));
    set.chain(taken_back.map(|key| (key.into(), Value::Null))).collect()
}

/// The fields of a Machine's spec that need no new Machine.
pub fn in_place(spec: &MachineSpec) -> MachineSpec {
    let MachineSpec { deletion, min_ready_seconds, readiness_gates, taints, .. } = spec;
    MachineSpec {
        deletion: *deletion,
        min_ready_seconds: *min_ready_seconds,
        readiness_gates: readiness_gates.clone(),
        taints: taints.clone(),
        ..MachineSpec::default()
    }
}

/// A Machine that is being deleted gets no metadata, as that would bring back its hooks.
pub fn propagate<Step>(
    machines: &[Arc<Machine>],
    MachineTemplate { metadata, spec }: &MachineTemplate,
    step: fn(Vec<(Arc<Machine>, Value)>) -> Step,
) -> Plan<Step> {
    let inheritance = Inheritance::new(metadata.clone().unwrap_or_default(), FROM_PARENT);
    let wanted = in_place(spec);
    let update = |machine: &Arc<Machine>| {
        let mut patch =
            if machine.is_deleting() { Map::new() } else { inheritance.patch(&**machine) };
        let present = in_place(&machine.spec);
        if present != wanted {
            patch.insert("spec".into(), difference(&json!(present), &json!(wanted))?);
        }
        (!patch.is_empty()).then(|| (machine.clone(), patch.into()))
    };
    batch(machines.iter().filter_map(update), step)
}

#[cfg(test)]
mod tests {
    use slipway_controller::Next;

    use super::*;
    use crate::fixtures::*;

    fn patches(machine: Value, template: Value) -> Vec<Value> {
        let template = MachineTemplate {
            metadata: serde_json::from_value(template).unwrap(),
            ..Default::default()
        };
        match propagate(&[object("m", machine)], &template, |updates| updates) {
            Err(Next::Act(updates)) => updates.into_iter().map(|(_, patch)| patch).collect(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn only_what_was_given_is_taken_back() {
        let machine = json!({"metadata": {
            "labels": {"given": "1", "theirs": "1"},
            "annotations": {annotation::INHERITED_LABELS: "given"},
        }});
        assert_eq!(patches(machine.clone(), json!({"labels": {"given": "1"}})), [Value::Null; 0]);
        let taken_back = json!({"metadata": {
            "labels": {"given": null},
            "annotations": {annotation::INHERITED_LABELS: null},
        }});
        assert_eq!(patches(machine, json!({})), [taken_back]);
    }

    #[test]
    fn a_hook_that_was_lifted_from_a_leaving_machine_does_not_come_back() {
        let template = json!({"annotations": {annotation::PRE_DRAIN_HOOK: ""}});
        let leaving = json!({"metadata": {"deletionTimestamp": LONG_AGO}});
        assert_eq!(patches(leaving, template.clone()).len(), 0);
        assert_eq!(patches(json!({}), template).len(), 1);
    }
}
