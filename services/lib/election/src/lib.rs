//! Stands for election at a leader-coordinator, and gives a term as a scope for work.

use std::{collections::VecDeque, time::Duration};

use slipway_peer::Peer;
use slipway_proto::leader::{
    CampaignRequest, CampaignResponse, Heartbeat, Join, Resign, campaign_request::Message,
    leader_service_client::LeaderServiceClient,
};
use tokio::{
    sync::mpsc,
    time::{Instant, Interval, MissedTickBehavior, interval, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

/// How long after a leader's death its successor can take over.
const SESSION_TIMEOUT: Duration = Duration::from_secs(3);
const HEARTBEAT_EVERY: Duration = Duration::from_millis(500);
/// With this many heartbeats unanswered, the coordinator is taken for dead.
const UNANSWERED_LIMIT: usize = 20;
/// The share of a grant that is used, which leaves room for clocks that run at different speeds.
const DRIFT_MARGIN: f64 = 0.95;

/// A campaign that has been entered and not yet won.
pub struct Campaign {
    requests: mpsc::Sender<CampaignRequest>,
    responses: Streaming<CampaignResponse>,
    ticks: Interval,
    /// When each heartbeat was sent, from the last one that was acknowledged on.
    sent: VecDeque<(u64, Instant)>,
}

/// Leadership of an election.
pub struct Term {
    campaign: Campaign,
    token: u64,
    deadline: Instant,
}

/// The term's deadline passed, and its work was cancelled.
#[derive(Debug, thiserror::Error)]
#[error("the coordinator did not extend term {token} in time")]
pub struct Lost {
    pub token: u64,
}

impl Campaign {
    /// Enters the election that is held on the given Lease. `candidate` is only for people to read.
    pub async fn enter(
        coordinator: Peer,
        namespace: &str,
        election: &str,
        candidate: &str,
    ) -> Result<Self, Status> {
        let (requests, outgoing) = mpsc::channel(UNANSWERED_LIMIT);
        let join = Join {
            namespace: namespace.into(),
            election: election.into(),
            identity: format!("{candidate}_{:016x}", rand::random::<u64>()),
            connection: 1,
            session_timeout: SESSION_TIMEOUT.try_into().ok(),
        };
        send(&requests, Message::Join(join))?;
        let mut client = LeaderServiceClient::new(coordinator);
        let responses = client.campaign(ReceiverStream::new(outgoing)).await?.into_inner();
        let mut ticks = interval(HEARTBEAT_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self { requests, responses, ticks, sent: VecDeque::new() })
    }

    /// Waits to be elected. Fails when the coordinator goes away.
    pub async fn win(mut self) -> Result<Term, Status> {
        let (token, deadline) = self.next_grant().await?;
        Ok(Term { campaign: self, token, deadline })
    }

    /// Sends heartbeats until one is answered with a grant. May be cancelled at any point.
    async fn next_grant(&mut self) -> Result<(u64, Instant), Status> {
        loop {
            let response = tokio::select! {
                response = self.responses.message() => response?,
                _ = self.ticks.tick() => {
                    self.heartbeat()?;
                    continue;
                }
            };
            let response = response.ok_or_else(|| Status::aborted("the session has ended"))?;
            self.sent.retain(|&(sequence, _)| sequence >= response.sequence);
            if let (Some(grant), Some(&(sequence, sent))) = (response.grant, self.sent.front())
                && sequence == response.sequence
                && let Some(Ok(valid_for)) = grant.valid_for.map(Duration::try_from)
            {
                return Ok((grant.token, sent + valid_for.mul_f64(DRIFT_MARGIN)));
            }
        }
    }

    fn heartbeat(&mut self) -> Result<(), Status> {
        if self.sent.len() > UNANSWERED_LIMIT {
            return Err(Status::unavailable("the coordinator does not answer"));
        }
        let sequence = self.sent.back().map_or(1, |&(last, _)| last + 1);
        self.sent.push_back((sequence, Instant::now()));
        send(&self.requests, Message::Heartbeat(Heartbeat { sequence }))
    }
}

impl Term {
    /// Names the term. Later terms of the election have greater tokens.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Runs `work`, and resigns when it has finished.
    ///
    /// If the term's deadline passes first, `work` is dropped without being polled again.
    pub async fn lead<T>(mut self, work: impl Future<Output = T>) -> Result<T, Lost> {
        let mut work = Box::pin(work);
        // A broken stream proves nothing: the term lasts until its deadline either way.
        let mut connected = true;
        let output = loop {
            tokio::select! {
                biased;
                () = sleep_until(self.deadline) => return Err(Lost { token: self.token }),
                grant = self.campaign.next_grant(), if connected => match grant {
                    Ok((_, deadline)) => self.deadline = self.deadline.max(deadline),
                    Err(_) => connected = false,
                },
                output = &mut work => break output,
            }
        };
        drop(work);
        // If this fails, the term runs out by itself.
        timeout(SESSION_TIMEOUT, self.resign()).await.ok();
        Ok(output)
    }

    async fn resign(mut self) -> Result<(), Status> {
        send(&self.campaign.requests, Message::Resign(Resign { token: self.token }))?;
        while self.campaign.responses.message().await?.is_some() {}
        Ok(())
    }
}

fn send(requests: &mpsc::Sender<CampaignRequest>, message: Message) -> Result<(), Status> {
    requests
        .try_send(CampaignRequest { message: Some(message) })
        .map_err(|_| Status::unavailable("the coordinator takes no more messages"))
}
