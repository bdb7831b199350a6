//! The fault harness. A [`Proxy`] in front of an HTTP API records every call and can spoil one
//! write. A [`sweep`] learns a scenario's writes, and runs it again with each fault at each of
//! them.

pub mod kubernetes;
pub mod openstack;
mod proxy;
mod sweep;
mod wire;

use std::fmt;

use bytes::Bytes;
use serde_json::Value;

pub use proxy::Proxy;
pub use sweep::{Failure, Report, Scenario, Selection, sweep};
pub use wire::Wire;

/// One request, as it is recorded when its outcome is known.
#[derive(Clone, Debug)]
pub struct Call {
    pub caller: &'static str,
    pub method: http::Method,
    /// With its query.
    pub path: String,
    pub body: Bytes,
    /// The API's answer, whether or not the caller got it. None if it never reached the API.
    pub status: Option<http::StatusCode>,
}

impl Call {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// What the harness needs to know about an API.
pub type Dialect = fn(&Call) -> Meaning;

pub struct Meaning {
    /// Which run of a scenario the call belongs to.
    pub scope: String,
    /// For a write: what it does, in words that are the same in every run.
    pub write: Option<String>,
    /// The same for a read that is to meet faults too. It is then treated like a write, but counts
    /// only once between two writes.
    pub read: Option<String>,
    pub is_watch: bool,
}

/// The Nth write of one sort. Counting by sort makes it the same write however calls interleave.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Write {
    pub sort: String,
    /// From 1.
    pub nth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It never reaches the API, and the caller gets an error.
    Refuse,
    /// It lands, and the caller's connection breaks.
    LoseReply,
    /// The caller's connection breaks, and it lands after some later writes.
    DeliverLate,
    /// It lands, and the caller is killed before it hears of that.
    KillCaller,
    /// The caller is killed, and it lands after some writes of the successor.
    OutliveCaller,
    /// It lands, and for a while each watch lags by another amount.
    DelayWatches,
    /// It lands, and the work is called off before the caller hears of that.
    CallOff,
}

impl Fault {
    fn kills(self) -> bool {
        matches!(self, Self::KillCaller | Self::OutliveCaller)
    }
}

/// One fault at one write.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub fault: Fault,
    pub write: Write,
}

impl Case {
    /// Names the case, and settles how late a write or a watch is.
    pub fn seed(&self) -> u32 {
        let digest =
            aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, self.to_string().as_bytes());
        u32::from_be_bytes(*digest.as_ref().first_chunk().expect("a digest is longer"))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at #{} of {}", self.fault, self.write.nth, self.write.sort)
    }
}
