//! Scenarios for the fault harness. The tests of this crate run the daemons against real parts.

pub mod churn;
pub mod cloud_sweeps;
pub mod contest;
pub mod etcd;
pub mod example;
pub mod handovers;
pub mod inside;
pub mod promises;
pub mod races;
pub mod scheduler;
pub mod singletons;
pub mod sweeps;
pub mod tenant;
pub mod turnover;

use faults::{Proxy, kubernetes};
use testbed::Plane;

/// A proxy for the plane's API server.
pub fn proxy(plane: &Plane) -> anyhow::Result<Proxy> {
    Proxy::new(
        format!("https://{}", plane.api_server()),
        &plane.authority()?.certificate,
        kubernetes::dialect,
    )
}
