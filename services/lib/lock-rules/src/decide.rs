//! What each request does in each state.

use jiff::{SignedDuration, Timestamp};

use crate::{Grant, Holder, Machine, Presence, Record, Recorded, State, State::*, World};

/// How long a claim stands without a `Commit`. No promise depends on it, or on any clock.
pub const CLAIM_LIFETIME: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Debug)]
pub enum Request {
    Acquire(Holder),
    Commit(Holder, u64),
    Release(Holder, u64),
    MarkInitialized(u64),
    Revoke(Holder),
    /// An operator's word that the Machine of this name, with this token, is dead.
    Break(String, u64),
    Get,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Write(Write),
    /// The lock is as the caller asked for.
    Done,
    Refuse(Refusal),
}

#[derive(Debug, PartialEq)]
pub enum Write {
    /// Its token is whatever version the write is given.
    Claim(Grant),
    DropClaim,
    Record(Record),
    /// The Machines must be read again after this one.
    DropRecord,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// Another Machine holds the lock.
    Taken,
    /// The token names no grant that is current.
    StaleToken,
    /// Init data may be out, so the lock cannot be given up.
    Issued,
    Revoked,
    Initialized,
    Unrecorded,
    /// The Machine is not a live control-plane Machine of a live Cluster.
    Ineligible,
}

impl Request {
    pub fn machine(&self) -> Option<&Holder> {
        match self {
            Self::Acquire(it) | Self::Commit(it, _) | Self::Release(it, _) | Self::Revoke(it) => {
                Some(it)
            }
            Self::MarkInitialized(_) | Self::Break(..) | Self::Get => None,
        }
    }

    /// Whether the cluster's other Machines must come from an uncached list, which may scan the
    /// whole namespace. A claim hands nothing out, so a cache that lags can do it no harm.
    pub fn needs_fresh_list(&self) -> bool {
        !matches!(self, Self::Acquire(_) | Self::Release(..) | Self::Get)
    }
}

impl World {
    pub fn decide(&self, request: &Request, now: Timestamp) -> Decision {
        if let Some(record) = self.rehomed() {
            return Decision::Write(Write::Record(record));
        }
        match (request, self.state()) {
            (Request::Get, _) => Decision::Done,
            // A status does not survive a move, and a record does.
            (_, Initialized(None)) => self.record(Recorded::Initialized, &Grant::default(), now),
            (Request::MarkInitialized(token), state) => self.mark(state, *token, now),
            (_, Initialized(_)) => Decision::Refuse(Refusal::Initialized),
            (_, Unrecorded) => Decision::Refuse(Refusal::Unrecorded),
            (Request::Acquire(it) | Request::Commit(it, _), _) if !self.is_eligible(it) => {
                Decision::Refuse(Refusal::Ineligible)
            }
            (Request::Acquire(machine), state) => self.acquire(state, machine, now),
            (Request::Commit(machine, token), state) => match own(state, machine, *token) {
                Ok(Held(grant)) => self.record(Recorded::Issued, grant, now),
                Ok(_) => Decision::Done,
                Err(refusal) => Decision::Refuse(refusal),
            },
            (Request::Release(machine, token), state) => match own(state, machine, *token) {
                Ok(Held(_)) => Decision::Write(Write::DropClaim),
                Ok(_) => Decision::Refuse(Refusal::Issued),
                Err(refusal) => Decision::Refuse(refusal),
            },
            (Request::Revoke(machine), Issued(grant)) if grant.holder == *machine => {
                self.record(Recorded::Revoked, grant, now)
            }
            (Request::Revoke(_), _) => Decision::Done,
            (Request::Break(name, token), state) => self.break_open(state, name, *token, now),
        }
    }

