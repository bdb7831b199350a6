//! Clients and tunnels into workload clusters.

mod kubeconfig;
mod tunnel;

pub use kubeconfig::{KubeconfigError, client};
pub use tunnel::Tunnel;
