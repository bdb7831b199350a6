//! One server with its ports and volumes. Machines and bastions are both hosts.

pub mod adopt;
mod build;
mod remove;
mod resolve;
mod server;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use slipway_api::openstack::{OpenStackCluster, cluster::Role, machine::OpenStackMachineSpec};

pub use build::build;
pub use remove::{remove, remove_all};
pub use resolve::{Resolved, flavor_and_image, resolve};

use crate::{
    adoption::Unmarked,
    api::{Kind, Query},
    mark::Mark,
};

/// What is recorded about a host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    /// An adopted host has none, unless it still needs a server.
    pub resolved: Option<Resolved>,
    /// The latest request for a server.
    pub attempt: Option<Attempt>,
    /// How many earlier ones have come to nothing.
    pub failures: u32,
    /// Resources that are being adopted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmarked: Vec<Unmarked>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    /// The one on the cluster's network comes first.
    pub ports: Vec<String>,
    pub at: Timestamp,
}

/// What a host is to be.
pub struct Order<'a> {
    pub name: &'a str,
    pub spec: &'a OpenStackMachineSpec,
    pub site: &'a OpenStackCluster,
    pub role: Role,
    pub zone: Option<&'a str>,
    pub data_secret: Option<&'a str>,
}

/// Narrows a search for servers. Nova reads the name as a regular expression, so a dot finds more.
pub fn named(servers: Query, name: &str) -> Query {
    servers.with("name", format!("^{name}$"))
}

impl Host {
    pub fn ports(&self, mark: &Mark) -> Query {
        let own = self.resolved.iter().flat_map(|it| &it.ports).filter(|it| !it.prefix.is_empty());
        mark.described(Kind::Port)
            .with_each("description", own.map(|it| format!("{}{mark}", it.prefix)))
    }

    pub fn attempt_ports(&self) -> &[String] {
        self.attempt.as_ref().map_or(&[], |it| &it.ports)
    }

    pub fn first_port(&self) -> Option<&str> {
        Some(self.attempt_ports().first()?)
    }
}

impl Order<'_> {
    fn port_names(&self) -> impl Iterator<Item = String> {
        (0..self.spec.ports.len().max(1)).map(|index| {
            let suffix = self.spec.ports.get(index).and_then(|port| port.name_suffix.clone());
            format!("{}-{}", self.name, suffix.unwrap_or(index.to_string()))
        })
    }

    fn tags(&self) -> impl Iterator<Item = &String> {
        self.spec.tags.iter().chain(&self.site.spec.tags)
    }

    fn cluster_network(&self) -> Option<&str> {
        Some(&self.site.status.as_ref()?.network.as_ref()?.named.id)
    }
}
