//! A workload cluster from the outside, as its user sees it.

use std::{fs, path::PathBuf};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::{Api, api::ListParams};
use slipway_api::{
    Cluster,
    conditions::{AVAILABLE, SETTLED},
    secret::{self, Purpose},
};

use crate::{Plane, eventually, plane::client, workspace};

/// The cluster `demo` of the example manifest, in one namespace.
pub struct Workload<'a> {
    pub plane: &'a Plane,
    pub namespace: &'a str,
}

impl Workload<'_> {
    pub const NAME: &'static str = "demo";

    pub fn example() -> anyhow::Result<String> {
        Ok(fs::read_to_string(workspace().join("deploy/examples/local.yaml"))?)
    }

    /// Runs kubectl on the management cluster, in this namespace.
    pub async fn kubectl(&self, arguments: &[&str], input: &str) -> anyhow::Result<String> {
        self.plane.kubectl(&[&["--namespace", self.namespace], arguments].concat(), input).await
    }

    pub async fn apply(&self, manifest: &str) -> anyhow::Result<String> {
        self.kubectl(&["apply", "--filename=-"], manifest).await
    }

    pub fn api<K>(&self) -> Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
    {
        Api::namespaced(self.plane.kube.clone(), self.namespace)
    }

    /// Succeeds once the cluster is available and all its Machines are.
    pub async fn complete(&self) -> anyhow::Result<Cluster> {
        let cluster: Cluster = self.api().get(Self::NAME).await?;
        let status = cluster.status.clone().unwrap_or_default();
        if !status.conditions.holds(AVAILABLE) {
            bail!(
                "{}",
                status
                    .conditions
                    .get(SETTLED)
                    .map_or("it has no status", |settled| &settled.message)
            );
        }
        for tally in [status.control_plane, status.workers].map(Option::unwrap_or_default) {
            ensure!(
                tally.desired_replicas == tally.counts.available_replicas,
                "not all Machines are available: {tally:?}"
            );
        }
        Ok(cluster)
    }

    /// Saves the kubeconfig from the cluster's Secret, and returns the file.
    pub async fn kubeconfig(&self) -> anyhow::Result<PathBuf> {
        let secret: Secret = self.api().get(&Purpose::Kubeconfig.name(Self::NAME)).await?;
        let path =
            self.plane.state.join(format!("config/{}-{}.kubeconfig", self.namespace, Self::NAME));
        fs::write(
            &path,
            secret::text(&secret, secret::VALUE).context("the Secret holds no kubeconfig")?,
        )?;
        Ok(path)
    }

    pub async fn client(&self) -> anyhow::Result<kube::Client> {
        client(&self.kubeconfig().await?).await
    }

    pub async fn ready_nodes(&self) -> anyhow::Result<Vec<Node>> {
        let mut nodes =
            Api::<Node>::all(self.client().await?).list(&ListParams::default()).await?.items;
        nodes.retain(|node| {
            let mut conditions =
                node.status.iter().flat_map(|status| status.conditions.iter().flatten());
            conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
        });
        Ok(nodes)
    }

    /// What `slipctl etcd members` prints in the given format.
    pub async fn etcd_members(&self, format: &str) -> anyhow::Result<String> {
        let arguments =
            ["etcd", "members", Self::NAME, "--namespace", self.namespace, "--output", format];
        tools::output(self.plane.command("slipctl").args(arguments)).await
    }

    /// The objects in the namespace, of all kinds that a cluster is made of.
    pub async fn objects(&self) -> anyhow::Result<Vec<String>> {
        let listing =
            self.kubectl(&["get", "cluster-api,secrets,configmaps", "--output=name"], "").await?;
        Ok(listing.lines().map(Into::into).collect())
    }

    /// Deletes the Cluster, and waits until no object of it is left.
    pub async fn delete(&self) -> anyhow::Result<()> {
        self.kubectl(&["delete", "cluster", Self::NAME, "--timeout=120s"], "").await?;
        eventually(60, async || {
            let left = self.objects().await?;
            ensure!(left.is_empty(), "objects are left: {}", left.join(", "));
            Ok(())
        })
        .await
    }
}
