//! How a plan reads and changes the cloud. Whatever needs a call ends the plan with that step.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};
use slipway_controller::{act, wait};
use tokio::time::Instant;

use crate::{
    api::{Change, Kind, Place, Query, Resource},
    mark::Mark,
    memory::Memory,
    reason::{Plan, Reason},
    secret::Access,
    step::Step,
};

/// Waiting for the cloud costs at most this share of the wait's own length.
const POLL_SHARE: u32 = 6;
const SHORTEST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(15);
/// An answer that is older is not acted on where others may have changed the resource.
const RECENT: Duration = Duration::from_secs(2);
/// How long something that has failed stays for people to look at, before it is made again.
const FAILURE_STAYS: Duration = Duration::from_secs(30);
/// How long a create without a known outcome is given to show.
pub const DOUBT_LASTS: Duration = Duration::from_secs(5);

pub struct View {
    pub memory: Memory,
    pub access: Access,
    lifetime: Duration,
    now: Instant,
    pub time: Timestamp,
    /// For a new mark.
    pub entropy: u64,
}

impl View {
    /// All answers are asked for again once the oldest has reached `lifetime`.
    pub fn new(memory: &Memory, access: Access, is_deleting: bool, lifetime: Duration) -> Self {
        let now = Instant::now();
        let memory = memory.current((access.fingerprint(), is_deleting), lifetime, now);
        Self { memory, access, lifetime, now, time: Timestamp::now(), entropy: rand::random() }
    }

    /// When a plan might end otherwise, although no object has changed.
    pub fn timer(&self) -> Option<Duration> {
        let Memory { trouble, first_look, last_look, doubt, .. } = &self.memory;
        let times = [
            doubt.map(|at| at + DOUBT_LASTS),
            trouble.as_ref().map(|(_, until)| *until),
            first_look.map(|at| at + self.lifetime),
            last_look.map(|at| self.next_poll(at)),
        ];
        times
            .into_iter()
            .flatten()
            .filter(|time| *time > self.now)
            .min()
            .map(|time| time - self.now)
    }

    pub fn take<T>(&self, step: Step) -> Plan<T> {
        match &self.memory.trouble {
            Some((reason, until)) if self.now < *until => wait(reason.clone()),
            _ => act(step),
        }
    }

    /// Takes a step that needs the credentials.
    pub fn call<T>(&self, step: Step) -> Plan<T> {
        match &self.access {
            Access::Granted { .. } => self.take(step),
            Access::Unheld(secret) => self.take(Step::HoldSecret(secret.clone())),
            Access::Denied(reason) => wait(reason.clone()),
        }
    }

    pub fn place(&self) -> Plan<&Place> {
        self.memory.place.as_ref().map_or_else(|| self.call(Step::LogIn), Ok)
    }

    pub fn expect(&self, recorded: &Place) -> Plan {
        let found = self.place()?;
        let regions = recorded.region.as_ref().zip(found.region.as_ref());
        if recorded.project == found.project && regions.is_none_or(|(a, b)| a == b) {
            return Ok(());
        }
        let [recorded, found] = [recorded, found].map(|Place { project, region }| {
            format!("project {project} in {}", region.as_deref().unwrap_or("any region"))
        });
        wait(Reason::WrongProject { recorded, found })
    }

    /// Asks at once for all of these that are not known.
    pub fn prefetch(&self, queries: impl IntoIterator<Item = Query>) -> Plan {
        let unknown = queries.into_iter().filter(|query| !self.memory.answers.contains_key(query));
        let unknown: Vec<_> = unknown.map(Arc::new).collect();
        if unknown.is_empty() { Ok(()) } else { self.call(Step::Look(unknown)) }
    }

    pub fn list(&self, query: &Query) -> Plan<&[Resource]> {
        self.memory.answers.get(query).map_or_else(|| self.look(query), |it| Ok(&it.resources[..]))
    }

    pub fn get(&self, kind: Kind, id: &str) -> Plan<Option<&Resource>> {
        Ok(self.list(&Query::one(kind, id))?.first())
    }

    /// A filter is not relied on to have been applied.
    pub fn marked(&self, query: &Query, mark: &Mark) -> Plan<Vec<&Resource>> {
        Ok(self.list(query)?.iter().filter(|it| mark.covers(it)).collect())
    }

    /// Waits, and looks again ever less often.
    pub fn poll<T>(&self, query: &Query, reason: Reason) -> Plan<T> {
        match self.memory.answers.get(query) {
            Some(answer) if self.now < self.next_poll(answer.at) => wait(reason),
            _ => self.look(query),
        }
    }

    /// Waits for a resource to leave its state.
    pub fn await_change<T>(&self, resource: &Resource) -> Plan<T> {
        let state = format!("{resource} is {}", resource.status());
        self.poll(&resource.origin, Reason::WaitingForCloud(state))
    }

