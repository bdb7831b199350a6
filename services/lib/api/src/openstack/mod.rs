//! The kinds of Cluster API's OpenStack provider.

pub mod cluster;
pub mod crds;
pub mod machine;
pub mod port;
pub mod selection;
pub mod status;

use macro_rules_attribute::apply;

pub use cluster::OpenStackCluster;
pub use machine::{OpenStackMachine, OpenStackMachineTemplate};

use crate::{choice, model};

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.region) == has(oldSelf.region) \
             && (!has(self.region) || self.region == oldSelf.region)",
    "message": "region cannot be changed",
}]))]
pub struct Identity {
    /// What `name` names.
    #[serde(rename = "type")]
    #[schemars(extend("default" = "Secret", "x-kubernetes-validations" = [{
        "rule": "self == 'Secret'",
        "message": "Slipway does not support ClusterIdentity",
    }]))]
    pub type_: Option<IdentityType>,
    /// A Secret in this namespace, with `clouds.yaml` and optionally `cacert`.
    #[schemars(length(min = 1, max = 253), pattern(crate::contract::DNS_SUBDOMAIN))]
    pub name: String,
    /// The entry of `clouds.yaml` to use.
    pub cloud_name: String,
    /// Overrides that entry's region.
    #[schemars(length(max = 255))]
    pub region: Option<String>,
}

#[apply(choice)]
pub enum IdentityType {
    Secret,
    ClusterIdentity,
}
