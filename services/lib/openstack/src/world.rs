//! All that the provider's controllers read, and how they are started.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use anyhow::ensure;
use kube::{Client, Resource, ResourceExt};
use serde::Deserialize;
use slipway_api::{
    Cluster, Machine,
    names::{finalizer, label},
    openstack::{Identity, OpenStackCluster, OpenStackMachine, OpenStackMachineTemplate},
};
use slipway_controller::{Cache, Gate, Journal, Key, Kind, Meta, Options, Pass, Watch, run};
use slipway_election::shard_of;

use crate::{
    controller::Controls,
    keeper::Keeper,
    reason::Reason,
    roster::Rosters,
    secret::{Access, CloudSecret, Secrets},
};

/// Everything but servers is checked once in this many intervals.
const AUDIT_EVERY: u32 = 5;

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub enabled: bool,
    /// How often an idle cluster's servers are listed.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { enabled: true, interval: Duration::from_secs(60) }
    }
}

/// A site is an OpenStackCluster, and a host an OpenStackMachine. Machines and hosts are grouped by
/// their Cluster's name, and sites and templates by their Secret's.
pub struct World {
    pub kube: Client,
    pub clusters: Cache<Cluster>,
    pub machines: Cache<Machine>,
    pub sites: Cache<OpenStackCluster>,
    pub hosts: Cache<OpenStackMachine>,
    pub templates: Cache<OpenStackMachineTemplate>,
    pub secrets: Secrets,
    pub rosters: Rosters,
    pub audit_period: Duration,
}

/// One that is switched off watches nothing, and needs no CRDs.
pub struct Provider(Option<Arc<World>>);

impl Provider {
    /// Machines must be grouped by their Cluster's name.
    pub async fn open(
        kube: &Client,
        (clusters, machines): (Cache<Cluster>, Cache<Machine>),
        Settings { enabled, interval }: Settings,
        patience: Duration,
    ) -> anyhow::Result<Self> {
        fn watch<K: Kind<DynamicType = ()>>(
            kube: &Client,
            group: fn(&K) -> Option<&str>,
        ) -> Watch<K> {
            Watch::start(kube, (), Options::grouped_by(group))
        }

        if !enabled {
            return Ok(Self(None));
        }
        let (sites, hosts, templates, secrets) = tokio::try_join!(
            watch::<OpenStackCluster>(kube, |it| Some(&it.spec.identity_ref.name)).synced(patience),
            watch::<OpenStackMachine>(kube, cluster_name).synced(patience),
            watch::<OpenStackMachineTemplate>(kube, |it| Some(
                &it.spec.template.spec.identity_ref.as_ref()?.name
            ))
            .synced(patience),
            Watch::start(kube, (), CloudSecret::options()).synced(patience),
        )?;
        let (kube, secrets, rosters) =
            (kube.clone(), Secrets::new(secrets), Rosters::new(interval));
        Ok(Self(Some(Arc::new(World {
            kube,
            clusters,
            machines,
            sites,
            hosts,
            templates,
            secrets,
            rosters,
            audit_period: interval * AUDIT_EVERY,
        }))))
    }

    pub async fn run(&self, gate: Arc<Gate>, journal: Journal) -> Infallible {
        let Some(world) = &self.0 else { return pending().await };
        let (never, ..) = tokio::join!(
            run(Controls::<OpenStackCluster>::new(world), gate.clone(), journal.clone()),
            run(Controls::<OpenStackMachine>::new(world), gate.clone(), journal.clone()),
            run(Controls::<OpenStackMachineTemplate>::new(world), gate.clone(), journal.clone()),
            run(Keeper(world.clone()), gate, journal),
        );
        never
    }

    /// Returns once its own caches show all that was written before the call.
    pub async fn refresh(&self) {
        let Some(World { sites, hosts, templates, secrets, .. }) = self.0.as_deref() else {
            return;
        };
        tokio::join!(sites.refresh(), hosts.refresh(), templates.refresh(), secrets.held.refresh());
    }

    /// Returns if one of them can no longer be kept up to date.
    pub async fn broken(&self) -> anyhow::Error {
        let Some(world) = &self.0 else { return pending().await };
        tokio::select! {
            error = world.sites.broken() => error,
            error = world.hosts.broken() => error,
            error = world.templates.broken() => error,
            error = world.secrets.held.broken() => error,
        }
    }
}

impl World {
    /// By the object's own identity, or else by its site's.
    pub fn access(
        &self,
        pass: &mut Pass,
        object: &impl Resource,
        own: Option<&Identity>,
        site: Option<&OpenStackCluster>,
    ) -> Access {
        match own.or(site.map(|it| &it.spec.identity_ref)) {
            Some(identity) => self.secrets.access(pass, object, identity),
            None => Access::Denied(Reason::Missing(
                "its OpenStackCluster, which has the credentials,".into(),
            )),
        }
    }

    pub fn cluster_of(&self, pass: &mut Pass, member: &impl Resource) -> Option<Arc<Cluster>> {
        self.clusters.outline(pass, &Key::beside(member, cluster_name(member)?))
    }

    /// Without its Cluster, an object's site is the one with the same label.
    pub fn site_of(
        &self,
        pass: &mut Pass,
        member: &impl Resource,
        cluster: Option<&Cluster>,
    ) -> Option<Arc<OpenStackCluster>> {
        let Some(cluster) = cluster else {
            let wanted = (member.namespace(), Some(cluster_name(member)?));
            return self
                .sites
                .all(pass)
                .into_iter()
                .find(|it| (it.namespace(), cluster_name(&**it)) == wanted);
        };
        let reference = cluster.spec.infrastructure_ref.as_ref()?;
        let name = (reference.kind == OpenStackCluster::kind(&())).then_some(&reference.name)?;
        self.sites.get(pass, &Key::beside(cluster, name))
    }

    /// Fails unless the API server itself has no machines of the cluster.
    pub async fn confirm_alone(&self, Key { namespace, name }: &Key) -> anyhow::Result<()> {
        let labels = format!("{}={name}", label::CLUSTER_NAME);
        let mut hosts = self.hosts.confirm_all(namespace, &labels).await?;
        hosts.retain(|it| {
            it.finalizers.iter().flatten().any(|it| it == finalizer::OPENSTACK_MACHINE)
        });
        let machines = self.machines.confirm_all(namespace, &labels).await?;
        ensure!(hosts.is_empty() && machines.is_empty(), "the cluster still has machines");
        Ok(())
    }
}

pub fn cluster_name(member: &impl Resource) -> Option<&str> {
    member.label(label::CLUSTER_NAME).or(member.owner::<Cluster>().map(|owner| &*owner.name))
}

/// The same as its cluster's.
pub fn shard(object: &impl Resource) -> u8 {
    let namespace = object.namespace().unwrap_or_default();
    shard_of(&namespace, cluster_name(object).unwrap_or(&object.name_any()))
}
