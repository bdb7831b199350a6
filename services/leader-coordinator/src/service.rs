//! `slipway.leader.v1`.

use std::{
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use slipway_apiserver::explain;
use slipway_daemon::{Access, Permission};
use slipway_proto::leader::{
    CampaignRequest, CampaignResponse, GetLeaderRequest, GetLeaderResponse,
    campaign_request::Message, leader_service_server::LeaderService,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    candidacy::Candidacy,
    lease::{self, Election, Seat},
    session,
    settings::Timings,
};

const READ: Permission = Permission { verb: "get", resource: "elections" };
const STAND: Permission = Permission { verb: "update", resource: "elections" };
const SESSION_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(60);
const IDENTITY_LENGTHS: RangeInclusive<usize> = 1..=300;

pub struct Service {
    pub kube: kube::Client,
    pub access: Access,
    pub stopping: CancellationToken,
    pub timings: Timings,
    /// Random for each process, so that a restarted coordinator takes no term for its own.
    pub replica: String,
}

#[tonic::async_trait]
impl LeaderService for Service {
    type CampaignStream = ReceiverStream<Result<CampaignResponse, Status>>;

    async fn campaign(
        &self,
        call: Request<Streaming<CampaignRequest>>,
    ) -> Result<Response<Self::CampaignStream>, Status> {
        let (_, call, mut requests) = call.into_parts();
        let Some(Message::Join(join)) = requests.message().await?.and_then(|first| first.message)
        else {
            return Err(Status::invalid_argument("the first message must be `join`"));
        };
        self.access.require(&call, STAND, &join.namespace, &join.election).await?;
        let session_timeout = join
            .session_timeout
            .and_then(|timeout| timeout.try_into().ok())
            .filter(|timeout| SESSION_TIMEOUTS.contains(timeout))
            .ok_or_else(|| {
                Status::invalid_argument(format!("session_timeout must be in {SESSION_TIMEOUTS:?}"))
            })?;
        if !IDENTITY_LENGTHS.contains(&join.identity.len()) {
            return Err(Status::invalid_argument(format!(
                "identity must have {IDENTITY_LENGTHS:?} bytes"
            )));
        }

        let election = Election {
            leases: Api::namespaced(self.kube.clone(), &join.namespace),
            name: join.election,
            seat: Seat {
                identity: join.identity,
                replica: self.replica.clone(),
                connection: join.connection,
            },
            lease_duration: self.timings.lease_duration,
        };
        let candidacy = Candidacy::new(self.timings, session_timeout, Instant::now());
        let (responses, stream) = mpsc::channel(16);
        // It outlives the stream, to end the term. A stopping coordinator releases nothing.
        let session = session::run(election, candidacy, requests, responses);
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(session));
        Ok(Response::new(stream.into()))
    }

    async fn get_leader(
        &self,
        call: Request<GetLeaderRequest>,
    ) -> Result<Response<GetLeaderResponse>, Status> {
        let (_, call, GetLeaderRequest { namespace, election }) = call.into_parts();
        self.access.require(&call, READ, &namespace, &election).await?;
        let lease =
            Api::<Lease>::namespaced(self.kube.clone(), &namespace).get_opt(&election).await;
        let lease =
            lease.map_err(|error| Status::unavailable(explain(&error)))?.unwrap_or_default();
        let (identity, token) = lease::leader(&lease);
        Ok(GetLeaderResponse { identity: identity.into(), token: token.unwrap_or(0) }.into())
    }
}
