//! Applies the rules to a lock in the management cluster. Each write is a compare-and-swap.

use std::collections::{BTreeSet, HashMap};

use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
    runtime::events::{Event, EventType, Recorder},
};
use slipway_api::{Cluster, Machine, names::label};
use slipway_apiserver::is_conflict;
use slipway_controller::{Cache, Key, Options, Pass, Watch};
use slipway_daemon::AUDIT;
use slipway_lock_rules::{Decision, Refusal, Request, State, World, Write};
use tracing::info;

use crate::{
    format::{self, Damage},
    messages,
};

const MANAGER: &str = "slipway-lock-service";
/// How many times a call reads the lock before it gives up.
const ATTEMPTS: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no Cluster {0}")]
    NoCluster(String),
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("the lock or its Cluster kept changing")]
    Contended,
    #[error("the management API")]
    Api(#[from] kube::Error),
}

/// The locks of one namespace, as one caller uses them.
pub struct Locks {
    pub clusters: Api<Cluster>,
    pub config_maps: Api<ConfigMap>,
    pub machines: Api<Machine>,
    bootstrapped: Cache<Machine>,
    namespace: String,
    caller: String,
}

/// A lock as it was read, with the versions that writes are conditional on.
struct Stored {
    cluster: Cluster,
    config_map: Option<ConfigMap>,
    world: World,
}

impl Locks {
    pub fn new(
        kube: &Client,
        bootstrapped: Cache<Machine>,
        namespace: String,
        caller: String,
    ) -> Self {
        Self {
            clusters: Api::namespaced(kube.clone(), &namespace),
            config_maps: Api::namespaced(kube.clone(), &namespace),
            machines: Api::namespaced(kube.clone(), &namespace),
            bootstrapped,
            namespace,
            caller,
        }
    }

    /// Returns the lock as the request left it, and the refusal if there was one.
    pub async fn serve(
        &self,
        cluster: &str,
        request: &Request,
    ) -> Result<(World, Option<Refusal>), Error> {
        let mut unannounced = matches!(request, Request::Break(..));
        for _ in 0..ATTEMPTS {
            let mut stored = self.read(cluster, request).await?;
            loop {
                let write = match stored.world.decide(request, Timestamp::now()) {
                    Decision::Write(write) => write,
                    Decision::Done => return Ok((stored.world, None)),
                    Decision::Refuse(refusal) => return Ok((stored.world, Some(refusal))),
                };
                if std::mem::take(&mut unannounced) {
                    self.announce_break(&stored).await?;
                }
                let read_again = write == Write::DropRecord;
                match self.write(&mut stored, write).await {
                    Err(Error::Api(error)) if is_lost_race(&error) => break,
                    written => written?,
                }
                let (namespace, caller) = (&self.namespace, &self.caller);
                let lock = messages::lock(&stored.world);
                info!(target: AUDIT, namespace, cluster, caller, %lock, "changed the lock");
                if read_again {
                    break;
                }
            }
        }
        Err(Error::Contended)
    }

    /// Each Cluster's name and lock, from three lists.
    pub async fn all(&self) -> Result<Vec<(String, Result<World, Damage>)>, Error> {
        let [every, labelled, control_plane] = ["", label::CLUSTER_NAME, label::CONTROL_PLANE]
            .map(|labels| ListParams::default().labels(labels));
        let (clusters, maps) =
            tokio::try_join!(self.clusters.list(&every), self.config_maps.list(&labelled))?;
        let maps: HashMap<_, _> = maps.iter().map(|map| (map.name_any(), map)).collect();
        let mut members = HashMap::<_, Vec<_>>::new();
        for machine in self.machines.list(&control_plane).await? {
            let cluster = &machine.spec.cluster_name;
            members.entry(cluster.clone()).or_default().push(format::machine(&machine, cluster));
        }
        let lock = |cluster: &Cluster| {
            let name = cluster.name_any();
            let machines = members.remove(&name).unwrap_or_default();
            let world = format::decode(cluster, maps.get(&format::config_map_name(&name)).copied());
            (name, world.map(|world| World { machines, ..world }))
        };
        Ok(clusters.iter().map(lock).collect())
    }

    async fn read(&self, name: &str, request: &Request) -> Result<Stored, Error> {
        let map_name = format::config_map_name(name);
        let (cluster, config_map) =
            tokio::try_join!(self.clusters.get_opt(name), self.config_maps.get_opt(&map_name))?;
        let cluster =
            cluster.ok_or_else(|| Error::NoCluster(format!("{}/{name}", self.namespace)))?;
        let mut world = format::decode(&cluster, config_map.as_ref())?;
        if !matches!(world.state(), State::Initialized(_)) {
            let machines = self.read_machines(&world, request).await?;
            world.machines = machines.iter().map(|it| format::machine(it, name)).collect();
        }
        Ok(Stored { cluster, config_map, world })
    }

