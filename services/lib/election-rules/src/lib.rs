//! The rules of elections and shards, for both the coordinator and its clients.
//!
//! Nothing here does I/O or reads a clock, so the model check in `tests/` runs this very code.
//! A time is a `Duration` on the caller's own clock, and is never compared with another host's.

pub mod candidacy;
pub mod shards;
pub mod tenure;

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timings {
    /// How long others wait after a Lease last changed.
    pub lease_duration: Duration,
    /// How long a term lasts after its Lease was last written.
    pub renew_deadline: Duration,
    /// How often a Lease is written.
    pub retry_period: Duration,
}

/// Leave to act, counted from when the heartbeat that it answers was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    pub token: u64,
    pub valid_for: Duration,
}
