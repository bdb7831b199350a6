//! `slipway.lock.v1`.

use std::sync::Arc;

use jiff::Timestamp;
use slipway_api::Machine;
use slipway_apiserver::explain;
use slipway_controller::Cache;
use slipway_daemon::{Access, Daemon, Outlet, Permission, Permit, Stream, Streams};
use slipway_lock_rules::{Refusal, Request as Ask};
use slipway_proto::lock::{lock_service_server::LockService, *};
use tokio::sync::Semaphore;
use tonic::{Extensions, Request, Response, Status};

use crate::{
    changes::Changes,
    lock::{Error, Locks},
    messages::{self, holder},
};

/// Each one takes three connections to the API server.
const MAX_WAITERS: usize = 2048;

pub struct Service {
    kube: kube::Client,
    bootstrapped: Cache<Machine>,
    access: Access,
    streams: Streams,
    waiters: Arc<Semaphore>,
}

fn permission(verb: &'static str) -> Permission {
    Permission { verb, resource: "initlocks" }
}

impl Service {
    pub fn new(daemon: &Daemon, bootstrapped: Cache<Machine>) -> Self {
        Self {
            kube: daemon.kube.clone(),
            bootstrapped,
            access: daemon.access.clone(),
            streams: daemon.streams(),
            waiters: Arc::new(Semaphore::new(MAX_WAITERS)),
        }
    }

    async fn admit(
        &self,
        call: &Extensions,
        namespace: String,
        cluster: &str,
        request: &Ask,
    ) -> Result<(Locks, Permit), Status> {
        let verb = match request {
            Ask::Get => "get",
            Ask::Break(..) => "delete",
            _ => "update",
        };
        let permit = self.access.require(call, permission(verb), &namespace, cluster).await?;
        Ok((self.locks(namespace, &permit), permit))
    }

    fn locks(&self, namespace: String, permit: &Permit) -> Locks {
        Locks::new(&self.kube, self.bootstrapped.clone(), namespace, permit.caller().into())
    }

    /// Returns the lock, and the refusal or zero.
    async fn serve(
        &self,
        call: Extensions,
        namespace: String,
        cluster: String,
        request: Ask,
    ) -> Result<(Option<Lock>, i32), Status> {
        let (locks, _) = self.admit(&call, namespace, &cluster, &request).await?;
        let (world, refusal) = locks.serve(&cluster, &request).await?;
        Ok((Some(messages::lock(&world)), messages::refusal(refusal)))
    }
}

