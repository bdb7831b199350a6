//! The Cluster API `v1beta2` kinds that Slipway serves, and the names that go with them.
//!
//! The CRDs are generated from these types ([`crds`]), so a doc comment on a field is also what
//! `kubectl explain` prints. A field of Cluster API that Slipway does not implement is [`Refused`].

pub mod add_ons;
pub mod bootstrap;
pub mod cluster;
pub mod conditions;
pub mod contract;
pub mod control_plane;
pub mod crds;
pub mod discovery;
pub mod drain;
pub mod gates;
pub mod health;
pub mod host;
pub mod kubeadm;
pub mod machine;
pub mod names;
pub mod openstack;
mod refused;
pub mod replicas;
pub mod rollout;
pub mod secret;
pub mod taints;
mod validation;
pub mod workers;

pub use add_ons::{ClusterResourceSet, ClusterResourceSetBinding};
pub use bootstrap::{KubeadmConfig, KubeadmConfigTemplate};
pub use cluster::Cluster;
pub use control_plane::KubeadmControlPlane;
pub use drain::MachineDrainRule;
pub use health::MachineHealthCheck;
pub use machine::Machine;
pub use refused::Refused;
pub use workers::{MachineDeployment, MachineSet};

macro_rules_attribute::attribute_alias! {
    // Kubernetes' JSON conventions: camelCase, and nothing written for what is unset or empty.
    #[apply(model!)] =
        #[serde_with::apply(
            Option => #[serde(skip_serializing_if = "Option::is_none")],
            Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
            BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")],
        )]
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")];

    #[apply(choice!)] =
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)];
}
