//! What one object's steps have learned about the cloud.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::Method;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    api::{Change, Kind, Place, Query, Resource, Service},
    reason::Reason,
    secret::Fingerprint,
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// A Secret that is not in use cannot be watched, and is cheap to ask for.
const LAST_RETRY_FOR_SECRET: Duration = Duration::from_secs(3);
/// How long a change that was accepted is given to show, before it is sent again.
const EFFECT_WITHIN: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Answer {
    pub resources: Arc<Vec<Resource>>,
    pub at: Instant,
}

#[derive(Clone, Default)]
pub struct Memory {
    /// With which credentials all this was learned, and whether the object was being deleted.
    pub purpose: (Option<Fingerprint>, bool),
    pub place: Option<Place>,
    pub answers: HashMap<Arc<Query>, Answer>,
    /// When the oldest answer came, when the newest did, and when the cloud was last changed.
    pub first_look: Option<Instant>,
    pub last_look: Option<Instant>,
    pub last_change: Option<Instant>,
    /// How long the newest answer took.
    pub latency: Duration,
    accepted: Vec<(Change, Instant)>,
    /// Why the last step failed, and when the next may be taken.
    pub trouble: Option<(Reason, Instant)>,
    failures: u32,
    /// When a create last ended without a known outcome.
    pub doubt: Option<Instant>,
    /// The launch of a server that Nova is known to have refused.
    pub refused: Option<Timestamp>,
    /// Upstream's OpenStackServer objects, by name.
    pub predecessors: HashMap<String, Option<Arc<Value>>>,
    /// The API server itself has said that the cluster has no machines.
    pub is_alone: bool,
}

impl Memory {
    /// What of it still counts.
    pub fn current(
        &self,
        purpose: (Option<Fingerprint>, bool),
        lifetime: Duration,
        now: Instant,
    ) -> Self {
        if purpose != self.purpose {
            return Self { purpose, doubt: self.doubt, refused: self.refused, ..Self::default() };
        }
        let mut current = self.clone();
        current.accepted.retain(|(_, at)| now < *at + EFFECT_WITHIN);
        if self.first_look.is_some_and(|at| now >= at + lifetime) {
            current.forget_all();
        }
        current
    }

    pub fn has_accepted(&self, change: &Change) -> bool {
        self.accepted.iter().any(|(accepted, _)| accepted == change)
    }

    pub fn learn(&mut self, query: Arc<Query>, resources: Vec<Resource>) {
        let at = Instant::now();
        self.answers.insert(query, Answer { resources: resources.into(), at });
        self.first_look.get_or_insert(at);
        self.last_change.get_or_insert(at);
        self.last_look = Some(at);
    }

    /// Takes in a change that the cloud has accepted, and forgets what that has outdated.
    pub fn apply(&mut self, change: Change, result: Option<Resource>) {
        let (kind, now) = (change.about.kind, Instant::now());
        (self.last_change, self.last_look, self.failures) = (Some(now), Some(now), 0);
        if kind.service() == Service::Octavia && kind != Kind::LoadBalancer {
            self.forget(Kind::LoadBalancer);
        }
        match (result, self.answers.get_mut(&change.about)) {
            (Some(created), Some(answer)) if change.target.id.is_none() => {
                Arc::make_mut(&mut answer.resources).push(created);
                answer.at = now;
            }
            _ => self.forget(kind),
        }
        let is_removal = change.target.id.is_some() && change.method != Method::PUT;
        if is_removal {
            self.accepted.retain(|(earlier, _)| earlier.target.id.is_some());
        }
        match kind {
            // These take other things with them.
            Kind::Server | Kind::LoadBalancer if is_removal => self.forget_all(),
            Kind::Port if is_removal => {
                // A server may have been created on the port just before it went.
                self.forget(Kind::Server);
                self.forget(Kind::FloatingIp);
            }
            _ => {}
        }
        self.accepted.push((change, now));
    }

    /// After a failure nothing is known: a write may have landed, or have been planned wrongly.
    pub fn fail(&mut self, reason: Reason) {
        let now = Instant::now();
        if self.trouble.as_ref().is_some_and(|(_, until)| now > *until + 2 * LAST_RETRY) {
            self.failures = 0;
        }
        let longest = if self.purpose.0.is_some() { LAST_RETRY } else { LAST_RETRY_FOR_SECRET };
        let pause = FIRST_RETRY.saturating_mul(1 << self.failures.min(16)).min(longest);
        (self.trouble, self.failures) = (Some((reason, now + pause)), self.failures + 1);
        self.forget_all();
    }

    fn forget(&mut self, kind: Kind) {
        self.answers.retain(|query, _| query.kind != kind);
    }

    fn forget_all(&mut self) {
        (self.answers, self.first_look) = Default::default();
    }
}
