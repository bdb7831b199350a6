//! The init lock's rules. They do no I/O: a request is answered, or names one compare-and-swap to
//! make before it is decided again.
//!
//! ```text
//! Free --Acquire--> Held --Commit--> Issued --MarkInitialized--> Initialized
//!  ^                 |                 |--Revoke--> Revoked
//!  +--Release, expiry+                 |              |
//!  +--------- holder is gone ----------+--------------+
//! ```

mod decide;
#[cfg(test)]
mod tests;
mod world;

pub use decide::{CLAIM_LIFETIME, Decision, Refusal, Request, Write};
pub use world::{Grant, Holder, Machine, Presence, Record, Recorded, State, World};