    pub fn recheck(&self, resource: &Resource) -> Plan {
        match self.memory.answers.get(&resource.origin) {
            Some(answer) if self.now < answer.at + RECENT => Ok(()),
            _ => self.look(&resource.origin),
        }
    }

    pub fn change<T>(&self, change: Change) -> Plan<T> {
        if self.memory.has_accepted(&change) {
            let reason = Reason::WaitingForCloud(format!("it has been asked to {change}"));
            return self.poll(&change.about, reason);
        }
        let change = Box::new(change);
        self.call(match (&change.target.id, &change.method) {
            (None, _) => Step::Create(change),
            (_, &Method::DELETE) => Step::Delete(change),
            _ => Step::Update(change),
        })
    }

    pub fn delete<T>(&self, resource: &Resource) -> Plan<T> {
        self.change(Change::delete(resource))
    }

    /// Reports a resource that never came to work, and then deletes it to have it made again.
    pub fn discard<T>(&self, failed: &Resource, deletion: Change) -> Plan<T> {
        let is_due = self.memory.last_change.is_some_and(|at| self.now >= at + FAILURE_STAYS);
        if is_due || self.memory.has_accepted(&deletion) {
            self.recheck(failed)?;
            return self.change(deletion);
        }
        self.poll(
            &failed.origin,
            Reason::ResourceFailed(format!("{failed} is {}", failed.status())),
        )
    }

    /// The one of `candidates` to use. If there is none it is created, and any unused twin that a
    /// late create has made is deleted.
    pub fn ensure<'a>(
        &self,
        query: &Query,
        candidates: impl IntoIterator<Item = &'a Resource>,
        fields: impl FnOnce() -> Value,
    ) -> Plan<&'a Resource> {
        let mut candidates = Vec::from_iter(candidates);
        candidates.sort_by_key(|it| (it.is_in_use(), it["revision_number"].as_u64(), it.id()));
        let Some(best) = candidates.pop() else {
            return self.change(Change::create(query, fields()));
        };
        match candidates.into_iter().find(|twin| !twin.is_in_use()) {
            Some(twin) => self.delete(twin),
            None => Ok(best),
        }
    }

    /// Neutron takes no tags in a create. Those that others have added stay.
    pub fn tag<'a>(
        &self,
        resource: &'a Resource,
        wanted: impl IntoIterator<Item = &'a String>,
    ) -> Plan {
        let mut tags = BTreeSet::from_iter(resource.tags());
        let present = tags.len();
        tags.extend(wanted.into_iter().map(String::as_str));
        if tags.len() == present {
            return Ok(());
        }
        self.change(Change::action(resource, Method::PUT, "tags", json!({"tags": tags})))
    }

    /// Comes before a deletion looks for what there is.
    pub fn outlast_doubt(&self) -> Plan {
        match self.memory.doubt {
            Some(at) if self.now < at + DOUBT_LASTS => wait(Reason::OutcomeUnknown("a create")),
            _ => Ok(()),
        }
    }

    /// Upstream's OpenStackServer of this name.
    pub fn predecessor(&self, name: &str) -> Plan<Option<&Value>> {
        match self.memory.predecessors.get(name) {
            Some(found) => Ok(found.as_deref()),
            None => self.take(Step::FindServerObject(name.into())),
        }
    }

    fn look<T>(&self, query: &Query) -> Plan<T> {
        self.call(Step::Look(vec![query.clone().into()]))
    }

    fn next_poll(&self, looked: Instant) -> Instant {
        let waited = looked - self.memory.last_change.unwrap_or(looked);
        // A cloud that is slow to answer is not helped by being asked more.
        let pause = (waited / POLL_SHARE).max(2 * self.memory.latency);
        looked + pause.clamp(SHORTEST_POLL, LONGEST_POLL)
    }
}

#[cfg(test)]
mod tests {
    use slipway_controller::Next;

    use super::*;

    fn view(memory: &Memory) -> View {
        View::new(memory, Access::Denied(Reason::Paused), false, Duration::from_secs(60))
    }

    #[test]
    fn a_create_whose_result_is_not_recognized_is_not_repeated_at_once() {
        let (query, mut memory) = (Query::all(Kind::Port), Memory::default());
        let create = || Change::create(&query, json!({"name": "a"}));
        let is_held_back = |memory: &Memory| {
            let view = View { now: memory.last_look.unwrap(), ..view(memory) };
            matches!(view.change::<()>(create()), Err(Next::Wait(Reason::WaitingForCloud(_))))
        };
        memory.learn(query.clone().into(), Vec::new());
        assert!(!is_held_back(&memory));
        let port = Resource::new(query.clone().into(), json!({"id": "1"}));
        memory.apply(create(), Some(port.clone()));
        assert!(is_held_back(&memory));
        memory.apply(Change::delete(&port), None);
        assert!(!memory.has_accepted(&create()));
    }
}
