//! A workload cluster from the outside, as its user sees it.

use std::{fs, path::PathBuf, sync::LazyLock};

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::json;
use slipway_api::{
    Cluster,
    conditions::{AVAILABLE, SETTLED},
    secret::{self, Purpose},
};

use crate::{Plane, eventually, plane::client, workspace};

/// The cluster `demo` of the example manifest, in one namespace.
pub struct Workload {
    pub plane: Plane,
    pub namespace: String,
}

impl Workload {
    pub const NAME: &'static str = "demo";

    /// Creates the namespace unless it exists.
    pub async fn new(plane: &Plane, namespace: &str) -> anyhow::Result<Self> {
        plane
            .apply(
                None,
                &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
                    .to_string(),
            )
            .await?;
        Ok(Self { plane: plane.clone(), namespace: namespace.into() })
    }

    pub fn example() -> anyhow::Result<String> {
        Ok(fs::read_to_string(workspace().join("deploy/examples/local.yaml"))?)
    }

    pub fn openstack_example() -> anyhow::Result<String> {
        Ok(fs::read_to_string(workspace().join("deploy/examples/openstack.yaml"))?)
    }

    /// Runs kubectl on the management cluster, in this namespace.
    pub async fn kubectl(&self, arguments: &[&str], input: &str) -> anyhow::Result<String> {
        self.plane.kubectl(&[&["--namespace", &self.namespace], arguments].concat(), input).await
    }

    pub async fn apply(&self, manifest: &str) -> anyhow::Result<()> {
        self.plane.apply(Some(&self.namespace), manifest).await
    }

    pub fn dynamic(&self, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.plane.kube.clone(), &self.namespace, resource)
    }

    pub fn api<K>(&self) -> Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
    {
        Api::namespaced(self.plane.kube.clone(), &self.namespace)
    }

    /// Succeeds once the cluster is available and all its Machines are.
    pub async fn complete(&self) -> anyhow::Result<Cluster> {
        let cluster: Cluster = self.api().get(Self::NAME).await?;
        let status = cluster.status.clone().unwrap_or_default();
        let tallies = [status.control_plane, status.workers].map(Option::unwrap_or_default);
        let whole =
            tallies.iter().all(|tally| tally.desired_replicas == tally.counts.available_replicas);
        if !whole || !status.conditions.holds(AVAILABLE) {
            return Err(obstacle(&cluster));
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
        self.slipctl(&["etcd", "members", Self::NAME, "--output", format]).await
    }

    /// Runs slipctl in this namespace.
    pub async fn slipctl(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let mut slipctl = self.plane.command("slipctl");
        tools::output(slipctl.args(["--namespace", &self.namespace]).args(arguments)).await
    }

    /// The kind and name of each of [`Self::contents`].
    pub async fn objects(&self) -> anyhow::Result<Vec<String>> {
        let title = |(kind, object): (&ApiResource, DynamicObject)| {
            format!("{} {}", kind.kind, object.name_any())
        };
        Ok(self.contents().await?.into_iter().map(title).collect())
    }

    /// The objects in the namespace, of all kinds that a cluster is made of.
    pub async fn contents(&self) -> anyhow::Result<Vec<(&'static ApiResource, DynamicObject)>> {
        static KINDS: LazyLock<Vec<ApiResource>> = LazyLock::new(|| {
            let crds = slipway_api::crds::all()
                .into_iter()
                .chain(local_provider::crds())
                .map(|crd| crd.spec);
            let custom = crds.map(|crd| {
                GroupVersionKind::gvk(&crd.group, &crd.versions[0].name, &crd.names.kind)
            });
            let built_in =
                ["Secret", "ConfigMap"].map(|kind| GroupVersionKind::gvk("", "v1", kind));
            custom.chain(built_in).map(|kind| ApiResource::from_gvk(&kind)).collect()
        });
        let mut objects = Vec::new();
        for kind in KINDS.iter() {
            let list = self.dynamic(kind).list(&ListParams::default()).await?;
            objects.extend(list.into_iter().map(|object| (kind, object)));
        }
        Ok(objects)
    }

    /// Deletes the Cluster, and waits until it is gone.
    pub async fn delete(&self) -> anyhow::Result<()> {
        let clusters = self.api::<Cluster>();
        clusters.delete(Self::NAME, &DeleteParams::default()).await?;
        let gone = async || {
            clusters.get_opt(Self::NAME).await?.map_or(Ok(()), |cluster| Err(obstacle(&cluster)))
        };
        eventually(self.patience(), gone).await
    }

    /// Waits until the garbage collector has left nothing but `others`.
    pub async fn only(&self, others: &[&str]) -> anyhow::Result<()> {
        let collected = async || {
            let left = self.objects().await?;
            ensure!(left == others, "the namespace holds {left:?}");
            Ok(())
        };
        eventually(self.patience(), collected).await
    }

    /// Waits until [`Self::complete`] succeeds.
    pub async fn built(&self) -> anyhow::Result<Cluster> {
        eventually(self.patience(), async || self.complete().await).await
    }

    /// In seconds.
    pub fn patience(&self) -> u64 {
        match (self.plane.is_simulated(), self.plane.cloud()) {
            (true, None) => 60,
            (true, Some(_)) => 240,
            (false, _) => 600,
        }
    }

    /// The back end's name for the cluster.
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, Self::NAME)
    }
}

fn obstacle(cluster: &Cluster) -> anyhow::Error {
    let settled = cluster.status.as_ref().and_then(|status| status.conditions.get(SETTLED));
    anyhow!("{}", settled.map_or("the Cluster has no status", |settled| &settled.message))
}
