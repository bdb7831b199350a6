//! `OpenStackCluster`.

use kube::CustomResource;
use macro_rules_attribute::apply;

use super::{
    Identity,
    machine::OpenStackMachineSpec,
    selection::{Selection, SubnetFilter},
    status::ClusterStatus,
};
use crate::{choice, cluster::Endpoint, model};

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta2", kind = "OpenStackCluster")]
#[kube(namespaced, status = "ClusterStatus", shortname = "osc", derive = "Default")]
#[kube(doc = "A cluster's network, security groups, endpoint and bastion in OpenStack.")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.?enableExternalNetwork.orValue(true) \
             || !self.?apiServer.?enableFloatingIP.orValue(true) \
             && !self.?bastion.?floatingIP.hasValue()",
    "message": "without an external network, apiServer.enableFloatingIP must be false \
                and the bastion takes no floatingIP",
}]))]
pub struct OpenStackClusterSpec {
    /// The credentials for the cloud.
    pub identity_ref: Identity,
    /// Creates a network with this subnet, and a router unless `router` names one.
    #[schemars(length(max = 1))]
    pub managed_subnets: Vec<ManagedSubnet>,
    /// Options for that network.
    pub managed_network: Option<ManagedNetwork>,
    /// Options for that router.
    pub managed_router: Option<ManagedRouter>,
    /// An existing network.
    pub network: Option<Selection>,
    /// Existing subnets. The default is all of `network`'s.
    #[schemars(length(max = 16))]
    pub subnets: Vec<Selection<SubnetFilter>>,
    /// The one subnet for the load balancer and for new machines.
    pub primary_subnet: Option<Selection<SubnetFilter>>,
    /// An existing router.
    pub router: Option<Selection>,
    /// Where floating IPs come from. The default is the only external network, if there is one.
    pub external_network: Option<Selection>,
    /// False uses no external network.
    pub enable_external_network: Option<bool>,
    /// How the API servers are reached.
    pub api_server: Option<ApiServer>,
    /// Creates a security group for each role.
    pub managed_security_groups: Option<ManagedSecurityGroups>,
    /// For the resources that are created.
    pub tags: Vec<String>,
    /// Set by Slipway, unless you have an endpoint of your own.
    pub control_plane_endpoint: Option<Endpoint>,
    /// The zones for control-plane machines. The default is all.
    pub control_plane_availability_zones: Vec<String>,
    /// Leaves their zones to Nova.
    pub control_plane_omit_availability_zone: Option<bool>,
    /// A server to reach the machines through. Any change replaces it.
    pub bastion: Option<Bastion>,
}

#[apply(model)]
pub struct ManagedSubnet {
    /// Its range of IPv4 addresses.
    #[schemars(length(max = 43))]
    pub cidr: String,
    /// The name servers that its hosts are told of.
    pub dns_nameservers: Vec<String>,
    /// The parts of the range that ports get their addresses from.
    pub allocation_pools: Vec<AllocationPool>,
}

#[apply(model)]
pub struct AllocationPool {
    /// The first address.
    pub start: String,
    /// The last address.
    pub end: String,
}

#[apply(model)]
pub struct ManagedNetwork {
    /// The largest packet, in bytes.
    pub mtu: Option<i32>,
    /// False lets all traffic through.
    pub enable_port_security: Option<bool>,
}

#[apply(model)]
pub struct ManagedRouter {
    /// Its addresses on the external network.
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<ExternalIp>,
}

#[apply(model)]
pub struct ExternalIp {
    /// The address itself.
    #[serde(rename = "fixedIP")]
    pub fixed_ip: Option<String>,
    /// The subnet to take it from.
    pub subnet: Selection<SubnetFilter>,
}

#[apply(model)]
pub struct ApiServer {
    /// The endpoint's port. The default is 6443.
    #[schemars(range(min = 0, max = 65535))]
    pub port: Option<i32>,
    /// An address on the cluster's network: the load balancer's, or one that you manage.
    #[serde(rename = "fixedIP")]
    pub fixed_ip: Option<String>,
    /// The floating IP to use. It is never released.
    #[serde(rename = "floatingIP")]
    #[schemars(length(max = 45))]
    pub floating_ip: Option<String>,
    /// False leaves the endpoint without a floating IP.
    #[serde(rename = "enableFloatingIP")]
    pub enable_floating_ip: Option<bool>,
    /// An Octavia load balancer in front of the API servers.
    pub managed_load_balancer: Option<LoadBalancer>,
}

