//! The lock's rules. They do no I/O: a request is answered, or names one compare-and-swap to make
//! before it is decided again.
//!
//! ```text
//! Free --Acquire--> Held --Commit--> Issued --MarkInitialized--> Initialized
//!  ^                 |                 |
//!  +-----Release-----+                 |
//!  +------------holder is gone---------+
//! ```

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One particular Machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub name: String,
    /// Empty in a claim of Cluster API's own bootstrap controller, which knows only the name.
    pub uid: String,
    /// Stands in for the UID after a move or a restore.
    pub id: String,
}

/// The lock as one Machine holds it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub holder: Holder,
    /// The resourceVersion of the claim.
    pub token: u64,
    pub since: Timestamp,
}

/// What is written on the Cluster, from `Commit` on. It outranks the claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub state: Recorded,
    pub cluster_name: String,
    pub cluster_uid: String,
    #[serde(flatten)]
    pub grant: Grant,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Recorded {
    Issued,
    Initialized,
}

/// A Machine, as far as the lock cares.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub identity: Holder,
    /// It is a control-plane Machine of this cluster.
    pub control_plane: bool,
    pub deleting: bool,
    /// It has bootstrap data, and so may be running.
    pub bootstrapped: bool,
}

/// What uncached reads have shown, taken in the order of these fields.
#[derive(Clone, Debug, Default)]
pub struct World {
    pub cluster_name: String,
    pub cluster_uid: String,
    pub cluster_deleting: bool,
    pub record: Option<Record>,
    /// The ConfigMap, unless it is left over from an earlier Cluster of this name.
    pub claim: Option<Grant>,
    /// The cluster's control-plane Machines, and any Machine that has the holder's name.
    pub machines: Vec<Machine>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State<'a> {
    Free,
    Held(&'a Grant),
    Issued(&'a Grant),
    Initialized(&'a Grant),
    /// A Machine was given data by someone else.
    Unrecorded,
}

#[derive(Debug)]
pub enum Request {
    Acquire(Holder),
    Commit(Holder, u64),
    Release(Holder, u64),
    MarkInitialized(u64),
    Get,
}

#[derive(Debug, PartialEq)]
pub enum Write {
    Claim(Holder),
    DropClaim,
    Record(Record),
    DropRecord,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Write(Write),
    /// The lock is as the caller asked for.
    Yes,
    No,
    /// The caller is not a live control-plane Machine of a live Cluster.
    Ineligible,
}

impl World {
    pub fn state(&self) -> State<'_> {
        let running = |machine: &Machine| machine.control_plane && machine.bootstrapped;
        match (&self.record, &self.claim) {
            (Some(Record { state: Recorded::Issued, grant, .. }), _) => State::Issued(grant),
            (Some(Record { state: Recorded::Initialized, grant, .. }), _) => {
                State::Initialized(grant)
            }
            (None, _) if self.machines.iter().any(running) => State::Unrecorded,
            (None, Some(grant)) => State::Held(grant),
            (None, None) => State::Free,
        }
    }

    pub fn decide(&self, request: &Request, now: Timestamp) -> Decision {
        use {
            Decision::{Ineligible, No, Yes},
            Request::*,
            State::*,
        };

        let is = |grant: &Grant, machine, token| self.holds(grant, machine) && grant.token == token;
        match (request, self.state()) {
            (Get, _) => Yes,

            (Acquire(_) | Commit(..), Initialized(_)) => No,
            (Acquire(machine) | Commit(machine, _), _) if !self.is_eligible(machine) => Ineligible,

            (Acquire(machine), Held(grant) | Issued(grant)) if self.holds(grant, machine) => Yes,
            (Acquire(machine), Free) => Decision::Write(Write::Claim(machine.clone())),
            (Acquire(machine), Held(grant)) if self.may_replace(grant, machine) => {
                Decision::Write(Write::Claim(machine.clone()))
            }
            (Acquire(_), Issued(grant)) if self.is_gone(grant) => {
                Decision::Write(Write::DropRecord)
            }

            (Commit(machine, token), Issued(grant)) if is(grant, machine, *token) => Yes,
            (Commit(machine, token), Held(grant)) if is(grant, machine, *token) => {
                self.record(Recorded::Issued, grant, now)
            }

            (Release(machine, token), Held(grant)) if is(grant, machine, *token) => {
                Decision::Write(Write::DropClaim)
            }

            (MarkInitialized(_), Initialized(_)) if self.claim.is_some() => {
                Decision::Write(Write::DropClaim)
            }
            (MarkInitialized(_), Initialized(_)) => Yes,
            // A cluster that is founded on a Machine in deletion would be lost with it.
            (MarkInitialized(token), Issued(grant))
                if grant.token == *token && self.live().any(|m| self.holds(grant, &m.identity)) =>
            {
                self.record(Recorded::Initialized, grant, now)
            }
            (MarkInitialized(0), Unrecorded) if self.live().any(|machine| machine.bootstrapped) => {
                self.record(Recorded::Initialized, &Grant::default(), now)
            }

            _ => No,
        }
    }

    fn record(&self, state: Recorded, grant: &Grant, since: Timestamp) -> Decision {
        Decision::Write(Write::Record(Record {
            state,
            cluster_name: self.cluster_name.clone(),
            cluster_uid: self.cluster_uid.clone(),
            grant: Grant { since, ..grant.clone() },
        }))
    }

    fn live(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|machine| machine.control_plane && !machine.deleting)
    }

    fn is_eligible(&self, machine: &Holder) -> bool {
        !self.cluster_deleting
            && !machine.id.is_empty()
            && self.live().any(|m| m.identity == *machine)
    }

    /// The record was written under another UID, so the Machines' UIDs have changed too.
    fn was_moved(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.cluster_uid != self.cluster_uid)
    }

    fn holds(&self, Grant { holder, .. }: &Grant, machine: &Holder) -> bool {
        holder.name == machine.name
            && holder.id == machine.id
            && (holder.uid == machine.uid || self.was_moved())
    }

    /// After a move or a restore, the holder may only be late to arrive.
    fn is_gone(&self, Grant { holder, .. }: &Grant) -> bool {
        let is_it = |Machine { identity, .. }: &Machine| {
            identity.name == holder.name && (holder.uid.is_empty() || identity.uid == holder.uid)
        };
        !self.was_moved() && !self.machines.iter().any(is_it)
    }

    /// A claim that Cluster API made for the same Machine is taken over, to add its identity.
    fn may_replace(&self, claim: &Grant, machine: &Holder) -> bool {
        self.is_gone(claim) || claim.holder.name == machine.name
    }
}
