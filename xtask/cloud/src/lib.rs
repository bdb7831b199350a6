//! Keystone, Glance, Placement, Nova, Neutron, Cinder and Octavia, one process each on a loopback
//! address. Only their hardware drivers are fake.

mod client;
mod install;
mod inventory;
mod seed;

use std::net::Ipv4Addr;

use serde_json::{Value, json};

pub use client::Client;
pub use install::Installation;

/// Of every user.
pub const PASSWORD: &str = "test-cloud-password";
/// The project, its user, and their entry in `clouds.yaml`.
pub const DEMO: &str = "demo";
pub const FLAVOR: &str = "m1.medium";
pub const IMAGE: &str = "kubernetes";
pub const EXTERNAL_NETWORK: &str = "public";

#[derive(Clone, Copy, PartialEq)]
pub struct Service {
    pub name: &'static str,
    /// Its type in the catalog.
    pub role: &'static str,
    pub port: u16,
    pub version: &'static str,
}

const fn service(
    name: &'static str,
    role: &'static str,
    port: u16,
    version: &'static str,
) -> Service {
    Service { name, role, port, version }
}

pub const KEYSTONE: Service = service("keystone", "identity", 5000, "/v3");
pub const GLANCE: Service = service("glance", "image", 9292, "/v2");
pub const PLACEMENT: Service = service("placement", "placement", 8778, "");
pub const NOVA: Service = service("nova", "compute", 8774, "/v2.1");
pub const NEUTRON: Service = service("neutron", "network", 9696, "/v2.0");
pub const CINDER: Service = service("cinder", "block-storage", 8776, "/v3");
pub const OCTAVIA: Service = service("octavia", "load-balancer", 9876, "/v2");
pub const SERVICES: [Service; 7] = [KEYSTONE, GLANCE, PLACEMENT, NOVA, NEUTRON, CINDER, OCTAVIA];

/// The cloud at one address.
#[derive(Clone, Copy)]
pub struct Cloud(pub Ipv4Addr);

impl Cloud {
    /// Without the API's version.
    pub fn root(self, service: Service) -> String {
        format!("http://{}:{}", self.0, service.port)
    }

    pub fn url(self, service: Service) -> String {
        self.root(service) + service.version
    }

    /// The entry of `clouds.yaml` for a project, whose user has the same name.
    pub fn credentials(self, project: &str) -> Value {
        let auth = json!({
            "auth_url": self.url(KEYSTONE),
            "username": project,
            "password": PASSWORD,
            "project_name": project,
            "user_domain_id": "default",
            "project_domain_id": "default",
        });
        json!({"auth": auth, "region_name": "RegionOne"})
    }
}
