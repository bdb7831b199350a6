//! All that the controllers read and call, for as long as the daemon runs.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, Resource, ResourceExt, api::ObjectMeta};
use parking_lot::Mutex;
use serde_json::json;
use slipway_api::{
    Cluster, ClusterResourceSet, ClusterResourceSetBinding, KubeadmConfig, KubeadmControlPlane,
    Machine, MachineDeployment, MachineDrainRule, MachineHealthCheck, MachineSet,
    conditions::Condition, names::label, secret::Purpose,
};
use slipway_apiserver::is_conflict;
use slipway_controller::{Cache, Key, Kind, Meta, Options, Pass, Watch, try_all};
use slipway_election::{Mandate, shard_of};

use crate::{
    peers::{Peers, failure},
    providers::Providers,
    reservation::selector,
    sources::Sources,
    workloads::Workloads,
};

/// Machines, sets, deployments and health checks are grouped by the name of their Cluster. The
/// Clusters, drain rules and bindings of a namespace are in the group with the empty name.
pub struct World {
    pub clusters: Cache<Cluster>,
    pub machines: Cache<Machine>,
    pub sets: Cache<MachineSet>,
    pub deployments: Cache<MachineDeployment>,
    pub control_planes: Cache<KubeadmControlPlane>,
    pub configs: Cache<KubeadmConfig>,
    pub health_checks: Cache<MachineHealthCheck>,
    pub drain_rules: Cache<MachineDrainRule>,
    pub resource_sets: Cache<ClusterResourceSet>,
    pub bindings: Cache<ClusterResourceSetBinding>,
    pub sources: Sources,
    /// Those with a cluster's label. Bootstrap data is not kept.
    pub secrets: Cache<Secret>,
    pub providers: Providers,
    pub workloads: Workloads,
    pub peers: Peers,
    /// The current term, which is set before any controller runs.
    pub mandate: Mutex<Option<Mandate>>,
}

/// Conditions of a Machine that another controller than its own is the judge of.
pub type Marks = (Arc<Machine>, Vec<Condition>);

/// None unless one of the conditions would change its status.
pub fn marks(machine: &Arc<Machine>, conditions: Vec<Condition>) -> Option<Marks> {
    let is_set =
        |new: &Condition| machine.condition(&new.type_).is_some_and(|it| it.status == new.status);
    (!conditions.iter().all(is_set)).then(|| (machine.clone(), conditions))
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
        // A Machine looks at its set and its deployment only to learn whether it is up to date.
        let sets = Options {
            is_detail: |old: &MachineSet, new| {
                old.spec.template == new.spec.template
                    && old.owner_references() == new.owner_references()
                    && old.uid() == new.uid()
            },
            ..Options::grouped_by(|set: &MachineSet| Some(&set.spec.cluster_name))
        };
        let deployments = Options {
            is_detail: |old: &MachineDeployment, new| old.spec == new.spec,
            ..Options::grouped_by(|md: &MachineDeployment| Some(&md.spec.set.cluster_name))
        };
        let (clusters, machines, sets, deployments, control_planes, configs, secrets, crds) = tokio::try_join!(
            cache(from, Options { is_detail: Cluster::is_alike, ..by_namespace() }),
            cache(from, Options::grouped_by(|machine: &Machine| Some(&machine.spec.cluster_name))),
            cache(from, sets),
            cache(from, deployments),
            cache(from, Options::default()),
            cache(from, Options::default()),
            cache(from, secrets),
            cache(from, Options::default()),
        )?;
        let (health_checks, drain_rules, resource_sets, bindings) = tokio::try_join!(
            cache(from, Options::grouped_by(|it: &MachineHealthCheck| Some(&it.spec.cluster_name))),
            cache(from, by_namespace()),
            cache(from, Options::default()),
            cache(from, by_namespace()),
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
            health_checks,
            drain_rules,
            resource_sets,
            bindings,
            sources: Sources::new(kube.clone()),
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
            self.health_checks.refresh(),
            self.drain_rules.refresh(),
            self.resource_sets.refresh(),
            self.bindings.refresh(),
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
            error = self.health_checks.broken() => error,
            error = self.drain_rules.broken() => error,
            error = self.resource_sets.broken() => error,
            error = self.bindings.broken() => error,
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
        self.clusters.outline(pass, &Key::beside(member, name))
    }

    pub fn secret(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        purpose: Purpose,
    ) -> Option<Arc<Secret>> {
        self.secrets.get(pass, &Key::beside(cluster, &purpose.name(&cluster.name_any())))
    }

    pub async fn mark(&self, marks: &[Marks]) -> kube::Result<()> {
        let write = |(machine, marks): &'_ Marks| {
            let mut conditions = machine.conditions().clone();
            conditions.update(marks.clone(), machine.metadata.generation, Timestamp::now());
            let machine = machine.clone();
            async move { self.machines.patch_status(&machine, json!({"conditions": conditions})).await }
        };
        try_all(marks.iter().map(write).collect()).await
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

fn by_namespace<K>() -> Options<K> {
    Options::grouped_by(|_| Some(""))
}

/// All objects of a cluster have its shard. One that belongs to none yet goes by its own name.
pub fn shard(object: &impl Resource, cluster: Option<&str>) -> u8 {
    let ObjectMeta { namespace, name, .. } = object.meta();
    shard_of(
        namespace.as_deref().unwrap_or_default(),
        cluster.or(name.as_deref()).unwrap_or_default(),
    )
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
