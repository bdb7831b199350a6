//! The runtime for controllers that observe, plan and act.
//!
//! Each object has a task of its own. A [`Pass`] notes what that task reads from the [`Cache`]s,
//! and the task sleeps until one of those things changes. So a controller declares no watches, and
//! cannot forget one. Its own writes enter the cache at once, so it never plans on a state older
//! than its last step.

mod cache;
mod decode;
mod driver;
mod events;
mod feed;
mod gate;
mod journal;
mod key;
mod meta;
mod patch;
mod plan;
mod run;
mod shared;
mod signal;
mod store;
mod waits;
mod watch;

pub use cache::{Cache, Kind, try_all};
pub use events::{Event, Publisher};
pub use feed::Feed;
pub use gate::Gate;
pub use journal::Journal;
pub use key::Key;
pub use meta::{Edit, Meta, selects};
pub use patch::difference;
pub use plan::{Next, Plan, Report, act, wait};
pub use run::{Controller, run};
pub use shared::Shared;
pub use signal::Pass;
pub use watch::{Options, WATCH_SECONDS, Watch};
