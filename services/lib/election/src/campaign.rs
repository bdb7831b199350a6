//! A campaign, and the term that it wins.

use std::{convert::Infallible, future::poll_fn, task::Poll, time::Duration};

use slipway_peer::{Dialer, Peer};
use slipway_proto::leader::{
    Election, GetLeaderRequest, ResignRequest, leader_service_client::LeaderServiceClient,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::{
    now,
    session::{News, Session},
};

/// A resignation that takes longer gains nothing over letting the term run out.
const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it withdraws the candidate.
pub struct Campaign {
    election: Election,
    identity: String,
    news: watch::Receiver<News>,
    session: AbortOnDropHandle<Infallible>,
}

/// Leadership. Dropping it without [`Term::lead`] leaves the term to run out.
pub struct Term {
    mandate: Mandate,
    identity: String,
    session: AbortOnDropHandle<Infallible>,
}

/// A view of a term, for the work within it.
#[derive(Clone)]
pub struct Mandate {
    pub(crate) election: Election,
    pub(crate) news: watch::Receiver<News>,
    token: u64,
}

/// The term's deadline passed, and its work was cancelled.
#[derive(Debug, thiserror::Error)]
#[error("term {token} was not extended in time: {cause}")]
pub struct Lost {
    pub token: u64,
    pub cause: String,
}

impl Campaign {
    /// Enters the election that is held on the given Lease. `candidate` is only for people to read.
    pub fn enter(coordinators: &Dialer, namespace: &str, name: &str, candidate: &str) -> Self {
        Self::start(
            coordinators,
            Election { namespace: namespace.into(), name: name.into(), member: String::new() },
            candidate,
        )
    }

    /// Joins a group, in which every member gets a term at once. See [`Mandate::hold_shards`].
    pub fn join_group(
        coordinators: &Dialer,
        namespace: &str,
        group: &str,
        candidate: &str,
    ) -> Self {
        let member = format!("{:016x}", rand::random::<u64>());
        Self::start(
            coordinators,
            Election { namespace: namespace.into(), name: group.into(), member },
            candidate,
        )
    }

    fn start(coordinators: &Dialer, election: Election, candidate: &str) -> Self {
        let identity = format!("{candidate}_{:016x}", rand::random::<u64>());
        let (publisher, news) = watch::channel(News::default());
        let session = Session {
            dialer: coordinators.clone(),
            election: election.clone(),
            identity: identity.clone(),
            news: publisher,
        };
        Self {
            election,
            identity,
            news,
            session: AbortOnDropHandle::new(tokio::spawn(session.run())),
        }
    }

    /// Waits to be elected, and fails only if a coordinator refuses the candidate.
    ///
    /// Meanwhile, `report` is told why no coordinator can be reached, and `None` when one can.
    pub async fn win(mut self, mut report: impl FnMut(Option<&str>)) -> Result<Term, String> {
        let mut reported = None;
        loop {
            self.news.changed().await.map_err(|_| "the campaign's task has ended")?;
            let News { token, trouble, refused, .. } = self.news.borrow().clone();
            if let Some(token) = token {
                let mandate = Mandate { election: self.election, news: self.news, token };
                return Ok(Term { mandate, identity: self.identity, session: self.session });
            }
            match trouble {
                Some(refusal) if refused => return Err(refusal),
                _ if reported.as_ref() == Some(&trouble) => {}
                _ => report(reported.insert(trouble).as_deref()),
            }
        }
    }
}

impl Term {
    pub fn mandate(&self) -> Mandate {
        self.mandate.clone()
    }

    /// Runs `work`, and resigns only when it has finished, however long that takes.
    ///
    /// If the term's deadline passes first, `work` is dropped without being polled again.
    pub async fn lead<T>(self, work: impl Future<Output = T>) -> Result<T, Lost> {
        let Self { mandate, identity, session } = self;
        let output = mandate.within(work).await?;
        drop(session);
        let request = ResignRequest {
            election: Some(mandate.election.clone()),
            identity,
            token: mandate.token,
        };
        // If this fails, the term runs out by itself.
        timeout(RESIGN_TIMEOUT, mandate.coordinator().resign(request)).await.ok();
        Ok(output)
    }
}

impl Mandate {
    /// Names the term. Later terms of the election have greater tokens.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// When the term ends unless it is extended, on the clock of [`now`].
    pub fn deadline(&self) -> Duration {
        self.news.borrow().deadline
    }

    /// A task that the work spawns should check this each time it is polled: after a pause of the
    /// whole process, it could otherwise run before its cancellation does.
    pub fn is_current(&self) -> bool {
        now() < self.deadline()
    }

    /// Asks whether the Lease still names this term, instead of trusting our own clock for that.
    pub async fn confirm(&self) -> Result<bool, Status> {
        let request = GetLeaderRequest { election: Some(self.election.clone()) };
        let leader = self.coordinator().get_leader(request).await?.into_inner().leader;
        Ok(leader.is_some_and(|leader| leader.token == self.token))
    }

    pub(crate) fn coordinator(&self) -> LeaderServiceClient<Peer> {
        LeaderServiceClient::new(
            self.news.borrow().coordinator.clone().expect("a coordinator has granted the term"),
        )
    }

    async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, Lost> {
        let mut work = Box::pin(work);
        let guarded = poll_fn(|cx| {
            if self.is_current() { work.as_mut().poll(cx).map(Some) } else { Poll::Ready(None) }
        });
        let expiry = async {
            while let Some(left) = self.deadline().checked_sub(now()) {
                sleep(left).await;
            }
        };
        let output = tokio::select! {
            output = guarded => output,
            () = expiry => None,
        };
        let cause =
            || self.news.borrow().trouble.clone().unwrap_or_else(|| "it was not renewed".into());
        output.ok_or_else(|| Lost { token: self.token, cause: cause() })
    }
}
