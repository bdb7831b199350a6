//! A Cluster and Machines that exist only to contend for its init lock. They are paused.

use anyhow::Result;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
};
use serde_json::{Value, json};
use slipway_api::{
    Cluster, Machine,
    names::{annotation, label},
};
use slipway_peer::Peer;
use slipway_proto::lock::{lock_service_client::LockServiceClient, *};
use testbed::Workload;
use tonic::{Status, Streaming};

#[derive(Clone)]
pub struct Contest {
    pub client: LockServiceClient<Peer>,
    pub namespace: String,
    pub cluster: String,
    clusters: Api<Cluster>,
    machines: Api<Machine>,
}

impl Contest {
    pub fn new(workload: &Workload, service: Peer, cluster: &str) -> Self {
        Self {
            client: LockServiceClient::new(service),
            namespace: workload.namespace.clone(),
            cluster: cluster.into(),
            clusters: workload.api(),
            machines: workload.api(),
        }
    }

    pub async fn create_cluster(&self, annotations: Value) -> Result<()> {
        let metadata = json!({"name": self.cluster, "annotations": annotations});
        let cluster = serde_json::from_value(
            json!({"metadata": metadata, "spec": crate::example::inert_cluster()}),
        )?;
        Ok(self.clusters.create(&PostParams::default(), &cluster).await.map(drop)?)
    }

    pub async fn create_machine(&self, name: &str) -> Result<Holder> {
        let id = format!("{:x}", rand::random::<u64>());
        let reference = json!({"apiGroup": "example.com", "kind": "Thing", "name": name});
        let machine = serde_json::from_value(json!({
            "metadata": {
                "name": name,
                "labels": {label::CLUSTER_NAME: self.cluster, label::CONTROL_PLANE: ""},
                "annotations": {annotation::MACHINE_ID: id, annotation::PAUSED: ""},
            },
            "spec": {
                "clusterName": self.cluster,
                "bootstrap": {"configRef": reference},
                "infrastructureRef": reference,
            },
        }))?;
        let uid = self.machines.create(&PostParams::default(), &machine).await?.uid();
        Ok(Holder { name: name.into(), uid: uid.unwrap_or_default(), id })
    }

    pub async fn delete_machine(&self, machine: &Holder) -> Result<()> {
        Ok(self.machines.delete(&machine.name, &DeleteParams::default()).await.map(drop)?)
    }

    fn parts(&self, machine: &Holder) -> (String, String, Option<Holder>) {
        (self.namespace.clone(), self.cluster.clone(), Some(machine.clone()))
    }

    pub async fn acquire(&self, machine: &Holder) -> Result<AcquireResponse, Status> {
        let (namespace, cluster, machine) = self.parts(machine);
        let request = AcquireRequest { namespace, cluster, machine };
        Ok(self.client.clone().acquire(request).await?.into_inner())
    }

    pub async fn wait(&self, machine: &Holder) -> Result<Streaming<AwaitAcquireResponse>, Status> {
        let (namespace, cluster, machine) = self.parts(machine);
        let request = AwaitAcquireRequest { namespace, cluster, machine };
        Ok(self.client.clone().await_acquire(request).await?.into_inner())
    }

    pub async fn commit(&self, machine: &Holder, token: u64) -> Result<CommitResponse, Status> {
        let (namespace, cluster, machine) = self.parts(machine);
        let request = CommitRequest { namespace, cluster, machine, token };
        Ok(self.client.clone().commit(request).await?.into_inner())
    }

    pub async fn release(&self, machine: &Holder, token: u64) -> Result<ReleaseResponse, Status> {
        let (namespace, cluster, machine) = self.parts(machine);
        let request = ReleaseRequest { namespace, cluster, machine, token };
        Ok(self.client.clone().release(request).await?.into_inner())
    }

    pub async fn revoke(&self, machine: &Holder) -> Result<RevokeResponse, Status> {
        let (namespace, cluster, machine) = self.parts(machine);
        let request = RevokeRequest { namespace, cluster, machine };
        Ok(self.client.clone().revoke(request).await?.into_inner())
    }

    pub async fn mark(&self, token: u64) -> Result<MarkInitializedResponse, Status> {
        let (namespace, cluster) = (self.namespace.clone(), self.cluster.clone());
        let request = MarkInitializedRequest { namespace, cluster, token };
        Ok(self.client.clone().mark_initialized(request).await?.into_inner())
    }

    /// Acquires and commits. Returns the token if the Machine may init.
    pub async fn take(&self, machine: &Holder) -> Result<Option<u64>, Status> {
        let token = self.acquire(machine).await?.lock.unwrap_or_default().token;
        Ok(self.commit(machine, token).await?.committed.then_some(token))
    }
}
