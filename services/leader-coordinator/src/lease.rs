//! How terms and groups are written on standard Leases.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use slipway_apiserver::version;
use slipway_controller::Meta;
use slipway_election_rules::{
    candidacy::{self, Holder},
    shards::{Standing, Table},
};
use slipway_proto::leader::Leader;

/// The annotation with a [`Term`].
pub const TERM: &str = "slipway.dev/term";
/// The annotation with a group's [`Table`], on the Lease of the group's own name.
pub const TABLE: &str = "slipway.dev/shards";
/// The label by which a member's Lease names its group.
pub const GROUP: &str = "slipway.dev/group";
/// Holds a Lease that was missing, for whoever held the one that was deleted.
pub const PLACEHOLDER: &str = "slipway-placeholder";
const MEMBER: &str = "-member-";

/// A candidate, and the way by which it is connected. Only that replica renews its term.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub identity: String,
    pub replica: String,
    pub connection: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Term {
    #[serde(flatten)]
    pub seat: Seat,
    /// The granting write cannot know its own version, so the first renewal adds it.
    pub token: Option<u64>,
}

pub fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

pub fn duration(lease: &Lease) -> Option<Duration> {
    Some(Duration::from_secs(lease.spec.as_ref()?.lease_duration_seconds?.try_into().ok()?))
}

/// Another kind of elector leaves our annotation in place when it takes the Lease.
fn term(lease: &Lease) -> Option<(Seat, u64)> {
    let Term { seat, token } = serde_json::from_str(lease.annotation(TERM)?).ok()?;
    (seat.identity == holder(lease)).then(|| (seat, token.unwrap_or(version(&lease.metadata))))
}

pub fn leader(lease: &Lease) -> Leader {
    let token = term(lease).map_or(0, |(_, token)| token);
    Leader { lease: lease.name_any(), identity: holder(lease).into(), token, shards: None }
}

/// What the Lease means to the candidate in this seat.
pub fn view(lease: &Lease, ours: &Seat) -> candidacy::Lease {
    let holder = match term(lease).filter(|(seat, _)| seat.identity == ours.identity) {
        Some((seat, token)) if seat == *ours => Holder::Us { token },
        Some((seat, token)) if seat.connection < ours.connection => Holder::Earlier { token },
        Some(_) => Holder::Later,
        None if holder(lease).is_empty() => Holder::Nobody,
        None => Holder::Other,
    };
    candidacy::Lease { version: version(&lease.metadata), holder, duration: duration(lease) }
}

/// Empty for the Lease of a plain election.
pub fn group(lease: &Lease) -> &str {
    lease.label(GROUP).unwrap_or_default()
}

pub fn member_lease(group: &str, member: &str) -> String {
    format!("{group}{MEMBER}{member}")
}

pub fn member(lease: &Lease) -> Option<(String, Standing)> {
    let name = lease.metadata.name.as_deref()?.strip_prefix(group(lease))?.strip_prefix(MEMBER)?;
    let standing = match holder(lease) {
        "" => Standing::Ended,
        PLACEHOLDER => Standing::Unknown,
        _ => Standing::Live,
    };
    Some((name.into(), standing))
}

/// One that cannot be read is as good as lost, and the members report again.
pub fn table(lease: &Lease) -> Table {
    lease.annotation(TABLE).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
