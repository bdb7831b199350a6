//! Keeps a campaign connected to some coordinator, and publishes what that grants.

use std::{convert::Infallible, time::Duration};

use slipway_election_rules::{Grant, tenure::Tenure};
use slipway_peer::{Dialer, Peer};
use slipway_proto::leader::{
    CampaignRequest, Election, Heartbeat, Join, Offer, campaign_request::Message,
    leader_service_client::LeaderServiceClient,
};
use tokio::{
    sync::{mpsc, watch},
    time::{MissedTickBehavior, interval, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use crate::now;

/// How long after a leader's last heartbeat its successor can take over.
const SESSION_TIMEOUT: Duration = Duration::from_secs(3);
const HEARTBEAT_EVERY: Duration = Duration::from_millis(500);
/// With less than this left of its term, a leader tries another coordinator.
const MOVE_WITH: Duration = Duration::from_millis(1500);
/// What it gives each one then. A candidate that is not in a hurry gives it a whole session.
const HURRIED_PATIENCE: Duration = Duration::from_millis(700);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
pub struct News {
    pub token: Option<u64>,
    pub deadline: Duration,
    pub offer: Option<Offer>,
    /// The coordinator that answered last.
    pub coordinator: Option<Peer>,
    /// Why the latest attempt failed, unless a coordinator has answered since.
    pub trouble: Option<String>,
    /// That was a refusal, and another attempt would get the same.
    pub refused: bool,
}

pub struct Session {
    pub dialer: Dialer,
    pub election: Election,
    pub identity: String,
    pub news: watch::Sender<News>,
}

impl Session {
    pub async fn run(self) -> Infallible {
        let (mut tenure, mut pause) = (Tenure::default(), SHORTEST_PAUSE);
        let first = rand::random::<u32>() as usize;
        loop {
            let connection = tenure.reconnect();
            let Err(status) = self
                .attend(self.dialer.replica(first + connection as usize), connection, &mut tenure)
                .await;
            let was_served = self.news.borrow().trouble.is_none();
            self.news.send_modify(|news| {
                news.trouble = Some(slipway_peer::cause(&status));
                news.refused = slipway_peer::is_refusal(&status);
            });
            pause = if was_served { SHORTEST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            sleep(pause).await;
        }
    }

    /// Uses one connection until it fails, or is too slow to keep the term.
    async fn attend(
        &self,
        coordinator: Peer,
        connection: u64,
        tenure: &mut Tenure,
    ) -> Result<Infallible, Status> {
        let too_slow = || Status::deadline_exceeded("the coordinator did not answer in time");
        let ended = || Status::aborted("the coordinator ended the session");
        let (requests, outgoing) = mpsc::channel(8);
        let send = |message| {
            requests.try_send(CampaignRequest { message: Some(message) }).map_err(|_| too_slow())
        };
        send(Message::Join(Join {
            election: Some(self.election.clone()),
            identity: self.identity.clone(),
            connection,
            session_timeout: SESSION_TIMEOUT.try_into().ok(),
            resume: tenure.token().is_some(),
        }))?;
        let (opened, mut answered) = (now(), now());
        let time_left = |tenure: &Tenure, answered: Duration| {
            let until = match tenure.token() {
                Some(_) => {
                    tenure.deadline().saturating_sub(MOVE_WITH).max(opened + HURRIED_PATIENCE)
                }
                None => answered + SESSION_TIMEOUT,
            };
            until.saturating_sub(now())
        };

        let mut client = LeaderServiceClient::new(coordinator.clone());
        let opening =
            timeout(time_left(tenure, answered), client.campaign(ReceiverStream::new(outgoing)));
        let mut responses = opening.await.map_err(|_| too_slow())??.into_inner();
        let mut ticks = interval(HEARTBEAT_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let response = tokio::select! {
                biased;
                _ = ticks.tick() => {
                    send(Message::Heartbeat(Heartbeat { sequence: tenure.heartbeat(now()) }))?;
                    continue;
                }
                response = responses.message() => response.map_err(forgive)?.ok_or_else(ended)?,
                () = sleep(time_left(tenure, answered)) => return Err(too_slow()),
            };
            answered = now();
            let grant = response.grant.and_then(|grant| {
                Some(Grant { token: grant.token, valid_for: grant.valid_for?.try_into().ok()? })
            });
            tenure.acknowledged(response.sequence, grant, answered);
            self.news.send_replace(News {
                token: tenure.token(),
                deadline: tenure.deadline(),
                offer: response.offer,
                coordinator: Some(coordinator.clone()),
                trouble: None,
                refused: false,
            });
        }
    }
}

/// A stream ends with the token that it was opened with, and the next will have a newer one.
fn forgive(status: Status) -> Status {
    if status.code() == Code::Unauthenticated { Status::aborted(status.message()) } else { status }
}
