//! The kinds of resource, and where each is served.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Service {
    Cinder,
    Glance,
    Neutron,
    Nova,
    Octavia,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    Attachment,
    BalancerFlavor,
    Extension,
    Flavor,
    FloatingIp,
    Image,
    Listener,
    LoadBalancer,
    Member,
    Monitor,
    Network,
    Pool,
    Port,
    Router,
    Rule,
    SecurityGroup,
    Server,
    ServerGroup,
    Subnet,
    Trunk,
    Volume,
    Zone,
}

impl Service {
    /// Its type in the catalog, and the version for an endpoint that names none.
    pub fn catalog_entry(self) -> (&'static str, &'static str) {
        match self {
            Self::Cinder => ("block-storage", "v3"),
            Self::Glance => ("image", "v2"),
            Self::Neutron => ("network", "v2.0"),
            Self::Nova => ("compute", "v2.1"),
            Self::Octavia => ("load-balancer", "v2"),
        }
    }

    /// The lowest that has attachments, and tags and shared volumes in a server's creation.
    pub fn microversion(self) -> Option<&'static str> {
        match self {
            Self::Cinder => Some("volume 3.27"),
            Self::Nova => Some("compute 2.60"),
            _ => None,
        }
    }
}

impl Kind {
    /// Its service, its collection there, and what people call it.
    fn facts(self) -> (Service, &'static str, &'static str) {
        use Service::{Cinder, Glance, Neutron, Nova, Octavia};
        match self {
            Self::Attachment => (Cinder, "attachments", "attachment"),
            Self::BalancerFlavor => (Octavia, "flavors", "load balancer flavor"),
            Self::Extension => (Neutron, "extensions", "extension"),
            Self::Flavor => (Nova, "flavors", "flavor"),
            Self::FloatingIp => (Neutron, "floatingips", "floating IP"),
            Self::Image => (Glance, "images", "image"),
            Self::Listener => (Octavia, "listeners", "listener"),
            Self::LoadBalancer => (Octavia, "loadbalancers", "load balancer"),
            Self::Member => (Octavia, "members", "pool member"),
            Self::Monitor => (Octavia, "healthmonitors", "health monitor"),
            Self::Network => (Neutron, "networks", "network"),
            Self::Pool => (Octavia, "pools", "pool"),
            Self::Port => (Neutron, "ports", "port"),
            Self::Router => (Neutron, "routers", "router"),
            Self::Rule => (Neutron, "security-group-rules", "security group rule"),
            Self::SecurityGroup => (Neutron, "security-groups", "security group"),
            Self::Server => (Nova, "servers", "server"),
            Self::ServerGroup => (Nova, "os-server-groups", "server group"),
            Self::Subnet => (Neutron, "subnets", "subnet"),
            Self::Trunk => (Neutron, "trunks", "trunk"),
            Self::Volume => (Cinder, "volumes", "volume"),
            Self::Zone => (Nova, "os-availability-zone", "availability zone"),
        }
    }

    pub fn service(self) -> Service {
        self.facts().0
    }

    pub fn collection(self) -> &'static str {
        self.facts().1
    }

    pub fn noun(self) -> &'static str {
        self.facts().2
    }

    /// Its plain list has only names and ids.
    pub fn has_detail_list(self) -> bool {
        matches!(self, Self::Flavor | Self::Server | Self::Volume)
    }

    /// The key that wraps a list of them.
    pub fn plural(self) -> String {
        match self {
            Self::Zone => "availabilityZoneInfo".into(),
            _ => self.collection().trim_start_matches("os-").replace('-', "_"),
        }
    }

    /// The key that wraps one of them.
    pub fn singular(self) -> String {
        self.plural().trim_end_matches('s').into()
    }
}
