//! Stand for election at leader-coordinator, and work within the term. See `examples/singleton.rs`.
//!
//! A term outlasts the loss of a coordinator if another one, or the same one restarted, answers
//! within about two seconds.

mod campaign;
mod group;
mod session;

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub use campaign::{Campaign, Lost, Mandate, Term};
pub use group::ShardOwner;
pub use slipway_election_rules::shards::{Shards, shard_of};

/// The clock that deadlines are on. Unlike `Instant`, it also runs while the host is suspended.
pub fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("the time since boot is not negative")
}