    async fn read_machines(&self, world: &World, request: &Request) -> kube::Result<Vec<Machine>> {
        // By name, since a holder that has lost its labels is still running.
        let holder = world.state().grant().map(|grant| &grant.holder);
        let names = holder.into_iter().chain(request.machine()).map(|it| it.name.clone());
        let mut names: BTreeSet<_> =
            names.filter(|name| slipway_api::names::is_name(name)).collect();
        if world.record.is_none() {
            let cluster = Key::new(&self.namespace, &world.cluster_name);
            let suspects = self.bootstrapped.group(&mut Pass::default(), &cluster);
            names.extend(suspects.iter().map(|machine| machine.name_any()));
        }
        let others = async {
            if world.record.is_some() || !request.needs_fresh_list() {
                return Ok(Vec::new());
            }
            let params = ListParams::default().labels(&control_plane_of(&world.cluster_name));
            Ok(self.machines.list(&params).await?.items)
        };
        let named = try_join_all(names.iter().map(|name| self.machines.get_opt(name)));
        let (named, mut machines) = tokio::try_join!(named, others)?;
        machines.retain(|machine| !names.contains(&machine.name_any()));
        machines.extend(named.into_iter().flatten());
        Ok(machines)
    }

    /// Makes the write, and takes in its result.
    async fn write(&self, stored: &mut Stored, write: Write) -> Result<(), Error> {
        let Stored { cluster, config_map, world } = stored;
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let mut set_record = async |record| {
            let patch = Patch::Merge(format::record_patch(cluster, record));
            self.clusters.patch(&cluster.name_any(), &params, &patch).await.map(|it| *cluster = it)
        };
        match write {
            Write::Record(ref record) => set_record(Some(record)).await?,
            Write::DropRecord => set_record(None).await?,
            Write::Claim(grant) => {
                let new = format::config_map(cluster, config_map.as_ref(), grant);
                let maps = &self.config_maps;
                *config_map = Some(match config_map {
                    Some(_) => maps.patch(&new.name_any(), &params, &Patch::Merge(&new)).await?,
                    None => maps.create(&PostParams::default(), &new).await?,
                });
            }
            Write::DropClaim => {
                let old = config_map.take().expect("a claim has its ConfigMap");
                let same =
                    Preconditions { uid: old.uid(), resource_version: old.resource_version() };
                let params = DeleteParams::default().preconditions(same);
                self.config_maps.delete_opt(&old.name_any(), &params).await?;
            }
        }
        let machines = std::mem::take(&mut world.machines);
        *world = World { machines, ..format::decode(cluster, config_map.as_ref())? };
        Ok(())
    }

    /// Comes before the write, so that no crash can leave a lock broken and no Event.
    async fn announce_break(&self, Stored { cluster, world, .. }: &Stored) -> kube::Result<()> {
        let lock = messages::lock(world);
        let event = Event {
            type_: EventType::Warning,
            reason: "InitLockBroken".into(),
            note: Some(format!("{:.512} is breaking the init lock, which is {lock}", self.caller)),
            action: "BreakLock".into(),
            secondary: None,
        };
        let recorder = Recorder::new(self.clusters.clone().into_client(), MANAGER.into());
        recorder.publish(&event, &cluster.object_ref(&())).await
    }
}

/// The names of each cluster's control-plane Machines that have bootstrap data. They tell an
/// `Acquire` which Machines to read, where a list would scan the namespace.
pub fn watch_bootstrapped(kube: &Client) -> Watch<Machine> {
    let slim = |machine: &mut Machine| {
        let cluster = machine.is_bootstrapped().then(|| machine.spec.cluster_name.clone());
        let ObjectMeta { namespace, name, resource_version, .. } = std::mem::take(machine).metadata;
        machine.metadata = ObjectMeta { namespace, name, resource_version, ..Default::default() };
        machine.spec.cluster_name = cluster.unwrap_or_default();
    };
    let options = Options::grouped_by(|machine: &Machine| Some(&machine.spec.cluster_name));
    Watch::start(kube, (), Options { labels: Some(label::CONTROL_PLANE), slim, ..options })
}

/// Selects a cluster's control-plane Machines.
pub fn control_plane_of(cluster: &str) -> String {
    format!("{}={cluster},{}", label::CLUSTER_NAME, label::CONTROL_PLANE)
}

/// The object has changed, or has gone, since it was read.
fn is_lost_race(error: &kube::Error) -> bool {
    is_conflict(error) || matches!(error, kube::Error::Api(status) if status.is_not_found())
}
