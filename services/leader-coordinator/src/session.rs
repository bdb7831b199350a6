//! Connects one candidacy to its client's stream, its Lease and the clock.

use std::{pin::pin, time::Instant};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::coordination::v1::Lease;
use slipway_apiserver::{explain, is_conflict};
use slipway_proto::leader::{CampaignRequest, CampaignResponse, Grant, campaign_request::Message};
use tokio::{sync::mpsc, time::sleep_until};
use tonic::{Status, Streaming};
use tracing::{info, warn};

use crate::{
    candidacy::{Candidacy, Next, Write},
    lease::Election,
};

pub type Responses = mpsc::Sender<Result<CampaignResponse, Status>>;

/// Runs until the candidate has left, or its term has ended and the Lease has been released.
pub async fn run(
    election: Election,
    mut candidacy: Candidacy,
    mut requests: Streaming<CampaignRequest>,
    responses: Responses,
) {
    let (name, identity) = (&election.name, &election.seat.identity);
    let mut leases = pin!(election.watch());
    // Holds one write at most. Heartbeats are answered while it is in flight.
    let mut writes = FuturesUnordered::new();
    let (mut connected, mut sequence, mut transitions) = (true, 0, 0);
    loop {
        let mut alarm = None;
        if writes.is_empty() {
            let now = Instant::now();
            match candidacy.next(now) {
                Next::Write(write) => writes.push(send(&election, write, transitions, now)),
                Next::SleepUntil(time) => alarm = Some(time),
                Next::Finish => return,
            }
        }
        tokio::select! {
            request = requests.message(), if connected => match request.ok().flatten().and_then(|r| r.message) {
                Some(Message::Heartbeat(heartbeat)) => {
                    sequence = heartbeat.sequence;
                    candidacy.heartbeat(Instant::now());
                    acknowledge(&responses, &candidacy, sequence);
                }
                Some(Message::Resign(resign)) => candidacy.resign(resign.token, Instant::now()),
                Some(Message::Join(_)) | None => {
                    connected = false;
                    candidacy.disconnected(Instant::now());
                }
            },
            Some(lease) = leases.next() => {
                transitions = lease.as_ref().and_then(|lease| lease.spec.as_ref()?.lease_transitions).unwrap_or(0);
                candidacy.observe(lease.map(|lease| election.read(&lease)), Instant::now());
            }
            Some((write, sent, result)) = writes.next() => match result {
                Ok(lease) => {
                    candidacy.written(write, sent, election.read(&lease), Instant::now());
                    if !matches!(write, Write::Renew { .. }) {
                        info!(election = name, identity, ?write, "changed the Lease");
                        acknowledge(&responses, &candidacy, sequence);
                    }
                }
                Err(error) => {
                    if !is_conflict(&error) {
                        warn!(election = name, identity, cause = explain(&error), "cannot write the Lease");
                    }
                    candidacy.write_failed(write, Instant::now());
                }
            },
            () = sleep_until(alarm.unwrap_or_else(Instant::now).into()), if alarm.is_some() => {}
        }
    }
}

async fn send(
    election: &Election,
    write: Write,
    transitions: i32,
    sent: Instant,
) -> (Write, Instant, Result<Lease, kube::Error>) {
    (write, sent, election.write(write, transitions).await)
}

fn acknowledge(responses: &Responses, candidacy: &Candidacy, sequence: u64) {
    let grant = candidacy
        .grant()
        .map(|grant| Grant { token: grant.token, valid_for: grant.valid_for.try_into().ok() });
    // A client that does not read its answers loses its term, and holds up nothing here.
    responses.try_send(Ok(CampaignResponse { sequence, grant })).ok();
}
