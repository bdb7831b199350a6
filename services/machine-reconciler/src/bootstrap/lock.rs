//! A control-plane Machine's calls to lock-service.

use std::{future::ready, time::Duration};

use futures::{FutureExt, Stream, StreamExt, stream};
use kube::ResourceExt;
use slipway_api::Machine;
use slipway_proto::lock::{AcquireRequest, AwaitAcquireRequest, CommitRequest, Lock};

use crate::{founding::holder, peers::answer, world::World};

/// After a wait that ended without a grant.
const RETRY: Duration = Duration::from_secs(2);

/// A token, or a description of the lock that stands in the way.
pub type Outcome = Result<u64, String>;

fn request(machine: &Machine) -> AcquireRequest {
    AcquireRequest {
        namespace: machine.namespace().unwrap_or_default(),
        cluster: machine.spec.cluster_name.clone(),
        machine: Some(holder(machine)),
    }
}

fn outcome(is_ours: bool, lock: Option<Lock>) -> Outcome {
    let lock = lock.unwrap_or_default();
    if is_ours { Ok(lock.token) } else { Err(lock.to_string()) }
}

pub async fn acquire(world: &World, machine: &Machine) -> anyhow::Result<Outcome> {
    world.confirm_term().await?;
    let acquired = answer("lock-service", world.peers.lock().acquire(request(machine)).await)?;
    Ok(outcome(acquired.granted, acquired.lock))
}

pub async fn commit(world: &World, machine: &Machine, token: u64) -> anyhow::Result<Outcome> {
    let AcquireRequest { namespace, cluster, machine } = request(machine);
    let request = CommitRequest { namespace, cluster, machine, token };
    let commit = answer("lock-service", world.peers.lock().commit(request).await)?;
    Ok(outcome(commit.committed, commit.lock))
}

/// The lock's state while it stands in the way, and then none: it is time to ask again.
pub fn wait(world: &World, machine: &Machine) -> impl Stream<Item = Option<String>> + use<> {
    let AcquireRequest { namespace, cluster, machine } = request(machine);
    let (mut service, request) =
        (world.peers.lock(), AwaitAcquireRequest { namespace, cluster, machine });
    let opened = async move { stream::iter(service.await_acquire(request).await) };
    // A failure is reported by the attempt that follows.
    let answers = opened.flatten_stream().flat_map(|answers| answers.into_inner());
    answers
        .filter_map(|answer| ready(answer.ok()))
        .map(|answer| outcome(answer.granted, answer.lock).err())
        .chain(stream::once(async { tokio::time::sleep(RETRY).map(|()| None).await }))
}