    fn acquire(&self, state: State, machine: &Holder, now: Timestamp) -> Decision {
        let claim = |expires| {
            let holder = machine.clone();
            Decision::Write(Write::Claim(Grant { holder, token: 0, since: now, expires }))
        };
        let is_gone = |grant| self.presence(grant) == Presence::Gone;
        let has_expired = |grant: &Grant| grant.expires.is_some_and(|expiry| expiry <= now);
        match state {
            Held(grant) | Issued(grant) if grant.holder == *machine => Decision::Done,
            Issued(grant) | Revoked(grant) if is_gone(grant) => Decision::Write(Write::DropRecord),
            Revoked(_) => Decision::Refuse(Refusal::Revoked),
            Free => claim(Some(now + CLAIM_LIFETIME)),
            Held(grant) if is_gone(grant) || has_expired(grant) => {
                claim(Some(now + CLAIM_LIFETIME))
            }
            // Cluster API's claim for the same Machine, which gains an identity and no expiry.
            Held(grant) if grant.holder.name == machine.name => claim(None),
            _ => Decision::Refuse(Refusal::Taken),
        }
    }

    fn mark(&self, state: State, token: u64, now: Timestamp) -> Decision {
        match state {
            Initialized(_) if self.claim.is_some() => Decision::Write(Write::DropClaim),
            Initialized(_) => Decision::Done,
            Revoked(_) => Decision::Refuse(Refusal::Revoked),
            Issued(grant) if grant.token == token => match self.presence(grant) {
                Presence::Live => self.record(Recorded::Initialized, grant, now),
                // A cluster that is founded on a Machine in deletion would be lost with it.
                _ => Decision::Refuse(Refusal::Ineligible),
            },
            Unrecorded if token == 0 => match self.live().any(|machine| machine.bootstrapped) {
                true => self.record(Recorded::Initialized, &Grant::default(), now),
                false => Decision::Refuse(Refusal::Ineligible),
            },
            _ => Decision::Refuse(Refusal::StaleToken),
        }
    }

    /// The operator's word is needed only where there is no Machine left to delete.
    fn break_open(&self, state: State, name: &str, token: u64, now: Timestamp) -> Decision {
        let Some(grant) = state.grant() else { return Decision::Done };
        match (state, self.machine_of(grant)) {
            _ if grant.holder.name != name => Decision::Refuse(Refusal::Taken),
            _ if grant.token != token => Decision::Refuse(Refusal::StaleToken),
            (Revoked(_), Some(_)) => Decision::Done,
            (_, Some(Machine { identity, .. })) => {
                let grant = Grant { holder: identity.clone(), ..grant.clone() };
                self.record(Recorded::Revoked, &grant, now)
            }
            // The claim goes first, or it would surface from under the record.
            (_, None) if self.claim.is_some() => Decision::Write(Write::DropClaim),
            (_, None) => Decision::Write(Write::DropRecord),
        }
    }

    /// The record under today's UIDs, once its holder is back from a move or a restore. From then
    /// on, the holder's absence means again that it is gone.
    fn rehomed(&self) -> Option<Record> {
        let record = self.record.as_ref().filter(|it| it.state != Recorded::Initialized)?;
        let holder = self.machine_of(&record.grant).filter(|_| self.was_moved())?.identity.clone();
        Some(Record {
            cluster_uid: self.cluster_uid.clone(),
            grant: Grant { holder, ..record.grant.clone() },
            ..record.clone()
        })
    }

    fn record(&self, state: Recorded, grant: &Grant, since: Timestamp) -> Decision {
        Decision::Write(Write::Record(Record {
            state,
            cluster_name: self.cluster_name.clone(),
            cluster_uid: self.cluster_uid.clone(),
            grant: Grant { since, expires: None, ..grant.clone() },
        }))
    }

    fn live(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.control_plane && !machine.deleting)
    }

    fn is_eligible(&self, machine: &Holder) -> bool {
        !self.cluster_deleting
            && !machine.id.is_empty()
            && self.live().any(|live| live.identity == *machine)
    }
}

/// The state, if it is `Held` by or `Issued` to this Machine under this token.
fn own<'a>(state: State<'a>, machine: &Holder, token: u64) -> Result<State<'a>, Refusal> {
    match state {
        Revoked(_) => Err(Refusal::Revoked),
        Held(grant) | Issued(grant) if grant.holder != *machine => Err(Refusal::Taken),
        Held(grant) | Issued(grant) if grant.token == token => Ok(state),
        _ => Err(Refusal::StaleToken),
    }
}
