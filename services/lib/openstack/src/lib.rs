//! The OpenStack provider.
//!
//! A plan reads the cloud through a [`View`](view::View), which answers from memory, or ends the
//! plan with a step that fetches the answer. So plans are pure, and still read from top to bottom.
//! Whatever they create bears a [`Mark`](mark::Mark) that was stored first. Deletion goes by it.

mod adoption;
mod api;
mod cluster;
mod controller;
mod host;
mod keeper;
mod lookup;
mod machine;
mod mark;
mod memory;
mod reason;
mod record;
mod roster;
mod secret;
mod step;
mod template;
mod view;
mod world;

pub use world::{Provider, Settings};
