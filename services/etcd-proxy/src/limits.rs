//! Counts connections and streams, and refuses at once what is beyond their limits.

use std::sync::Arc;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

/// One limit in all, and the same again for one cluster.
#[derive(Clone)]
pub struct Quota {
    what: &'static str,
    in_all: (u32, Arc<Semaphore>),
    per_cluster: (u32, Arc<Semaphore>),
    gauge: Gauge,
}

/// One that is counted, until it is dropped.
pub struct Place {
    _permits: [OwnedSemaphorePermit; 2],
    gauge: Gauge,
}

fn limit(size: u32) -> (u32, Arc<Semaphore>) {
    (size, Arc::new(Semaphore::new(size as usize)))
}

impl Quota {
    pub fn new(what: &'static str, in_all: u32, per_cluster: u32, gauge: Gauge) -> Self {
        Self { what, in_all: limit(in_all), per_cluster: limit(per_cluster), gauge }
    }

    pub fn for_another_cluster(&self) -> Self {
        Self { per_cluster: limit(self.per_cluster.0), ..self.clone() }
    }

    pub fn take(&self) -> Result<Place, Status> {
        let take = |(size, free): &(u32, Arc<Semaphore>), scope| {
            free.clone().try_acquire_owned().map_err(|_| {
                Status::resource_exhausted(format!(
                    "limits.{}{scope} ({size}) is reached",
                    self.what
                ))
            })
        };
        let _permits = [take(&self.per_cluster, "_per_cluster")?, take(&self.in_all, "")?];
        self.gauge.inc();
        Ok(Place { _permits, gauge: self.gauge.clone() })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.gauge.dec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_is_named_and_a_refusal_takes_no_place() {
        let first = Quota::new("streams", 3, 2, Gauge::default());
        let second = first.for_another_cluster();
        let places = [&first, &first, &second].map(|quota| quota.take().ok().unwrap());
        let refusal = |quota: &Quota| quota.take().err().unwrap().message().to_owned();
        assert_eq!(refusal(&first), "limits.streams_per_cluster (2) is reached");
        assert_eq!(refusal(&second), "limits.streams (3) is reached");
        assert_eq!(first.gauge.get(), 3);
        drop(places);
        assert_eq!((first.gauge.get(), second.per_cluster.1.available_permits()), (0, 2));
    }
}
