//! `slipway.lock.v1`.

use std::time::SystemTime;

use jiff::Timestamp;
use slipway_apiserver::{explain, is_conflict};
use slipway_daemon::{Access, Permission};
use slipway_proto::lock::{self as proto, lock_service_server::LockService};
use tonic::{Extensions, Request, Response, Status};
use tracing::info;

use crate::{
    lock::{self, Decision, Holder, State},
    records::{Error, Stored},
};

const READ: Permission = Permission { verb: "get", resource: "initlocks" };
const CHANGE: Permission = Permission { verb: "update", resource: "initlocks" };
/// How many lost races a call sits through.
const ATTEMPTS: usize = 10;

pub struct Service {
    pub kube: kube::Client,
    pub access: Access,
}

impl Service {
    /// Returns whether the request was met, and the lock.
    async fn serve(
        &self,
        call: &Extensions,
        namespace: &str,
        cluster: &str,
        request: lock::Request,
    ) -> Result<(bool, Option<proto::Lock>), Status> {
        let permission = if matches!(request, lock::Request::Get) { READ } else { CHANGE };
        self.access.require(call, permission, namespace, cluster).await?;
        'attempts: for _ in 0..ATTEMPTS {
            let mut stored = Stored::read(&self.kube, namespace, cluster).await?;
            let met = loop {
                match stored.world.decide(&request, Timestamp::now()) {
                    Decision::Write(write) => match stored.write(write).await {
                        Ok(()) => {
                            info!(namespace, cluster, lock = %proto::Lock::from(stored.world.state()), "changed the lock")
                        }
                        Err(Error::Api(error)) if is_conflict(&error) => continue 'attempts,
                        Err(error) => return Err(error.into()),
                    },
                    Decision::Yes => break true,
                    Decision::No => break false,
                    Decision::Ineligible => {
                        return Err(Status::failed_precondition(format!(
                            "only a live control-plane Machine of the live Cluster {cluster} may hold its lock"
                        )));
                    }
                }
            };
            return Ok((met, Some(stored.world.state().into())));
        }
        Err(Status::aborted("the lock or its Cluster kept changing"))
    }
}

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl LockService for Service {
    async fn acquire(
        &self,
        call: Request<proto::AcquireRequest>,
    ) -> Answer<proto::AcquireResponse> {
        let (_, call, body) = call.into_parts();
        let request = lock::Request::Acquire(holder(body.machine));
        let (granted, lock) = self.serve(&call, &body.namespace, &body.cluster, request).await?;
        Ok(proto::AcquireResponse { granted, lock }.into())
    }

    async fn commit(&self, call: Request<proto::CommitRequest>) -> Answer<proto::CommitResponse> {
        let (_, call, body) = call.into_parts();
        let request = lock::Request::Commit(holder(body.machine), body.token);
        let (committed, lock) = self.serve(&call, &body.namespace, &body.cluster, request).await?;
        Ok(proto::CommitResponse { committed, lock }.into())
    }

    async fn release(
        &self,
        call: Request<proto::ReleaseRequest>,
    ) -> Answer<proto::ReleaseResponse> {
        let (_, call, body) = call.into_parts();
        let request = lock::Request::Release(holder(body.machine), body.token);
        let (_, lock) = self.serve(&call, &body.namespace, &body.cluster, request).await?;
        Ok(proto::ReleaseResponse { lock }.into())
    }

    async fn mark_initialized(
        &self,
        call: Request<proto::MarkInitializedRequest>,
    ) -> Answer<proto::MarkInitializedResponse> {
        let (_, call, body) = call.into_parts();
        let request = lock::Request::MarkInitialized(body.token);
        let (_, lock) = self.serve(&call, &body.namespace, &body.cluster, request).await?;
        Ok(proto::MarkInitializedResponse { lock }.into())
    }

    async fn get_lock(
        &self,
        call: Request<proto::GetLockRequest>,
    ) -> Answer<proto::GetLockResponse> {
        let (_, call, body) = call.into_parts();
        let (_, lock) =
            self.serve(&call, &body.namespace, &body.cluster, lock::Request::Get).await?;
        Ok(proto::GetLockResponse { lock }.into())
    }
}

fn holder(machine: Option<proto::Holder>) -> Holder {
    let proto::Holder { name, uid, id } = machine.unwrap_or_default();
    Holder { name, uid, id }
}

impl From<State<'_>> for proto::Lock {
    fn from(state: State) -> Self {
        let (state, grant) = match state {
            State::Free => (proto::State::Free, None),
            State::Held(grant) => (proto::State::Held, Some(grant)),
            State::Issued(grant) => (proto::State::Issued, Some(grant)),
            State::Initialized(grant) => (proto::State::Initialized, Some(grant)),
            State::Unrecorded => (proto::State::Unrecorded, None),
        };
        let holder =
            grant.map(|grant| grant.holder.clone()).filter(|holder| !holder.name.is_empty());
        Self {
            state: state.into(),
            holder: holder.map(|Holder { name, uid, id }| proto::Holder { name, uid, id }),
            token: grant.map_or(0, |grant| grant.token),
            since: grant.map(|grant| SystemTime::from(grant.since).into()),
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::NoCluster(_) => Self::not_found(explain(&error)),
            Error::Damaged { .. } => Self::data_loss(explain(&error)),
            Error::Api(_) => Self::unavailable(explain(&error)),
        }
    }
}
