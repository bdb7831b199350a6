use std::{
    sync::LazyLock,
    thread::available_parallelism,
    time::{Instant, SystemTime},
};

use anyhow::Context;
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::{
    Cluster,
    conditions::{Condition, UP_TO_DATE},
    names::{finalizer, label},
    secret::{self, Purpose},
};
use slipway_controller::{Edit, Key};
use slipway_kubeadm::pki::{KeyPair, Subject, YEAR};
use slipway_proto::{
    etcd::ListMembersRequest,
    lock::{GetLockRequest, MarkInitializedRequest, State},
};
use tokio::sync::Semaphore;

use super::{EtcdReport, Memory, Observed, blueprint::blueprint, plan::Step};
use crate::{
    factory::{self, controlled_by},
    peers::answer,
    reservation,
    stages::Typed,
    world::{World, confirm_childless},
};

const ADMIN: Subject = Subject {
    name: "kubernetes-admin",
    group: Some("system:masters"),
    hosts: &[],
    valid_for: YEAR,
};

pub async fn act(
    world: &World,
    o: &Observed,
    step: Step,
    memory: &mut Memory,
) -> anyhow::Result<()> {
    let (control_planes, this) = (&world.control_planes, &*o.control_plane);
    let cluster = || o.cluster.as_deref().context("its Cluster is gone");
    match step {
        Step::Begin(edit) => control_planes.edit(this, &edit).await?,
        Step::ShareTemplate(change) => world.providers.change(change).await?,
        Step::CheckInitialized => {
            let initialized = check_initialized(world, o, cluster()?).await?;
            memory.initialized = Some((Instant::now(), initialized));
        }
        Step::GenerateKeys(purposes) => {
            try_join_all(purposes.into_iter().map(|purpose| generate(world, o, purpose))).await?;
        }
        Step::WriteKubeconfig { endpoint } => write_kubeconfig(world, o, &endpoint).await?,
        Step::CheckEtcd | Step::MonitorEtcd => {
            let Key { namespace, name: cluster } = Key::of(cluster()?);
            let members =
                world.peers.etcd().list_members(ListMembersRequest { namespace, cluster }).await;
            let members = answer("etcd-proxy", members)
                .map(|list| list.members)
                .map_err(|error| error.to_string());
            memory.etcd = Some((Instant::now(), EtcdReport { serving: o.serving(), members }));
        }
        Step::MarkUpToDate(machine, holds) => {
            let mut conditions = machine.status.clone().unwrap_or_default().conditions;
            conditions.update(
                [Condition::new(UP_TO_DATE, holds)],
                machine.metadata.generation,
                Timestamp::now(),
            );
            world.machines.patch_status(&machine, json!({"conditions": conditions})).await?;
        }
        Step::ReserveName => {
            let machines = (&world.machines, &o.machines()[..]);
            reservation::reserve((control_planes, this), machines, label::CONTROL_PLANE_NAME, 1)
                .await?;
        }
        Step::CreateMachine(names) => {
            factory::create(world, this, &blueprint(o, cluster()?), &names).await?;
            reservation::release(control_planes, this).await?;
        }
        Step::LetGo(machine, edit) => world.machines.edit(&machine, &edit).await?,
        Step::DiscardHusk(husk) => factory::discard_husk(world, &husk).await?,
        Step::DeleteMachines(machines) => world.machines.delete_all(&machines).await?,
        Step::Finish => {
            confirm_childless(&world.machines, this, label::CONTROL_PLANE_NAME).await?;
            control_planes
                .edit(this, &Edit::of(this).without_finalizer(finalizer::CONTROL_PLANE))
                .await?;
        }
    }
    Ok(())
}

/// The grant is read before the probe, so that what the probe saw cannot be credited to a later
/// one.
async fn check_initialized(world: &World, o: &Observed, cluster: &Cluster) -> anyhow::Result<bool> {
    let Key { namespace, name } = Key::of(cluster);
    let request = GetLockRequest { namespace: namespace.clone(), cluster: name.clone() };
    let mut lock = answer("lock-service", world.peers.lock().get_lock(request).await)?
        .lock
        .unwrap_or_default();
    if lock.state() != State::Initialized && o.unreachable.is_none() {
        let config_maps =
            Api::<ConfigMap>::namespaced(world.workloads.observed(cluster)?.client, "kube-system");
        if config_maps.get_metadata_opt("kubeadm-config").await?.is_some() {
            let request = MarkInitializedRequest { namespace, cluster: name, token: lock.token };
            lock = answer("lock-service", world.peers.lock().mark_initialized(request).await)?
                .lock
                .unwrap_or_default();
        }
    }
    Ok(lock.state() == State::Initialized)
}

async fn generate(world: &World, o: &Observed, purpose: Purpose) -> anyhow::Result<()> {
    // More threads than cores would finish no key sooner, and would starve the heartbeats.
    static CORES: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, usize::from)));
    let core = CORES.acquire().await?;
    let pair = tokio::task::spawn_blocking(move || KeyPair::generate(purpose, SystemTime::now()))
        .await??;
    drop(core);
    store(world, o, purpose, pair.into_secret()).await
}

async fn write_kubeconfig(world: &World, o: &Observed, endpoint: &str) -> anyhow::Result<()> {
    let ca = o
        .secrets
        .iter()
        .find(|(purpose, _)| *purpose == Purpose::Ca)
        .and_then(|(_, ca)| ca.as_deref());
    let ca = ca.context("the cluster has no CA")?;
    let issue = |authority: KeyPair| {
        Ok((authority.issue(&ADMIN, SystemTime::now())?, authority.certificate))
    };
    let (admin, authority) =
        KeyPair::from_secret(ca).and_then(issue).with_context(|| ca.title())?;
    let name = o.cluster_name();
    let kubeconfig =
        slipway_kubeadm::kubeconfig(&name, endpoint, &authority, &format!("{name}-admin"), &admin);
    store(world, o, Purpose::Kubeconfig, secret::holding([(secret::VALUE, kubeconfig)])).await
}

async fn store(
    world: &World,
    o: &Observed,
    purpose: Purpose,
    mut secret: Secret,
) -> anyhow::Result<()> {
    secret.metadata = controlled_by(&*o.control_plane, &purpose.name(&o.cluster_name()));
    secret.labels_mut().insert(label::CLUSTER_NAME.into(), o.cluster_name());
    world.create_secret(&secret).await
}
