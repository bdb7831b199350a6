//! What controllers count.

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

#[derive(Clone, Default)]
pub struct Metrics {
    pub(crate) passes: Family<[(&'static str, &'static str); 1], Counter>,
    pub(crate) steps: Family<[(&'static str, &'static str); 3], Counter>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("passes", "Times that an object was looked at", metrics.passes.clone());
        registry.register("steps", "Steps taken, by their outcome", metrics.steps.clone());
        metrics
    }
}