#[apply(model)]
pub struct LoadBalancer {
    /// Whether there is one.
    #[schemars(extend("default" = true))]
    pub enabled: Option<bool>,
    /// Further TCP ports that lead to the control-plane machines.
    pub additional_ports: Vec<i32>,
    /// Who may connect, beside the cluster itself. The default is everyone.
    #[serde(rename = "allowedCIDRs")]
    pub allowed_cidrs: Vec<String>,
    /// Octavia's provider.
    pub provider: Option<String>,
    /// The default is the cluster's.
    pub network: Option<Selection>,
    /// Subnets of that network. The address is from the first.
    pub subnets: Vec<Selection<SubnetFilter>>,
    /// One of Octavia's zones.
    pub availability_zone: Option<String>,
    /// The name of one of Octavia's flavors.
    pub flavor: Option<String>,
    /// How members are checked.
    pub monitor: Option<Monitor>,
}

#[apply(model)]
#[derive(Copy)]
pub struct Monitor {
    /// Seconds between checks. The default is 10.
    #[schemars(range(min = 0))]
    pub delay: Option<i32>,
    /// Seconds to wait for an answer. The default is 5.
    #[schemars(range(min = 0))]
    pub timeout: Option<i32>,
    /// Successes until a member is up. The default is 5.
    #[schemars(range(min = 0, max = 10))]
    pub max_retries: Option<i32>,
    /// Failures until it is down. The default is 3.
    #[schemars(range(min = 1, max = 10))]
    pub max_retries_down: Option<i32>,
}

#[apply(model)]
pub struct ManagedSecurityGroups {
    /// Allows all traffic among the cluster's machines.
    #[schemars(extend("default" = false))]
    pub allow_all_in_cluster_traffic: Option<bool>,
    /// Further rules for all machines, such as those that the CNI needs.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub cluster_nodes_security_group_rules: Vec<Rule>,
    /// Further rules for control-plane machines.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub control_plane_nodes_security_group_rules: Vec<Rule>,
    /// Further rules for workers.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub worker_nodes_security_group_rules: Vec<Rule>,
}

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.remoteManagedGroups) \
             ? !has(self.remoteGroupID) && !has(self.remoteIPPrefix) \
             : !(has(self.remoteGroupID) && has(self.remoteIPPrefix))",
    "message": "takes only one of remoteManagedGroups, remoteGroupID and remoteIPPrefix",
}]))]
pub struct Rule {
    /// Tells the rules apart, and is not sent.
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// Which way the traffic goes.
    pub direction: Direction,
    /// The default is IPv4.
    pub ether_type: Option<EtherType>,
    /// A name or a number. The default is all.
    pub protocol: Option<String>,
    /// The lowest port.
    pub port_range_min: Option<i32>,
    /// The highest port.
    pub port_range_max: Option<i32>,
    /// The other end is in this group.
    #[serde(rename = "remoteGroupID")]
    pub remote_group_id: Option<String>,
    /// The other end is in this range.
    #[serde(rename = "remoteIPPrefix")]
    pub remote_ip_prefix: Option<String>,
    /// The other end has one of these roles in the cluster.
    pub remote_managed_groups: Vec<Role>,
}

#[apply(choice)]
#[derive(Default)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    #[default]
    Ingress,
    Egress,
}

#[apply(choice)]
pub enum EtherType {
    IPv4,
    IPv6,
}

#[apply(choice)]
#[derive(strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Bastion,
    ControlPlane,
    Worker,
}

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!self.enabled || has(self.spec)",
    "message": "needs a spec if it is enabled",
}]))]
pub struct Bastion {
    /// Whether there is one.
    #[schemars(extend("default" = true))]
    pub enabled: Option<bool>,
    /// Its server.
    pub spec: Option<OpenStackMachineSpec>,
    /// Where it runs.
    pub availability_zone: Option<String>,
    /// The floating IP to use. It is never released.
    #[serde(rename = "floatingIP")]
    #[schemars(extend("format" = "ipv4"))]
    pub floating_ip: Option<String>,
}

impl OpenStackClusterSpec {
    /// Unless it is switched off.
    pub fn load_balancer(&self) -> Option<&LoadBalancer> {
        let balancer = self.api_server.as_ref()?.managed_load_balancer.as_ref()?;
        (balancer.enabled != Some(false)).then_some(balancer)
    }

    /// Unless it is switched off.
    pub fn bastion(&self) -> Option<(&Bastion, &OpenStackMachineSpec)> {
        let bastion = self.bastion.as_ref().filter(|it| it.enabled != Some(false))?;
        Some((bastion, bastion.spec.as_ref()?))
    }

    pub fn api_port(&self) -> i32 {
        let endpoint = self.control_plane_endpoint.as_ref().filter(|it| it.address().is_some());
        let ports =
            [endpoint.and_then(|it| it.port), self.api_server.as_ref().and_then(|it| it.port)];
        ports.into_iter().flatten().find(|&port| port != 0).unwrap_or(6443)
    }

    pub fn endpoint_host(&self) -> Option<&str> {
        self.control_plane_endpoint.as_ref()?.host.as_deref().filter(|host| !host.is_empty())
    }

    /// The floating IP that the user has chosen for the endpoint.
    pub fn floating_ip(&self) -> Option<&str> {
        self.api_server.as_ref()?.floating_ip.as_deref()
    }
}
