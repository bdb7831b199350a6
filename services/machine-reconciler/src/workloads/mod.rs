//! One connection and one set of watches for each workload cluster, shared by the controllers.
//!
//! They are open while some object's latest pass has asked for them, so they end with the cluster.

mod link;
mod objects;

use std::{
    any::{Any, TypeId},
    sync::Arc,
};

use anyhow::Context;
use http::{Request, header::DATE};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822};
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, ResourceExt};
use slipway_api::{Cluster, secret::Purpose};
use slipway_controller::{Cache, Key, Kind, Options, Pass, Shared, Watch};
use slipway_workload::{Access, Destination, KubeconfigError};

use self::link::Link;
pub use self::objects::{Node, Pod};
use crate::reason::Reason;

pub const SYSTEM: &str = "kube-system";
pub const KUBEADM_CONFIG: &str = "kubeadm-config";

pub struct Workloads {
    secrets: Cache<Secret>,
    /// By their Secret and its version.
    kubeconfigs: Shared<(Key, u64), Result<Arc<Access>, KubeconfigError>>,
    open: Shared<(Key, Destination), Connection>,
}

struct Connection {
    link: Link,
    nodes: Watch<Node>,
    pods: Watch<Pod>,
    occasional: Arc<Occasional>,
}

/// A workload cluster that can be read.
pub struct Workload {
    pub client: Client,
    /// Grouped by provider ID.
    pub nodes: Cache<Node>,
    /// The control plane's static Pods.
    pub pods: Cache<Pod>,
    occasional: Arc<Occasional>,
}

/// Watches that are open only while a pass reads them, by their kind and field selector.
type Occasional = Shared<(TypeId, Option<String>), Box<dyn Any + Send + Sync>>;

impl Workloads {
    pub fn new(secrets: Cache<Secret>) -> Self {
        Self { secrets, kubeconfigs: Shared::default(), open: Shared::default() }
    }

    /// Parses each version of the cluster's kubeconfig once, and returns that version too.
    pub fn access(&self, pass: &mut Pass, cluster: &Cluster) -> Result<(u64, Arc<Access>), Reason> {
        let key = Key::beside(cluster, &Purpose::Kubeconfig.name(&cluster.name_any()));
        let missing = || Reason::Missing(format!("Secret {}", key.name));
        let secret = self.secrets.get(pass, &key).ok_or_else(missing)?;
        let version = slipway_apiserver::version(&secret.metadata);
        let parse = || slipway_workload::access(&secret).map(Arc::new);
        match &*self.kubeconfigs.get(pass, (key, version), parse) {
            Ok(access) => Ok((version, access.clone())),
            Err(error) => Err(Reason::WorkloadUnreachable(error.to_string())),
        }
    }

    /// Never waits for the network: a cluster that cannot be read now gives the reason at once.
    pub fn get(&self, pass: &mut Pass, cluster: &Cluster) -> Result<Workload, Reason> {
        let connection = self.connection(pass, cluster)?;
        let Connection { link, nodes, pods, occasional } = &*connection;
        let mut read = || {
            let (nodes, pods) = (nodes.cache(pass)?, pods.cache(pass)?);
            link.check(pass)?;
            Ok(Workload {
                client: link.client.clone(),
                occasional: occasional.clone(),
                nodes,
                pods,
            })
        };
        read().map_err(Reason::WorkloadUnreachable)
    }

    /// For a step, whose pass has looked at the cluster and so keeps its connection open.
    pub fn observed(&self, cluster: &Cluster) -> Result<Workload, Reason> {
        self.get(&mut Pass::default(), cluster)
    }

    /// Returns once the cache shows the Nodes as etcd has them, or has given up on the cluster.
    pub async fn refresh_nodes(&self, cluster: &Cluster) {
        if let Ok(connection) = self.connection(&mut Pass::default(), cluster) {
            connection.nodes.refresh().await;
        }
    }

    fn connection(&self, pass: &mut Pass, cluster: &Cluster) -> Result<Arc<Connection>, Reason> {
        let (version, access) = self.access(pass, cluster)?;
        let open = || Connection::open(Link::new(version, &access.client));
        let connection = self.open.get(pass, (Key::of(cluster), access.destination.clone()), open);
        connection.link.offer(version, &access.client);
        Ok(connection)
    }
}

impl Connection {
    fn open(link: Link) -> Self {
        let nodes = Options::grouped_by(|node: &Node| node.spec.provider_id.as_deref());
        let pods = Options {
            labels: Some("tier=control-plane"),
            fields: Some(format!("metadata.namespace={SYSTEM}")),
            ..Options::default()
        };
        Self {
            nodes: Watch::start(&link.client, (), nodes),
            pods: Watch::start(&link.client, (), pods),
            occasional: Arc::default(),
            link,
        }
    }
}

impl Workload {
    /// Another kind, which is watched for as long as passes ask for it.
    pub fn also<K: Kind<DynamicType = ()>>(
        &self,
        pass: &mut Pass,
        options: Options<K>,
    ) -> Result<Cache<K>, Reason> {
        let key = (TypeId::of::<K>(), options.fields.clone());
        let watch =
            self.occasional.get(pass, key, || Box::new(Watch::start(&self.client, (), options)));
        let watch = watch.downcast_ref::<Watch<K>>().expect("its type is in the key");
        watch.cache(pass).map_err(Reason::WorkloadUnreachable)
    }

    /// How far the cluster's clock is ahead of ours, to the second.
    pub async fn clock_offset(&self) -> anyhow::Result<SignedDuration> {
        let answer = self.client.send(Request::get("/version").body(Vec::new().into())?).await?;
        let date = answer.headers().get(DATE).context("the API server does not tell the time")?;
        let theirs = rfc2822::DateTimeParser::new().parse_timestamp(date)?;
        Ok(SignedDuration::from_secs(theirs.as_second() - Timestamp::now().as_second()))
    }

    pub fn node(&self, pass: &mut Pass, provider_id: &str) -> Result<Arc<Node>, Reason> {
        match self.nodes.group(pass, &Key::new("", provider_id)).as_slice() {
            [node] => Ok(node.clone()),
            [] => Err(Reason::WaitingForNode(provider_id.into())),
            _ => Err(Reason::AmbiguousNode(provider_id.into())),
        }
    }
}
