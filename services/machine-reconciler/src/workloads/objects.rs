//! All that is kept of a workload cluster's objects.

use k8s_openapi::api::core::v1::{self as core, NodeSpec, NodeSystemInfo};
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;
use slipway_api::{
    conditions::{READY, Truth},
    contract::ProviderCondition,
};

/// The parts of a Node that controllers read.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = core::Node)]
#[serde(default)]
pub struct Node {
    pub metadata: ObjectMeta,
    pub spec: NodeSpec,
    pub status: Status,
}

/// The parts of a Pod that controllers read.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = core::Pod)]
#[serde(default)]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub conditions: Vec<ProviderCondition>,
    pub node_info: Option<NodeSystemInfo>,
}

impl Status {
    pub fn condition(&self, type_: &str) -> Option<&ProviderCondition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// Why it is not ready.
    pub fn objection(&self) -> Option<&str> {
        match self.condition(READY) {
            Some(ready) if ready.status == Truth::True => None,
            Some(ready) => Some(&ready.message),
            None => Some("it has not reported yet"),
        }
    }
}
