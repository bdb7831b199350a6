//! Connects one candidacy to its client's stream, its Lease and the clock.

use std::{future::pending, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::coordination::v1::Lease;
use slipway_apiserver::{explain, is_conflict};
use slipway_controller::Pass;
use slipway_daemon::Stream;
use slipway_election::now;
use slipway_election_rules::candidacy::{Candidacy, Next, Write};
use slipway_proto::leader::{CampaignRequest, CampaignResponse, Grant, campaign_request::Message};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tonic::Status;
use tracing::{info, warn};

use crate::{
    election::Election,
    group::Group,
    lease::{self, Seat},
};

pub struct Session {
    pub election: Election,
    /// The group and the member's name, if the Lease is a member's.
    pub membership: Option<(Group, String)>,
    pub seat: Seat,
    pub write_timeout: Duration,
}

type Responses = mpsc::Sender<Result<CampaignResponse, Status>>;

/// How a write went. After a failure, the Lease is read again in case the watch is stuck.
enum Outcome {
    Landed(Lease),
    /// It would fail again, however often it was tried.
    Refused(String),
    Failed {
        reread: Option<Option<Lease>>,
    },
}

impl Session {
    /// Runs until the candidate has left, or its term has ended and the Lease has been released.
    pub async fn run(
        self,
        candidacy: Candidacy,
        requests: Stream<CampaignRequest>,
        responses: Responses,
    ) {
        let tending = async {
            match &self.membership {
                Some((group, _)) => group.tend().await,
                None => pending().await,
            }
        };
        tokio::select! {
            () = self.serve(candidacy, requests, responses) => {}
            never = tending => match never {},
        }
    }

    async fn serve(
        &self,
        mut candidacy: Candidacy,
        mut requests: Stream<CampaignRequest>,
        responses: Responses,
    ) {
        let view = |lease: &Lease| lease::view(lease, &self.seat);
        // Holds one write at most. Heartbeats are answered while it is in flight.
        let mut writes = FuturesUnordered::new();
        let (mut responses, mut connected) = (Some(responses), true);
        let (mut answer, mut answered) = (CampaignResponse::default(), CampaignResponse::default());
        let mut pass = self.look(&mut candidacy, &mut answer);
        loop {
            let mut alarm = None;
            if writes.is_empty() {
                let sent = now();
                match candidacy.next(sent) {
                    Next::Write(write) => {
                        writes.push(async move { (write, sent, self.write(write).await) })
                    }
                    Next::SleepUntil(time) => alarm = Some(time),
                    Next::Finish => return,
                }
            }
            responses.take_if(|_| !candidacy.is_open());
            answer.grant = candidacy.grant().map(|grant| Grant {
                token: grant.token,
                valid_for: grant.valid_for.try_into().ok(),
            });
            if let Some(responses) = responses.as_ref().filter(|_| answer != answered) {
                // A client that does not read its answers loses its term, and holds up nothing
                // here.
                responses.try_send(Ok(answer.clone())).ok();
                answered = answer.clone();
            }

            tokio::select! {
                message = next_message(&mut requests), if connected => match message {
                    Some(Message::Heartbeat(heartbeat)) => {
                        answer.sequence = heartbeat.sequence;
                        candidacy.heartbeat(now());
                    }
                    Some(Message::Join(_)) | None => {
                        connected = false;
                        candidacy.disconnected();
                    }
                },
                () = pass.outdated() => pass = self.look(&mut candidacy, &mut answer),
                Some((write, sent, outcome)) = writes.next() => match outcome {
                    Outcome::Landed(lease) => candidacy.written(write, sent, view(&lease), now()),
                    Outcome::Refused(cause) => {
                        candidacy.write_failed(now());
                        candidacy.disconnected();
                        if let Some(responses) = responses.take() {
                            responses.try_send(Err(Status::failed_precondition(cause))).ok();
                        }
                    }
                    Outcome::Failed { reread } => {
                        candidacy.write_failed(now());
                        if let Some(lease) = reread {
                            candidacy.observe(lease.as_ref().map(view), now());
                        }
                    }
                },
                () = sleep(alarm.unwrap_or_default().saturating_sub(now())), if alarm.is_some() => {}
            }
        }
    }

    fn look(&self, candidacy: &mut Candidacy, answer: &mut CampaignResponse) -> Pass {
        let mut pass = Pass::default();
        let lease = self.election.cached(&mut pass).map(|lease| lease::view(&lease, &self.seat));
        // A Lease that was created just now may not have reached the cache. If it has really been
        // deleted, the next renewal finds out.
        if lease.is_some() || candidacy.grant().is_none() {
            candidacy.observe(lease, now());
        }
        answer.offer =
            self.membership.as_ref().map(|(group, member)| group.offer(&mut pass, member));
        pass
    }

    async fn write(&self, write: Write) -> Outcome {
        let (election, identity) = (self.election.key.to_string(), &self.seat.identity);
        match timeout(self.write_timeout, self.election.write(write, &self.seat)).await {
            Ok(Ok(lease)) => {
                if !matches!(write, Write::Renew { .. }) {
                    info!(election, identity, ?write, "changed the Lease");
                }
                return Outcome::Landed(lease);
            }
            Ok(Err(error)) if is_conflict(&error) => {}
            Ok(Err(error)) if is_refusal(write, &error) => {
                return Outcome::Refused(format!(
                    "cannot write the Lease {election}: {}",
                    explain(&error)
                ));
            }
            Ok(Err(error)) => {
                warn!(election, identity, cause = explain(&error), "cannot write the Lease")
            }
            Err(_) => warn!(election, identity, cause = "timed out", "cannot write the Lease"),
        }
        Outcome::Failed {
            reread: timeout(self.write_timeout, self.election.read())
                .await
                .ok()
                .and_then(Result::ok),
        }
    }
}

/// None once the stream has ended or broken.
async fn next_message(requests: &mut Stream<CampaignRequest>) -> Option<Message> {
    requests.next().await?.ok()?.message
}

/// Only for a term's beginning. A running term goes on for as long as it can.
fn is_refusal(write: Write, error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    match write {
        Write::Placeholder | Write::Take { version: None } => {
            [403, 404, 422].contains(&status.code)
        }
        Write::Take { .. } => [403, 422].contains(&status.code),
        Write::Renew { .. } | Write::Release { .. } => false,
    }
}
