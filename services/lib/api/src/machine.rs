//! `Machine`.

use kube::{CustomResource, ResourceExt};
use macro_rules_attribute::apply;

use crate::{
    Opaque, Refused, choice,
    conditions::Conditions,
    contract::Reference,
    model,
    names::{annotation, label},
};

/// A Kubernetes version such as `v1.34.3`. The `v` may be left out.
pub(crate) const VERSION_PATTERN: &str =
    r"^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$";

/// A version as Kubernetes writes it, with the `v` that users may leave out.
pub fn with_v(version: &str) -> String {
    format!("v{}", version.trim_start_matches('v'))
}

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "Machine", namespaced)]
#[kube(status = "MachineStatus", shortname = "ma", derive = "Default")]
#[kube(doc = "One host that runs one Node. It is replaced rather than changed.")]
pub struct MachineSpec {
    /// The Cluster that the Machine belongs to, in the same namespace.
    #[schemars(length(min = 1, max = 63))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "cannot be changed",
    }]))]
    pub cluster_name: String,
    /// Where the data that turns the host into a Node comes from.
    pub bootstrap: Bootstrap,
    /// The object that provides the host.
    pub infrastructure_ref: Reference,
    /// The Kubernetes version, such as v1.34.3.
    #[schemars(pattern(VERSION_PATTERN))]
    pub version: Option<String>,
    /// The provider's id of the host, by which its Node is recognized. Set by Slipway.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The failure domain to place the host in.
    pub failure_domain: Option<String>,
    pub deletion: Option<Refused>,
    pub min_ready_seconds: Option<Refused<i32>>,
    pub readiness_gates: Option<Refused<Vec<Opaque>>>,
    pub taints: Option<Refused<Vec<Opaque>>>,
}

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.configRef) || has(self.dataSecretName)",
        "message": "needs configRef or dataSecretName",
    },
]))]
pub struct Bootstrap {
    /// The object that generates the data.
    pub config_ref: Option<Reference>,
    /// The Secret that holds the data. Set by Slipway when there is a `configRef`.
    pub data_secret_name: Option<String>,
}

#[apply(model)]
pub struct MachineStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// Milestones of the Machine's creation. They never go back to false.
    pub initialization: Option<MachineInitialization>,
    /// The Node that runs on the host.
    pub node_ref: Option<NodeReference>,
    /// What the Node reports about its system.
    pub node_info: Option<k8s_openapi::api::core::v1::NodeSystemInfo>,
    /// The host's addresses, as its provider reports them.
    pub addresses: Vec<Address>,
    /// The failure domain that the host is in.
    pub failure_domain: Option<String>,
    /// How far the Machine is, in one word.
    pub phase: Option<MachinePhase>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}

#[apply(model)]
pub struct MachineInitialization {
    /// The bootstrap data exists.
    pub bootstrap_data_secret_created: Option<bool>,
    /// The host exists.
    pub infrastructure_provisioned: Option<bool>,
}

#[apply(model)]
pub struct NodeReference {
    /// The Node's name in the workload cluster.
    pub name: String,
}

#[apply(model)]
pub struct Address {
    /// Hostname, InternalIP, ExternalIP, InternalDNS or ExternalDNS.
    #[serde(rename = "type")]
    pub type_: String,
    /// The name or IP address.
    pub address: String,
}

#[apply(choice)]
pub enum MachinePhase {
    Pending,
    Provisioning,
    Provisioned,
    Running,
    Updating,
    Deleting,
    Deleted,
    Failed,
    Unknown,
}

impl Machine {
    pub fn is_control_plane(&self) -> bool {
        self.labels().contains_key(label::CONTROL_PLANE)
    }

    /// See [`annotation::MACHINE_ID`].
    pub fn id(&self) -> Option<&str> {
        self.annotations().get(annotation::MACHINE_ID).map(String::as_str)
    }

    pub fn node_name(&self) -> Option<&str> {
        Some(&self.status.as_ref()?.node_ref.as_ref()?.name)
    }

    pub fn holds(&self, condition: &str) -> bool {
        self.status.as_ref().is_some_and(|status| status.conditions.holds(condition))
    }

    /// Whether bootstrap data has been handed to it, so that it may be running.
    pub fn is_bootstrapped(&self) -> bool {
        self.spec.bootstrap.data_secret_name.is_some()
            || self.spec.provider_id.is_some()
            || self.node_name().is_some()
    }
}
