//! What the local provider asks of a back end, which is to it what a cloud is to a real provider.
//!
//! A back end is a process of its own behind a Unix socket, so that machines outlive the provider
//! and only the back end needs root.

mod faults;
mod record;
mod socket;
mod user_data;

use std::{
    collections::BTreeMap,
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
};

use serde::{Deserialize, Serialize};

pub use faults::{Faults, LinkFaults};
pub use record::{Record, Records};
pub use socket::{Client, serve};
pub use user_data::{CloudConfig, WriteFile};

/// Every call may be repeated. Clusters and machines are named `namespace/name`.
pub trait Backend: Send + Sync + 'static {
    /// Returns the loopback port that leads to the cluster's API servers: see [`endpoint`].
    fn create_network(&self, cluster: &str) -> impl Future<Output = anyhow::Result<u16>> + Send;
    /// Opens the same port at the returned address, for its own machines and for the machines and
    /// Pods of the cluster that manages it. The host has no way there.
    fn share_network(
        &self,
        _cluster: &str,
        _manager: &str,
    ) -> impl Future<Output = anyhow::Result<Ipv4Addr>> + Send {
        async { anyhow::bail!("only real machines run Pods") }
    }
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
    /// Of Kubernetes, with its `v`.
    pub version: String,
    pub user_data: String,
    pub faults: Faults,
    /// For a machine that a cloud has given one.
    pub provider_id: Option<String>,
}

impl Order {
    /// The machine's instance id, and its provider ID, which ends in that.
    pub fn identify(&self) -> (String, String) {
        let invented = || format!("local:///{:012x}", rand::random::<u64>() >> 16);
        let provider_id = self.provider_id.clone().unwrap_or_else(invented);
        (provider_id.rsplit('/').next().unwrap_or_default().into(), provider_id)
    }
}

/// Opens a cluster's endpoint. A cluster that is named by a loopback address and port, as a cloud's
/// is, has it there. Any other gets a free port.
pub fn endpoint(cluster: &str) -> io::Result<TcpListener> {
    let named = cluster.parse::<SocketAddr>().ok().filter(|address| address.ip().is_loopback());
    TcpListener::bind(named.unwrap_or((Ipv4Addr::LOCALHOST, 0).into()))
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
