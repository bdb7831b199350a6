//! All that the model knows, small enough to be copied, and its translation for the rules.

use jiff::Timestamp;
use slipway_lock_rules::{self as rules, Grant, Holder, Record, Recorded, Request, World};

/// Three Machines, and a fourth that takes the first one's name after that has gone.
pub const NAMES: [&str; 4] = ["a", "b", "c", "a"];
pub const NAMESAKE: usize = 3;
pub const REPLICAS: usize = 2;

/// A Machine's place in [`NAMES`], and how many restores its UID has been through.
pub type Who = (u8, u8);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct System {
    pub stored: Stored,
    pub hosts: [Host; 4],
    pub calls: [Option<Call>; REPLICAS],
    pub grants: u8,
    /// The token that the control plane read, and whether its probe has been answered since.
    pub probe: Option<(u8, bool)>,
    pub remediation: Option<Remediation>,
    pub mishaps: u8,
}

/// The Cluster and the ConfigMap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stored {
    pub restores: u8,
    /// With its token, and the restores that the Cluster had been through when it was written.
    pub record: Option<(Recorded, Who, u8, u8)>,
    /// With its token, and whether it has expired.
    pub claim: Option<(Who, u8, bool)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host {
    pub life: Life,
    /// Its object is not back from a restore. The host itself runs on.
    pub away: bool,
    /// A Commit was answered, so its Secret may be stored at any later time.
    pub committed: bool,
    pub has_data: bool,
    pub has_run_init: bool,
    pub remediated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Life {
    Unborn,
    #[default]
    Live,
    Deleting,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Remediation {
    pub slot: u8,
    /// What stands for the Machine's resourceVersion, as it was read before Revoke.
    pub version: (bool, u8),
    pub cleared: bool,
}

/// A call on a replica. It may stand still between any two of its reads and writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    pub view: Stored,
    /// For the Cluster and the ConfigMap: none until it is read, then whether it is unchanged.
    pub fresh: [Option<bool>; 2],
    /// The request, and each Machine's object as it was read.
    pub asked: Option<(Ask, [Option<Seen>; 4])>,
}

pub const CLUSTER: usize = 0;
pub const CONFIG_MAP: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seen {
    pub restores: u8,
    pub deleting: bool,
    pub has_data: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ask {
    Acquire(Who),
    Commit(Who, u8),
    Release(Who, u8),
    Mark(u8),
    Revoke(Who),
    Break(Who, u8),
}

impl Host {
    pub fn may_be_running(&self) -> bool {
        self.has_data && self.life != Life::Gone
    }

    pub fn exists(&self) -> bool {
        matches!(self.life, Life::Live | Life::Deleting) && !self.away
    }
}

impl Stored {
    pub fn holder(&self) -> Option<(Who, u8)> {
        let recorded = self.record.map(|(_, who, token, _)| (who, token));
        recorded.or(self.claim.map(|(who, token, _)| (who, token)))
    }

    pub fn is(&self, state: Recorded) -> bool {
        self.record.is_some_and(|(recorded, ..)| recorded == state)
    }
}

/// How Machines are told apart.
#[derive(Clone, Copy)]
pub struct Naming {
    pub by_name_alone: bool,
}

impl Naming {
    pub fn holder(self, (slot, restores): Who) -> Holder {
        let name = NAMES[usize::from(slot)];
        let slot = if self.by_name_alone { slot % NAMESAKE as u8 } else { slot };
        Holder { name: name.into(), uid: digits([slot, restores]), id: digits([slot]) }
    }

    pub fn request(self, ask: Ask) -> Request {
        match ask {
            Ask::Acquire(who) => Request::Acquire(self.holder(who)),
            Ask::Commit(who, token) => Request::Commit(self.holder(who), token.into()),
            Ask::Release(who, token) => Request::Release(self.holder(who), token.into()),
            Ask::Mark(token) => Request::MarkInitialized(token.into()),
            Ask::Revoke(who) => Request::Revoke(self.holder(who)),
            Ask::Break(who, token) => Request::Break(self.holder(who).name, token.into()),
        }
    }

    pub fn world(self, view: Stored, machines: [Option<Seen>; 4]) -> World {
        let grant = |who, token: u8, expires| Grant {
            holder: self.holder(who),
            token: token.into(),
            since: Timestamp::UNIX_EPOCH,
            expires,
        };
        let machine = |(slot, seen): (u8, Option<Seen>)| {
            seen.map(|seen| rules::Machine {
                identity: self.holder((slot, seen.restores)),
                control_plane: true,
                deleting: seen.deleting,
                bootstrapped: seen.has_data,
            })
        };
        World {
            cluster_uid: digits([view.restores]),
            record: view.record.map(|(state, who, token, restores)| Record {
                state,
                cluster_name: String::new(),
                cluster_uid: digits([restores]),
                grant: grant(who, token, None),
            }),
            claim: view.claim.map(|(who, token, expired)| {
                grant(who, token, Some(if expired { Timestamp::MIN } else { Timestamp::MAX }))
            }),
            machines: (0..).zip(machines).filter_map(machine).collect(),
            ..World::default()
        }
    }
}

fn digits<const N: usize>(numbers: [u8; N]) -> String {
    numbers.into_iter().map(|number| char::from(b'0' + number)).collect()
}

pub fn digit(text: &str, index: usize) -> u8 {
    text.as_bytes().get(index).map_or(0, |digit| digit - b'0')
}

pub fn who(holder: &Holder) -> Who {
    (digit(&holder.uid, 0), digit(&holder.uid, 1))
}
