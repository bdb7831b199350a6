//! A machine's network ports.

use macro_rules_attribute::apply;

use super::selection::{Selection, SubnetFilter};
use crate::model;

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.?enablePortSecurity.orValue(true) || size(self.?securityGroups.orValue([])) == 0",
    "message": "a port without port security takes no securityGroups",
}]))]
pub struct Port {
    /// The default is the network of its first subnet, or else the cluster's.
    pub network: Option<Selection>,
    /// Its addresses. The default is one from each of the cluster's subnets.
    #[serde(rename = "fixedIPs")]
    pub fixed_ips: Vec<FixedIp>,
    /// The end of its name. The default is its index.
    pub name_suffix: Option<String>,
    /// The start of its description, which ends in Slipway's mark.
    pub description: Option<String>,
    /// In place of the cluster's managed group.
    pub security_groups: Vec<Selection>,
    /// In addition to the machine's.
    pub tags: Vec<String>,
    /// Whether it is the parent of a trunk. The default is the machine's `trunk`.
    pub trunk: Option<bool>,
    /// False creates it switched off.
    pub admin_state_up: Option<bool>,
    /// Its hardware address.
    pub mac_address: Option<String>,
    /// Further addresses that it may send from.
    pub allowed_address_pairs: Vec<AddressPair>,
    /// The host to bind it on.
    #[serde(rename = "hostID")]
    pub host_id: Option<String>,
    /// The type of its interface, such as `direct` for SR-IOV.
    pub vnic_type: Option<String>,
    /// Options for its binding.
    pub profile: Option<Profile>,
    /// False lets all traffic through. The default is the network's.
    pub enable_port_security: Option<bool>,
    /// Makes an SR-IOV interface follow the state of its physical link.
    pub propagate_uplink_status: Option<bool>,
    /// Further fields for Neutron, for extensions.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub value_specs: Vec<ValueSpec>,
}

#[apply(model)]
pub struct FixedIp {
    /// The subnet to take it from.
    pub subnet: Option<Selection<SubnetFilter>>,
    /// The address itself.
    pub ip_address: Option<String>,
}

#[apply(model)]
pub struct AddressPair {
    /// An address or a range.
    pub ip_address: String,
    /// The default is the port's own.
    pub mac_address: Option<String>,
}

#[apply(model)]
pub struct Profile {
    /// Offloads Open vSwitch to the hardware.
    #[serde(rename = "ovsHWOffload")]
    pub ovs_hw_offload: Option<bool>,
    /// Lets the guest change the interface's privileged settings.
    #[serde(rename = "trustedVF")]
    pub trusted_vf: Option<bool>,
}

#[apply(model)]
pub struct ValueSpec {
    /// Tells the entries apart, and is not sent.
    pub name: String,
    /// The field.
    pub key: String,
    /// Its value.
    pub value: String,
}