/// Asks each time that the lock may have changed, until there is nothing left to wait for.
async fn wait(
    locks: Locks,
    cluster: String,
    request: Ask,
    answers: Outlet<AwaitAcquireResponse>,
) -> Result<(), Status> {
    let (mut changes, mut told) = (None::<Changes>, None);
    loop {
        let (world, refusal) = locks.serve(&cluster, &request).await?;
        let answer = AwaitAcquireResponse {
            granted: refusal.is_none(),
            lock: Some(messages::lock(&world)),
            refusal: messages::refusal(refusal),
        };
        if told.replace(answer.clone()).as_ref() != Some(&answer) {
            answers.send(answer).await;
        }
        if matches!(refusal, None | Some(Refusal::Initialized | Refusal::Ineligible)) {
            return Ok(());
        }
        let expiry = world.state().grant().and_then(|grant| grant.expires);
        let patience = expiry.map(|at| at.duration_since(Timestamp::now()).unsigned_abs());
        if let Some(changes) = &mut changes
            && changes.next(patience).await
        {
            continue;
        }
        changes = Some(Changes::watch(&locks, &cluster).await.map_err(Error::from)?);
    }
}

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl LockService for Service {
    type AwaitAcquireStream = Stream<AwaitAcquireResponse>;
    type ListLocksStream = Stream<ListLocksResponse>;

    async fn acquire(&self, call: Request<AcquireRequest>) -> Answer<AcquireResponse> {
        let (_, call, AcquireRequest { namespace, cluster, machine }) = call.into_parts();
        let request = Ask::Acquire(holder(machine));
        let (lock, refusal) = self.serve(call, namespace, cluster, request).await?;
        Ok(AcquireResponse { granted: refusal == 0, lock, refusal }.into())
    }

    async fn await_acquire(
        &self,
        call: Request<AwaitAcquireRequest>,
    ) -> Answer<Self::AwaitAcquireStream> {
        let (_, call, AwaitAcquireRequest { namespace, cluster, machine }) = call.into_parts();
        let request = Ask::Acquire(holder(machine));
        let (locks, permit) = self.admit(&call, namespace, &cluster, &request).await?;
        let place = self.waiters.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!("{MAX_WAITERS} callers are waiting already"))
        })?;
        self.streams.open(permit, async move |answers| {
            let _place = place;
            wait(locks, cluster, request, answers).await
        })
    }

    async fn commit(&self, call: Request<CommitRequest>) -> Answer<CommitResponse> {
        let (_, call, CommitRequest { namespace, cluster, machine, token }) = call.into_parts();
        let request = Ask::Commit(holder(machine), token);
        let (lock, refusal) = self.serve(call, namespace, cluster, request).await?;
        Ok(CommitResponse { committed: refusal == 0, lock, refusal }.into())
    }

    async fn release(&self, call: Request<ReleaseRequest>) -> Answer<ReleaseResponse> {
        let (_, call, ReleaseRequest { namespace, cluster, machine, token }) = call.into_parts();
        let request = Ask::Release(holder(machine), token);
        let (lock, refusal) = self.serve(call, namespace, cluster, request).await?;
        Ok(ReleaseResponse { lock, refusal }.into())
    }

    async fn mark_initialized(
        &self,
        call: Request<MarkInitializedRequest>,
    ) -> Answer<MarkInitializedResponse> {
        let (_, call, MarkInitializedRequest { namespace, cluster, token }) = call.into_parts();
        let request = Ask::MarkInitialized(token);
        let (lock, refusal) = self.serve(call, namespace, cluster, request).await?;
        Ok(MarkInitializedResponse { lock, refusal }.into())
    }

    async fn revoke(&self, call: Request<RevokeRequest>) -> Answer<RevokeResponse> {
        let (_, call, RevokeRequest { namespace, cluster, machine }) = call.into_parts();
        let request = Ask::Revoke(holder(machine));
        let (lock, refusal) = self.serve(call, namespace, cluster, request).await?;
        Ok(RevokeResponse { lock, refusal }.into())
    }

    async fn break_lock(&self, call: Request<BreakLockRequest>) -> Answer<BreakLockResponse> {
        let (_, call, BreakLockRequest { namespace, cluster, holder, token }) = call.into_parts();
        let (lock, refusal) =
            self.serve(call, namespace, cluster, Ask::Break(holder, token)).await?;
        Ok(BreakLockResponse { lock, refusal }.into())
    }

    async fn get_lock(&self, call: Request<GetLockRequest>) -> Answer<GetLockResponse> {
        let (_, call, GetLockRequest { namespace, cluster }) = call.into_parts();
        let (lock, _) = self.serve(call, namespace, cluster, Ask::Get).await?;
        Ok(GetLockResponse { lock }.into())
    }

    async fn list_locks(&self, call: Request<ListLocksRequest>) -> Answer<Self::ListLocksStream> {
        let (_, call, ListLocksRequest { namespace }) = call.into_parts();
        let permit = self.access.require_for_all(&call, permission("list"), &namespace).await?;
        let locks = self.locks(namespace, &permit).all().await?;
        self.streams.open(permit, async |answers| {
            for (cluster, world) in locks {
                let lock = world.as_ref().ok().map(messages::lock);
                let damage = world.err().map(|damage| explain(&damage)).unwrap_or_default();
                answers.send(ListLocksResponse { cluster, lock, damage }).await;
            }
            Ok(())
        })
    }
}
