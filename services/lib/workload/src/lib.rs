//! Clients and tunnels into workload clusters.

mod certificate;
mod kubeconfig;
mod tunnel;

pub use certificate::serving_certificate_expiry;
pub use kubeconfig::{Access, Destination, KubeconfigError, access};
pub use tunnel::Tunnel;
