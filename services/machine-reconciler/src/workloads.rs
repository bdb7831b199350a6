//! One connection and one set of watches for each workload cluster, shared by the controllers.
//!
//! They are open while some object's latest pass has asked for them, so they end with the cluster.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{self as core, NodeSpec, NodeSystemInfo, Secret};
use kube::{Client, Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;
use slipway_api::{
    Cluster,
    conditions::{READY, Truth},
    contract::ProviderCondition,
    secret::Purpose,
};
use slipway_controller::{Cache, Key, Options, Pass, Shared, Watch};
use slipway_workload::KubeconfigError;

use crate::reason::Reason;

pub struct Workloads {
    secrets: Cache<Secret>,
    /// By kubeconfig Secret and its version, so that new credentials make a new connection.
    open: Shared<(Key, u64), Result<Connection, KubeconfigError>>,
}

struct Connection {
    client: Client,
    nodes: Watch<Node>,
    pods: Watch<Pod>,
}

/// A workload cluster that can be read.
pub struct Workload {
    pub client: Client,
    /// Grouped by provider ID.
    pub nodes: Cache<Node>,
    /// The control plane's static Pods.
    pub pods: Cache<Pod>,
}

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
    /// Why it is not ready.
    pub fn objection(&self) -> Option<&str> {
        match self.conditions.iter().find(|condition| condition.type_ == READY) {
            Some(ready) if ready.status == Truth::True => None,
            Some(ready) => Some(&ready.message),
            None => Some("it has not reported yet"),
        }
    }
}

impl Workloads {
    pub fn new(secrets: Cache<Secret>) -> Self {
        Self { secrets, open: Shared::default() }
    }

    /// Never waits for the network: a cluster that cannot be read now gives the reason at once.
    pub fn get(&self, pass: &mut Pass, cluster: &Cluster) -> Result<Workload, Reason> {
        let key = Key::beside(cluster, &Purpose::Kubeconfig.name(&cluster.name_any()));
        let missing = || Reason::Missing(format!("Secret {}", key.name));
        let secret = self.secrets.get(pass, &key).ok_or_else(missing)?;
        let version = slipway_apiserver::version(&secret.metadata);
        let connection = self.open.get(pass, (key, version), || Connection::open(&secret));
        let Connection { client, nodes, pods } = (*connection)
            .as_ref()
            .map_err(|error| Reason::WorkloadUnreachable(error.to_string()))?;
        Ok(Workload {
            client: client.clone(),
            nodes: nodes.cache(pass).map_err(Reason::WorkloadUnreachable)?,
            pods: pods.cache(pass).map_err(Reason::WorkloadUnreachable)?,
        })
    }

    /// For a step, whose pass has looked at the cluster and so keeps its connection open.
    pub fn observed(&self, cluster: &Cluster) -> Result<Workload, Reason> {
        self.get(&mut Pass::default(), cluster)
    }
}

impl Connection {
    fn open(kubeconfig: &Secret) -> Result<Self, KubeconfigError> {
        let client = slipway_workload::client(kubeconfig)?;
        let nodes = Options::grouped_by(|node: &Node| node.spec.provider_id.as_deref());
        let pods = Options {
            labels: Some("tier=control-plane"),
            fields: Some("metadata.namespace=kube-system"),
            ..Options::default()
        };
        Ok(Self {
            nodes: Watch::start(&client, (), nodes),
            pods: Watch::start(&client, (), pods),
            client,
        })
    }
}

impl Workload {
    pub fn node(&self, pass: &mut Pass, provider_id: &str) -> Result<Arc<Node>, Reason> {
        match self.nodes.group(pass, &Key::new("", provider_id)).as_slice() {
            [node] => Ok(node.clone()),
            [] => Err(Reason::WaitingForNode(provider_id.into())),
            _ => Err(Reason::AmbiguousNode(provider_id.into())),
        }
    }
}
