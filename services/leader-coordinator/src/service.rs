//! `slipway.leader.v1`.

use std::{collections::HashMap, ops::RangeInclusive, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use slipway_apiserver::explain;
use slipway_controller::{Cache, Key, Meta, Pass};
use slipway_daemon::{Access, Permission, Permit, Stream, Streams};
use slipway_election_rules::{
    Timings,
    candidacy::{Candidacy, Entry},
};
use slipway_proto::leader::{
    self as proto, campaign_request::Message, leader_service_server::LeaderService,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::{Extensions, Request, Response, Status, Streaming};

use crate::{
    election::Election,
    group::{Group, Sightings},
    lease::{self, Seat},
    session::Session,
};

const READ: Permission = Permission { verb: "get", resource: "elections" };
const LIST: Permission = Permission { verb: "list", resource: "elections" };
const STAND: Permission = Permission { verb: "update", resource: "elections" };
const SESSION_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(60);
const IDENTITY_LENGTHS: RangeInclusive<usize> = 1..=300;
const LONGEST_MEMBER: usize = 32;
/// A group's name is a label's value.
const LONGEST_GROUP: usize = 63;

pub struct Service {
    /// Grouped by [`lease::group`].
    pub leases: Cache<Lease>,
    pub sightings: Sightings,
    pub access: Access,
    pub streams: Streams,
    pub stopping: CancellationToken,
    pub timings: Timings,
    /// Random for each process, so that a restarted coordinator takes no term for its own.
    pub replica: String,
}

type Answer<T> = Result<Response<T>, Status>;

fn unavailable(error: kube::Error) -> Status {
    Status::unavailable(explain(&error))
}

impl Service {
    /// Authorizes the call. Returns also the Lease that it is about, and a member's group and name.
    async fn admit(
        &self,
        call: &Extensions,
        permission: Permission,
        election: Option<proto::Election>,
    ) -> Result<(Permit, Election, Option<(Group, String)>), Status> {
        let proto::Election { namespace, name, member } = election.unwrap_or_default();
        let permit = self.access.require(call, permission, &namespace, &name).await?;
        let is_plain = member.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
        if !is_plain
            || member.len() > LONGEST_MEMBER
            || (!member.is_empty() && name.len() > LONGEST_GROUP)
        {
            return Err(Status::invalid_argument(format!(
                "a member's name is up to {LONGEST_MEMBER} letters and digits, and its group's up to {LONGEST_GROUP} characters"
            )));
        }
        let (leases, lease_duration) = (self.leases.clone(), self.timings.lease_duration);
        let election =
            Election { leases, key: Key { namespace, name }, group: None, lease_duration };
        if member.is_empty() {
            return Ok((permit, election, None));
        }
        let group = Group { table: election, sightings: self.sightings.clone() };
        Ok((permit, group.member(&member), Some((group, member))))
    }
}

#[tonic::async_trait]
impl LeaderService for Service {
    type CampaignStream = Stream<proto::CampaignResponse>;
    type ObserveStream = Stream<proto::ObserveResponse>;

    async fn campaign(
        &self,
        call: Request<Streaming<proto::CampaignRequest>>,
    ) -> Answer<Self::CampaignStream> {
        let (_, call, mut requests) = call.into_parts();
        let Some(Message::Join(join)) = requests.message().await?.and_then(|first| first.message)
        else {
            return Err(Status::invalid_argument("the first message must be `join`"));
        };
        let (permit, election, membership) = self.admit(&call, STAND, join.election).await?;
        let session_timeout = (join.session_timeout.and_then(|timeout| timeout.try_into().ok()))
            .filter(|timeout| SESSION_TIMEOUTS.contains(timeout))
            .ok_or_else(|| {
                Status::invalid_argument(format!("session_timeout must be in {SESSION_TIMEOUTS:?}"))
            })?;
        if !IDENTITY_LENGTHS.contains(&join.identity.len()) {
            return Err(Status::invalid_argument(format!(
                "identity must have {IDENTITY_LENGTHS:?} bytes"
            )));
        }

        let entry = match (join.resume, &membership) {
            (true, _) => Entry::Resume,
            (false, Some(_)) => Entry::Found,
            (false, None) => Entry::Contest,
        };
        let candidacy =
            Candidacy::new(self.timings, session_timeout, entry, slipway_election::now());
        let seat = Seat {
            identity: join.identity,
            replica: self.replica.clone(),
            connection: join.connection,
        };
        let session =
            Session { election, membership, seat, write_timeout: self.timings.renew_deadline / 2 };
        let ((responses, mut answers), ended) = (mpsc::channel(16), CancellationToken::new());
        let requests = requests.take_until(ended.clone().cancelled_owned()).boxed();
        let disconnect = ended.drop_guard();
        let stream = self.streams.open(permit, async move |outlet| {
            let _disconnect = disconnect;
            while let Some(answer) = answers.recv().await {
                outlet.send(answer?).await;
            }
            Ok(())
        })?;
        // It outlives the stream, to end the term. A stopping coordinator releases nothing.
        let session = session.run(candidacy, requests, responses);
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(session));
        Ok(stream)
    }

    async fn resign(&self, call: Request<proto::ResignRequest>) -> Answer<proto::ResignResponse> {
        let (_, call, body) = call.into_parts();
        let (_, election, _) = self.admit(&call, STAND, body.election).await?;
        // Token 0 stands for another kind of elector, whose Lease is not ours to end.
        if body.token != 0 {
            election.resign(&body.identity, body.token).await.map_err(unavailable)?;
        }
        Ok(proto::ResignResponse {}.into())
    }

    async fn rebalance(
        &self,
        call: Request<proto::RebalanceRequest>,
    ) -> Answer<proto::RebalanceResponse> {
        let (_, call, body) = call.into_parts();
        let (.., membership) = self.admit(&call, STAND, body.election).await?;
        let (group, member) = membership
            .ok_or_else(|| Status::invalid_argument("only a member of a group has shards"))?;
        let shards = group
            .rebalance(&member, body.request, &body.using.into_iter().collect())
            .await
            .map_err(unavailable)?;
        let shards = shards.ok_or_else(|| {
            Status::failed_precondition("the request is late, or the member's term is over")
        })?;
        Ok(proto::RebalanceResponse { shards: shards.into_iter().collect() }.into())
    }

    async fn get_leader(
        &self,
        call: Request<proto::GetLeaderRequest>,
    ) -> Answer<proto::GetLeaderResponse> {
        let (_, call, body) = call.into_parts();
        let (_, election, _) = self.admit(&call, READ, body.election).await?;
        let leader = election.read().await.map_err(unavailable)?.as_ref().map(lease::leader);
        Ok(proto::GetLeaderResponse { leader: Some(leader.unwrap_or_default()) }.into())
    }

    async fn observe(&self, call: Request<proto::ObserveRequest>) -> Answer<Self::ObserveStream> {
        let (_, call, body) = call.into_parts();
        let (permit, election, _) = self.admit(&call, READ, body.election).await?;
        self.streams.open(permit, async move |changes| {
            let mut told = None;
            loop {
                let mut pass = Pass::default();
                let lease = election.cached(&mut pass);
                let leader = Some(lease.as_deref().map(lease::leader).unwrap_or_default());
                if leader != told {
                    told.clone_from(&leader);
                    changes.send(proto::ObserveResponse { leader }).await;
                }
                pass.outdated().await;
            }
        })
    }

    async fn list_elections(
        &self,
        call: Request<proto::ListElectionsRequest>,
    ) -> Answer<proto::ListElectionsResponse> {
        let (_, call, body) = call.into_parts();
        self.access.require_for_all(&call, LIST, &body.namespace).await?;
        let leases = self
            .leases
            .api(&body.namespace)
            .list(&ListParams::default())
            .await
            .map_err(unavailable)?;
        let holdings = leases.iter().flat_map(|table| {
            let group = table.metadata.name.as_deref().unwrap_or_default();
            lease::table(table).into_iter().map(|(member, holding)| {
                (lease::member_lease(group, &member), holding.shards.len() as u32)
            })
        });
        let shards: HashMap<_, _> = holdings.collect();
        let leaders = leases
            .iter()
            .filter(|lease| lease.annotation(lease::TABLE).is_none())
            .map(lease::leader);
        let leaders = leaders
            .map(|leader| proto::Leader { shards: shards.get(&leader.lease).copied(), ..leader });
        Ok(proto::ListElectionsResponse { leaders: leaders.collect() }.into())
    }
}
