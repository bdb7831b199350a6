//! Where controllers tell what they do: metrics, and Kubernetes Events.

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use crate::{
    Publisher,
    events::{self, Outbox},
    waits::Waits,
};

/// The default one tells nobody.
#[derive(Clone, Default)]
pub struct Journal {
    pub(crate) passes: Family<[(&'static str, &'static str); 1], Counter>,
    pub(crate) steps: Family<[(&'static str, &'static str); 3], Counter>,
    pub(crate) waits: Waits,
    pub(crate) events: Outbox,
}

impl Journal {
    pub fn open(registry: &mut Registry) -> (Self, Publisher) {
        let (events, publisher) = events::queue();
        let journal = Self { events, ..Self::default() };
        registry.register("passes", "Times that an object was looked at", journal.passes.clone());
        registry.register("steps", "Steps taken, by their outcome", journal.steps.clone());
        registry.register_collector(Box::new(journal.waits.clone()));
        (journal, publisher)
    }
}
