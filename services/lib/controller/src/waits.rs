//! What objects are waiting for: metrics while it lasts, and a span when it is over.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

/// Shorter ones are only the time that a change takes to get from one controller to the next.
const SHORTEST_SPAN: Duration = Duration::from_millis(100);

/// A kind, and a reason.
type Sort = (&'static str, &'static str);

/// For each sort, when each of its waits began. A sort that has none has no series.
#[derive(Clone, Debug, Default)]
pub struct Waits(Arc<Mutex<BTreeMap<Sort, Vec<Instant>>>>);

/// One object's. It ends when it is dropped.
pub struct Wait {
    all: Waits,
    sort: Sort,
    since: Instant,
    /// When the first step began, of those that were taken after it was last seen to go on.
    until: Option<Instant>,
    object: String,
    message: String,
    trace: Option<String>,
}

impl Waits {
    pub fn begin(&self, sort: Sort, object: String, trace: Option<&str>) -> Wait {
        let since = Instant::now();
        self.0.lock().entry(sort).or_default().push(since);
        let (all, trace) = (self.clone(), trace.map(Into::into));
        Wait { all, sort, since, until: None, object, message: String::new(), trace }
    }
}

impl Wait {
    pub fn is(&self, reason: &str, trace: Option<&str>) -> bool {
        self.sort.1 == reason && self.trace.as_deref() == trace
    }

    pub fn goes_on(&mut self, message: &str) {
        self.until = None;
        message.clone_into(&mut self.message);
    }

    /// A step is being taken, after which it may or may not go on.
    pub fn may_be_over(&mut self) {
        self.until.get_or_insert_with(Instant::now);
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        let others = all.entry(self.sort).or_default();
        others.iter().position(|&it| it == self.since).map(|index| others.swap_remove(index));
        if others.is_empty() {
            all.remove(&self.sort);
        }
        drop(all);

        let length = self.until.unwrap_or_else(Instant::now) - self.since;
        if let Some(trace) = self.trace.as_ref().filter(|_| length >= SHORTEST_SPAN) {
            let (start, (kind, reason)) = (SystemTime::now() - self.since.elapsed(), self.sort);
            let fields = [("object", self.object.clone()), ("wait", self.message.clone())];
            slipway_trace::record(
                trace,
                format!("{kind} waits: {reason}"),
                start..start + length,
                fields,
            );
        }
    }
}

impl Collector for Waits {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let all = self.0.lock();
        let mut gauge = |name, help, value: fn(&[Instant]) -> f64| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            all.iter().try_for_each(|(&(kind, reason), waits)| {
                family
                    .encode_family(&[("kind", kind), ("reason", reason)])?
                    .encode_gauge(&value(waits))
            })
        };
        gauge("waiting_objects", "Objects that are not settled", |waits| waits.len() as f64)?;
        gauge("longest_wait_seconds", "How long the oldest of them has waited", |waits| {
            waits.iter().min().map_or(0.0, |since| since.elapsed().as_secs_f64())
        })
    }
}
