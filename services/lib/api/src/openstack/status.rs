//! What the OpenStack kinds report.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use macro_rules_attribute::apply;

use crate::{cluster::FailureDomain, conditions::Conditions, machine::Address, model};

#[apply(model)]
pub struct ClusterStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// Milestones of its creation. They never go back to false.
    pub initialization: Option<Initialization>,
    /// The machines' network.
    pub network: Option<Network>,
    /// Where floating IPs come from.
    pub external_network: Option<Named>,
    /// The router between the two.
    pub router: Option<Router>,
    /// The load balancer in front of the API servers.
    pub api_server_managed_load_balancer: Option<LoadBalancer>,
    /// The managed group of control-plane machines.
    pub control_plane_security_group: Option<Named>,
    /// The managed group of workers.
    pub worker_security_group: Option<Named>,
    /// The managed group of the bastion.
    pub bastion_security_group: Option<Named>,
    /// The bastion.
    pub bastion: Option<Bastion>,
    /// Nova's availability zones.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub failure_domains: Vec<FailureDomain>,
}

#[apply(model)]
pub struct MachineStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// Milestones of its creation. They never go back to false.
    pub initialization: Option<Initialization>,
    /// The server's id.
    #[serde(rename = "instanceID")]
    pub instance_id: Option<String>,
    /// The server's status in Nova.
    pub instance_state: Option<String>,
    /// The server's addresses and name.
    pub addresses: Vec<Address>,
}

#[apply(model)]
pub struct TemplateStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// What a Node has, by which an autoscaler scales up from zero.
    pub capacity: BTreeMap<String, IntOrString>,
    /// What the image says about itself.
    pub node_info: Option<NodeInfo>,
}

#[apply(model)]
pub struct NodeInfo {
    /// Its property `os_type`.
    pub operating_system: Option<String>,
}

#[apply(model)]
#[derive(Copy)]
pub struct Initialization {
    /// It has been created, and can be used.
    pub provisioned: Option<bool>,
}

#[apply(model)]
pub struct Named {
    /// Its id.
    pub id: String,
    /// Its name.
    pub name: String,
}

#[apply(model)]
pub struct Network {
    #[serde(flatten)]
    pub named: Named,
    /// Those of its subnets that the cluster uses.
    pub subnets: Vec<Subnet>,
}

#[apply(model)]
pub struct Subnet {
    #[serde(flatten)]
    pub named: Named,
    /// Its range of addresses.
    pub cidr: String,
}

#[apply(model)]
pub struct Router {
    #[serde(flatten)]
    pub named: Named,
    /// Its addresses on the external network.
    pub ips: Vec<String>,
}

#[apply(model)]
pub struct LoadBalancer {
    #[serde(flatten)]
    pub named: Named,
    /// Its floating IP, if it has one.
    pub ip: String,
    /// Its own address.
    #[serde(rename = "internalIP")]
    pub internal_ip: String,
    /// Who may connect. If empty, everyone.
    #[serde(rename = "allowedCIDRs")]
    pub allowed_cidrs: Vec<String>,
}

#[apply(model)]
pub struct Bastion {
    /// Its server's id.
    pub id: Option<String>,
    /// Its server's name.
    pub name: Option<String>,
    /// Its server's status in Nova.
    pub state: Option<String>,
    /// Its own address.
    pub ip: Option<String>,
    /// Its floating IP.
    #[serde(rename = "floatingIP")]
    pub floating_ip: Option<String>,
    /// The key pair that it lets in.
    pub ssh_key_name: Option<String>,
}
