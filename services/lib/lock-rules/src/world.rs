//! What is stored about a lock, and the state that it amounts to.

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
    /// Only a claim expires, and not one that Cluster API made: it never says when data is out.
    #[serde(skip)]
    pub expires: Option<Timestamp>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Recorded {
    Issued,
    Revoked,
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

/// What has been read: first the Cluster and the claim, and after them the Machines.
#[derive(Clone, Debug, Default)]
pub struct World {
    pub cluster_name: String,
    pub cluster_uid: String,
    pub cluster_deleting: bool,
    /// The Cluster's status says so. Its being silent means nothing.
    pub reported_initialized: bool,
    pub record: Option<Record>,
    /// The ConfigMap, unless it is left over from an earlier Cluster of this name.
    pub claim: Option<Grant>,
    /// Those that have the caller's and the holder's name, by uncached reads. Without a record,
    /// also the cluster's other control-plane Machines: see [`crate::Request::needs_fresh_list`].
    pub machines: Vec<Machine>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State<'a> {
    Free,
    Held(&'a Grant),
    Issued(&'a Grant),
    Revoked(&'a Grant),
    /// Without a grant if that has not been recorded yet.
    Initialized(Option<&'a Grant>),
    /// A Machine was given data by someone else.
    Unrecorded,
}

/// What has become of a holder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Live,
    Deleting,
    Gone,
    /// After a move or a restore, it may only be late to arrive.
    Awaited,
}

impl World {
    pub fn state(&self) -> State<'_> {
        let running = |machine: &Machine| machine.control_plane && machine.bootstrapped;
        match (&self.record, &self.claim) {
            (Some(Record { state, grant, .. }), _) => match state {
                Recorded::Issued => State::Issued(grant),
                Recorded::Revoked => State::Revoked(grant),
                Recorded::Initialized => State::Initialized(Some(grant)),
            },
            (None, _) if self.reported_initialized => State::Initialized(None),
            (None, _) if self.machines.iter().any(running) => State::Unrecorded,
            (None, Some(grant)) => State::Held(grant),
            (None, None) => State::Free,
        }
    }

    pub fn presence(&self, grant: &Grant) -> Presence {
        match self.machine_of(grant) {
            Some(Machine { deleting: true, .. }) => Presence::Deleting,
            Some(_) => Presence::Live,
            None if self.was_moved() => Presence::Awaited,
            None => Presence::Gone,
        }
    }

    pub(crate) fn machine_of(&self, Grant { holder, .. }: &Grant) -> Option<&Machine> {
        self.machines.iter().find(|Machine { identity, .. }| {
            identity.name == holder.name
                && match self.was_moved() {
                    true => identity.id == holder.id,
                    false => holder.uid.is_empty() || identity.uid == holder.uid,
                }
        })
    }

    /// The record was written under another UID, so the Machines' UIDs have changed too.
    pub(crate) fn was_moved(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.cluster_uid != self.cluster_uid)
    }
}

impl<'a> State<'a> {
    pub fn grant(self) -> Option<&'a Grant> {
        match self {
            Self::Held(grant) | Self::Issued(grant) | Self::Revoked(grant) => Some(grant),
            Self::Initialized(grant) => grant,
            Self::Free | Self::Unrecorded => None,
        }
    }
}
