//! Finds out whether `kubeadm init` has finished, and has lock-service record it.

use std::time::Duration;

use anyhow::ensure;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::PartialObjectMeta};
use slipway_api::{Cluster, Machine};
use slipway_controller::{Key, Meta, Options, Pass};
use slipway_proto::lock::{GetLockRequest, Holder, MarkInitializedRequest, RevokeRequest, State};

use crate::{
    peers::answer,
    workloads::{KUBEADM_CONFIG, SYSTEM, Workload},
    world::World,
};

/// How often a peer without a watch is asked while the next step waits for nothing else.
pub const EAGERLY: Duration = Duration::from_millis(100);

/// How often to ask. Until the cluster looks founded, the lock can only have been revoked.
pub fn period(looks_founded: bool) -> Duration {
    if looks_founded { EAGERLY } else { Duration::from_secs(5) }
}

/// Only a hint that it is time to ask, as a cache cannot say under which grant it saw this.
pub fn looks_founded(pass: &mut Pass, workload: &Workload) -> bool {
    let fields = Some(format!("metadata.namespace={SYSTEM},metadata.name={KUBEADM_CONFIG}"));
    let options = Options::<PartialObjectMeta<ConfigMap>> { fields, ..Options::default() };
    workload.also(pass, options).is_ok_and(|maps| !maps.all(pass).is_empty())
}

/// `vouched` is a control plane's word for it. That is enough unless the lock has a holder, since
/// other bootstrap providers take no lock and make no `kubeadm-config`.
pub async fn is_initialized(
    world: &World,
    cluster: &Cluster,
    vouched: bool,
) -> anyhow::Result<bool> {
    let Key { namespace, name } = Key::of(cluster);
    // Read before the probe, so that what the probe saw cannot be credited to a later grant.
    let request = GetLockRequest { namespace: namespace.clone(), cluster: name.clone() };
    let lock = answer("lock-service", world.peers.lock().get_lock(request).await)?.lock;
    let lock = lock.unwrap_or_default();
    let has_answered = match lock.state() {
        State::Initialized if lock.since.is_some() => return Ok(true),
        State::Free => return Ok(vouched),
        State::Initialized => true,
        State::Unrecorded if vouched => true,
        State::Issued | State::Unrecorded => probe(world, cluster).await?,
        State::Revoked => {
            delete_holder(world, cluster, lock.holder.unwrap_or_default()).await?;
            false
        }
        State::Held | State::Unspecified => false,
    };
    if !has_answered {
        return Ok(false);
    }
    let request = MarkInitializedRequest { namespace, cluster: name, token: lock.token };
    Ok(answer("lock-service", world.peers.lock().mark_initialized(request).await)?.refusal == 0)
}

/// Deletes a Machine, unless it has founded the cluster. The deletion names the version that was
/// read before the revocation, so it fails if the Machine has got init data since.
pub async fn give_up_on(world: &World, machine: &Machine) -> anyhow::Result<()> {
    let (namespace, cluster) = (Key::of(machine).namespace, machine.spec.cluster_name.clone());
    let request = RevokeRequest { namespace, cluster, machine: Some(holder(machine)) };
    let revoked = answer("lock-service", world.peers.lock().revoke(request).await)?;
    ensure!(revoked.refusal == 0, "the init lock is {}", revoked.lock.unwrap_or_default());
    Ok(world.machines.delete(machine).await?)
}

pub fn holder(machine: &Machine) -> Holder {
    let (uid, id) = (machine.uid().unwrap_or_default(), machine.id().unwrap_or_default().into());
    Holder { name: machine.name_any(), uid, id }
}

async fn probe(world: &World, cluster: &Cluster) -> kube::Result<bool> {
    let Ok(workload) = world.workloads.observed(cluster) else { return Ok(false) };
    let config_maps = Api::<ConfigMap>::namespaced(workload.client, SYSTEM);
    Ok(config_maps.get_metadata_opt(KUBEADM_CONFIG).await?.is_some())
}

/// Whoever revoked the lock may have crashed before it deleted the Machine.
async fn delete_holder(world: &World, cluster: &Cluster, holder: Holder) -> kube::Result<()> {
    let machine = world.machines.get(&mut Pass::default(), &Key::beside(cluster, &holder.name));
    match machine.filter(|machine| machine.uid() == Some(holder.uid) && !machine.is_deleting()) {
        Some(machine) => world.machines.delete(&machine).await,
        None => Ok(()),
    }
}
