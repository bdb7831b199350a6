//! A workload cluster's etcd, through etcd-proxy.

use std::{path::PathBuf, process::Stdio};

use anyhow::{Context, Result, ensure};
use etcd_client::Channel;
use faults::Wire;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use slipway_api::{names::label, secret};
use slipway_peer::Peer;
use slipway_proto::etcd::{etcd_service_client::EtcdServiceClient, *};
use tempfile::TempDir;
use testbed::{Workload, eventually};
use tokio::{process::Child, sync::oneshot};
use tonic::{Streaming, transport::Endpoint};

use crate::example::Example;

#[derive(Clone)]
pub struct Etcd {
    pub proxy: EtcdServiceClient<Peer>,
    pub namespace: String,
    pub cluster: String,
}

impl Etcd {
    pub async fn of(workload: &Workload, replica: usize) -> Result<Self> {
        let proxy =
            EtcdServiceClient::new(workload.plane.dialer("etcd-proxy").await?.replica(replica));
        Ok(Self { proxy, namespace: workload.namespace.clone(), cluster: Workload::NAME.into() })
    }

    /// The same etcd under another cluster's name, which no controller asks about. Its kubeconfig
    /// leads through `wire`, if there is one.
    pub async fn alias(
        &self,
        workload: &Workload,
        name: &str,
        wire: Option<&Wire>,
    ) -> Result<Self> {
        let endpoint = workload.api::<slipway_api::Cluster>().get(Workload::NAME).await?.endpoint();
        let endpoint = endpoint.context("it has no endpoint")?;
        let detour = wire.map_or(endpoint.clone(), |wire| wire.address.to_string());
        let mut documents = vec![json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "Cluster",
            "metadata": {"name": name},
            "spec": crate::example::inert_cluster(),
        })];
        for purpose in [secret::Purpose::Kubeconfig, secret::Purpose::Etcd] {
            let original: Secret = workload.api().get(&purpose.name(Workload::NAME)).await?;
            let text = |key: &String| {
                Some((key.clone(), secret::text(&original, key)?.replace(&endpoint, &detour)))
            };
            let data: serde_json::Value =
                original.data.iter().flatten().filter_map(|(key, _)| text(key)).collect();
            documents.push(json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": purpose.name(name), "labels": {label::CLUSTER_NAME: name}},
                "stringData": data,
            }));
        }
        Example(documents).apply(workload).await?;
        Ok(Self { cluster: name.into(), ..self.clone() })
    }

    pub fn names(&self) -> (String, String) {
        (self.namespace.clone(), self.cluster.clone())
    }

    pub async fn members(&self, brief: bool) -> tonic::Result<Vec<Member>> {
        let (namespace, cluster) = self.names();
        let list =
            self.proxy.clone().list_members(ListMembersRequest { namespace, cluster, brief }).await;
        Ok(list?.into_inner().members)
    }

    pub async fn watch(&self) -> tonic::Result<Streaming<WatchMembersResponse>> {
        let (namespace, cluster) = self.names();
        Ok(self
            .proxy
            .clone()
            .watch_members(WatchMembersRequest { namespace, cluster })
            .await?
            .into_inner())
    }

    pub async fn move_leader(&self, from: u64, candidates: &[u64]) -> tonic::Result<u64> {
        let (namespace, cluster) = self.names();
        let request = MoveLeaderRequest { namespace, cluster, from, candidates: candidates.into() };
        Ok(self.proxy.clone().move_leader(request).await?.get_ref().leader)
    }

    pub async fn remove(&self, member_id: u64) -> tonic::Result<()> {
        let (namespace, cluster) = self.names();
        self.proxy
            .clone()
            .remove_member(RemoveMemberRequest { namespace, cluster, member_id })
            .await
            .map(drop)
    }

    pub async fn snapshot(&self) -> tonic::Result<Streaming<SnapshotResponse>> {
        let (namespace, cluster) = self.names();
        Ok(self.proxy.clone().snapshot(SnapshotRequest { namespace, cluster }).await?.into_inner())
    }

    /// A tunnel that has been opened, and in which the caller says `data` and then nothing. Its
    /// requests end when it is dropped, as tonic would keep the call open for them.
    pub async fn tunnel(
        &self,
        data: &[u8],
    ) -> tonic::Result<BoxStream<'static, tonic::Result<()>>> {
        let ((namespace, cluster), (held, dropped)) = (self.names(), oneshot::channel::<()>());
        let requests = stream::iter([TunnelRequest { namespace, cluster, data: data.into() }]);
        let requests = requests.chain(stream::pending().take_until(dropped));
        let mut responses = self.proxy.clone().tunnel(requests).await?.into_inner();
        responses.message().await?;
        Ok(responses.map_ok(move |_| _ = held.is_closed()).boxed())
    }
}

/// A running `slipctl etcd forward`.
pub struct Forward {
    pub slipctl: Child,
    pub socket: PathBuf,
    _folder: TempDir,
}

impl Forward {
    pub async fn start(workload: &Workload) -> Result<Self> {
        let _folder = TempDir::new()?;
        let socket = _folder.path().join("etcd.sock");
        let mut command = workload.plane.command("slipctl");
        command
            .args(["-n", &workload.namespace, "etcd", "forward", Workload::NAME, "--socket"])
            .arg(&socket);
        let slipctl = command.stdout(Stdio::null()).kill_on_drop(true).spawn()?;
        let is_there = async || {
            ensure!(socket.exists(), "there is no socket");
            Ok(())
        };
        eventually(30, is_there).await?;
        Ok(Self { slipctl, socket, _folder })
    }

    pub fn url(&self) -> String {
        format!("unix://{}", self.socket.display())
    }

    /// Stores that many more megabytes, of bytes that do not compress.
    pub async fn fill(&self, megabytes: usize) -> Result<()> {
        let channel = Channel::Tonic(Endpoint::from_shared(self.url())?.connect().await?);
        let mut etcd = etcd_client::Client::from_channel(channel, None).await?;
        let mut value = vec![0u8; 1_000_000];
        rand::fill(&mut value[..]);
        for _ in 0..megabytes {
            etcd.put(format!("/filler/{:x}", rand::random::<u64>()), value.clone(), None).await?;
        }
        Ok(())
    }
}
