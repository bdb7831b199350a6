//! What the local provider asks of a back end, which is to it what a cloud is to a real provider.
//!
//! A back end is a process of its own behind a Unix socket, so that machines outlive the provider
//! and only the back end needs root.

mod faults;
mod record;
mod socket;
mod user_data;

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

pub use faults::{Faults, LinkFaults};
pub use record::{Record, Records};
pub use socket::{Client, serve};
pub use user_data::{CloudConfig, WriteFile};

/// Every call may be repeated. Clusters and machines are named `namespace/name`.
pub trait Backend: Send + Sync + 'static {
    /// Returns the loopback port that leads to the cluster's API servers.
    fn create_network(&self, cluster: &str) -> impl Future<Output = anyhow::Result<u16>> + Send;
    fn delete_network(&self, cluster: &str) -> impl Future<Output = anyhow::Result<()>> + Send;
    fn create_machine(&self, order: Order) -> impl Future<Output = anyhow::Result<Machine>> + Send;
    fn machine(&self, id: &str) -> impl Future<Output = anyhow::Result<Option<Machine>>> + Send;
    /// Returns once nothing of the machine is left.
    fn delete_machine(&self, id: &str) -> impl Future<Output = anyhow::Result<()>> + Send;
    fn set_faults(
        &self,
        id: &str,
        faults: Faults,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;
    fn set_link_faults(
        &self,
        cluster: &str,
        faults: LinkFaults,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;
    /// It is kept after the cluster's deletion, until another of its name is created.
    fn record(&self, cluster: &str) -> impl Future<Output = anyhow::Result<Record>> + Send;
    fn footprint(&self) -> impl Future<Output = anyhow::Result<Footprint>> + Send;
}

/// How many there are of each kind of thing that clusters and machines take up.
pub type Footprint = BTreeMap<String, usize>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Order {
    pub id: String,
    pub cluster: String,
    pub hostname: String,
    /// The cluster's endpoint leads to it.
    pub control_plane: bool,
    pub user_data: String,
    pub faults: Faults,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    pub provider_id: String,
    pub address: Ipv4Addr,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    Booting,
    /// Its bootstrap data has run, and kubeadm succeeded.
    Running,
    Failed(String),
}
