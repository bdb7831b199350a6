//! Objects for the planners' tests.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use slipway_api::{
    Cluster, Machine,
    contract::Reference,
    names::{annotation, label},
};
use slipway_controller::Next;

use crate::{providers::Provided, stages::Plan};

pub const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// An object with the given fields on top of its kind's defaults.
pub fn object<K: Default + Serialize + DeserializeOwned>(name: &str, fields: Value) -> Arc<K> {
    let mut whole = json!(K::default());
    merge(&mut whole, json!({"metadata": {"name": name, "uid": format!("uid-{name}")}}));
    merge(&mut whole, fields);
    serde_json::from_value(whole).unwrap()
}

pub fn merge(base: &mut Value, fields: Value) {
    match fields {
        Value::Object(fields) => {
            fields.into_iter().for_each(|(key, value)| merge(&mut base[key], value))
        }
        other => *base = other,
    }
}

/// The cluster `demo`, with its infrastructure provisioned.
pub fn cluster(initialized: bool) -> Arc<Cluster> {
    object(
        "demo",
        json!({
            "spec": {"controlPlaneEndpoint": {"host": "demo.example", "port": 6443}},
            "status": {
                "initialization": {
                    "infrastructureProvisioned": true,
                    "controlPlaneInitialized": initialized,
                },
            },
        }),
    )
}

pub fn control_plane_machine(name: &str, fields: Value) -> Arc<Machine> {
    let mut machine: Arc<Machine> = object(name, fields);
    Arc::make_mut(&mut machine).labels_mut().insert(label::CONTROL_PLANE.into(), String::new());
    machine
}

/// The metadata of a member of `demo` that `owner` controls.
pub fn owned_by(owner: &impl Resource<DynamicType = ()>) -> Value {
    json!({
        "ownerReferences": [owner.controller_owner_ref(&())],
        "labels": {label::CLUSTER_NAME: "demo"},
    })
}

/// The annotations of a parent that has counted its children.
pub fn counted(name: &str, count: usize) -> Value {
    let census = json!({"parent": name, "uid": format!("uid-{name}"), "count": count});
    json!({annotation::CHILDREN: census.to_string()})
}

pub fn absent() -> Provided {
    let reference =
        Reference { api_group: "example.com".into(), kind: "Thing".into(), name: "it".into() };
    Provided { reference, lookup: Ok(None) }
}

pub fn provided(object: Value) -> Provided {
    Provided { lookup: Ok(Some(serde_json::from_value(object).unwrap())), ..absent() }
}

/// The name of the step, the reason for waiting, or "settled".
pub fn next<Step: Into<&'static str>>(plan: Plan<Step>) -> String {
    match plan {
        Ok(()) => "settled".into(),
        Err(Next::Act(step)) => step.into().into(),
        Err(Next::Wait(reason)) => reason.to_string(),
    }
}
