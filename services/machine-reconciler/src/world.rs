//! All that the controllers read and call, for as long as the daemon runs.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, Resource, ResourceExt, api::ObjectMeta};
use parking_lot::Mutex;
use slipway_api::{
    Cluster, KubeadmConfig, KubeadmControlPlane, Machine, MachineDeployment, MachineSet,
    names::{annotation, label},
    secret::Purpose,
};
use slipway_apiserver::is_conflict;
use slipway_controller::{Cache, Key, Kind, Meta, Options, Pass, Watch};
use slipway_election::{Mandate, shard_of};

use crate::{
    peers::{Peers, failure},
    providers::Providers,
    reservation::selector,
    workloads::Workloads,
};

/// Machines, sets and deployments are grouped by the name of their Cluster.
pub struct World {
    pub clusters: Cache<Cluster>,
    pub machines: Cache<Machine>,
    pub sets: Cache<MachineSet>,
    pub deployments: Cache<MachineDeployment>,
    pub control_planes: Cache<KubeadmControlPlane>,
    pub configs: Cache<KubeadmConfig>,
    /// Those with a cluster's label. Bootstrap data is not kept.
    pub secrets: Cache<Secret>,
    pub providers: Providers,
    pub workloads: Workloads,
    pub peers: Peers,
    /// The current term, which is set before any controller runs.
    pub mandate: Mutex<Option<Mandate>>,
}

impl World {
    pub async fn open(kube: &Client, peers: Peers, patience: Duration) -> anyhow::Result<Self> {
        async fn cache<K: Kind<DynamicType = ()>>(
            (kube, patience): (&Client, Duration),
            options: Options<K>,
        ) -> anyhow::Result<Cache<K>> {
            Watch::start(kube, (), options).synced(patience).await
        }

        let from = (kube, patience);
        let secrets = Options {
            labels: Some(label::CLUSTER_NAME),
            slim: |secret: &mut Secret| {
                drop(secret.data.take_if(|data| data.contains_key("format")))
            },
            ..Options::default()
        };
        let (clusters, machines, sets, deployments, control_planes, configs, secrets, crds) = tokio::try_join!(
            cache(from, Options::default()),
            cache(from, Options::grouped_by(|machine: &Machine| Some(&machine.spec.cluster_name))),
            cache(from, Options::grouped_by(|set: &MachineSet| Some(&set.spec.cluster_name))),
            cache(
                from,
                Options::grouped_by(|md: &MachineDeployment| Some(&md.spec.set.cluster_name))
            ),
            cache(from, Options::default()),
            cache(from, Options::default()),
            cache(from, secrets),
            cache(from, Options::default()),
        )?;
        let (providers, workloads) =
            (Providers::new(kube.clone(), crds), Workloads::new(secrets.clone()));
        Ok(Self {
            clusters,
            machines,
            sets,
            deployments,
            control_planes,
            configs,
            secrets,
            providers,
            workloads,
            peers,
            mandate: Mutex::default(),
        })
    }

    /// Returns once the caches show all that was written before the call.
    pub async fn refresh(&self) {
        tokio::join!(
            self.clusters.refresh(),
            self.machines.refresh(),
            self.sets.refresh(),
            self.deployments.refresh(),
            self.control_planes.refresh(),
            self.configs.refresh(),
            self.secrets.refresh(),
            self.providers.refresh(),
        );
    }

    /// Returns if one of the caches can no longer be kept up to date.
    pub async fn broken(&self) -> anyhow::Error {
        tokio::select! {
            error = self.clusters.broken() => error,
            error = self.machines.broken() => error,
            error = self.sets.broken() => error,
            error = self.deployments.broken() => error,
            error = self.control_planes.broken() => error,
            error = self.configs.broken() => error,
            error = self.secrets.broken() => error,
        }
    }

    pub async fn confirm_term(&self) -> anyhow::Result<()> {
        let mandate = self.mandate.lock().clone().context("there is no term")?;
        let confirmed =
            mandate.confirm().await.map_err(|status| failure("leader-coordinator", &status))?;
        ensure!(confirmed, "term {} has ended", mandate.token());
        Ok(())
    }

    pub fn cluster(
        &self,
        pass: &mut Pass,
        member: &impl Resource,
        name: &str,
    ) -> Option<Arc<Cluster>> {
        self.clusters.get(pass, &Key::beside(member, name))
    }

    pub fn secret(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        purpose: Purpose,
    ) -> Option<Arc<Secret>> {
        self.secrets.get(pass, &Key::beside(cluster, &purpose.name(&cluster.name_any())))
    }

    /// Never overwrites. One of its name that the cache cannot see is an error, and not a race.
    pub async fn create_secret(&self, secret: &Secret) -> anyhow::Result<()> {
        let Err(error) = self.secrets.create(secret).await else { return Ok(()) };
        if is_conflict(&error)
            && let Some(existing) = self.secrets.confirm(&Key::of(secret)).await?
        {
            let labelled =
                existing.labels.is_some_and(|labels| labels.contains_key(label::CLUSTER_NAME));
            ensure!(
                labelled,
                "Secret {} exists, and lacks the label {}",
                secret.name_any(),
                label::CLUSTER_NAME
            );
        }
        Err(error.into())
    }
}

/// All objects of a cluster have its shard. One that belongs to none yet goes by its own name.
pub fn shard(object: &impl Resource, cluster: Option<&str>) -> u8 {
    let ObjectMeta { namespace, name, .. } = object.meta();
    shard_of(
        namespace.as_deref().unwrap_or_default(),
        cluster.or(name.as_deref()).unwrap_or_default(),
    )
}

/// The trace of a cluster's objects.
pub fn trace(cluster: Option<&Cluster>) -> Option<&str> {
    cluster?.annotation(annotation::TRACE)
}

/// The objects of a group that `owner` owns.
pub fn owned<K: Resource>(mut group: Vec<Arc<K>>, owner: &impl Resource) -> Vec<Arc<K>> {
    group.retain(|object| object.is_owned_by(owner));
    group
}

/// Fails unless the API server itself has no such objects. A cache's word is not enough to destroy
/// what they stand on.
pub async fn confirm_none<K: Kind<DynamicType = ()>>(
    cache: &Cache<K>,
    beside: &impl Resource,
    labels: &str,
) -> anyhow::Result<()> {
    let left = cache.confirm_all(&beside.namespace().unwrap_or_default(), labels).await?;
    ensure!(
        left.is_empty(),
        "{} {} still exists",
        K::kind(&()),
        left[0].name.as_deref().unwrap_or_default()
    );
    Ok(())
}

/// Fails unless the API server itself has no child of `parent` with its name in `label`.
pub async fn confirm_childless<K: Kind<DynamicType = ()>>(
    children: &Cache<K>,
    parent: &impl Resource,
    label: &str,
) -> anyhow::Result<()> {
    let namespace = parent.namespace().unwrap_or_default();
    let labelled = children.confirm_all(&namespace, &selector(label, parent)).await?;
    let mut owners = labelled.iter().flat_map(|child| child.owner_references.iter().flatten());
    ensure!(
        !owners.any(|owner| Some(&owner.uid) == parent.meta().uid.as_ref()),
        "a {} still exists",
        K::kind(&())
    );
    Ok(())
}
