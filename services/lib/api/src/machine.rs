//! `Machine`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, ResourceExt};
use macro_rules_attribute::apply;

use crate::{
    choice,
    conditions::{Condition, Conditions, HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED},
    contract::Reference,
    gates::Gate,
    model,
    names::{annotation, label},
    taints::MachineTaint,
    validation,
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
    #[schemars(length(min = 1, max = 63), transform = validation::immutable)]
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
    /// How long each stage of its deletion may take.
    pub deletion: Option<DeletionTimeouts>,
    /// How long it must have been Ready to be Available. The default is 0.
    #[schemars(range(min = 0))]
    pub min_ready_seconds: Option<i32>,
    /// Further conditions of the Machine that it is not Ready without.
    #[schemars(transform = validation::gates)]
    pub readiness_gates: Vec<Gate>,
    /// Taints to put on its Node.
    #[schemars(transform = validation::taints)]
    pub taints: Vec<MachineTaint>,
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
#[derive(Copy)]
pub struct DeletionTimeouts {
    /// For the drain. The default, 0, means for ever.
    #[schemars(range(min = 0))]
    pub node_drain_timeout_seconds: Option<i32>,
    /// For volumes to be detached. The default, 0, means for ever.
    #[schemars(range(min = 0))]
    pub node_volume_detach_timeout_seconds: Option<i32>,
    /// For deleting the Node. The default is 10, and 0 means for ever.
    #[schemars(range(min = 0))]
    pub node_deletion_timeout_seconds: Option<i32>,
}

#[apply(model)]
pub struct DeletionStatus {
    /// When the drain began.
    pub node_drain_start_time: Option<Time>,
    /// When the wait for volumes began.
    pub wait_for_node_volume_detach_start_time: Option<Time>,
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
    /// When the certificate of its API server expires.
    pub certificates_expiry_date: Option<Time>,
    /// When the stages of its deletion began.
    pub deletion: Option<DeletionStatus>,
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

impl MachineSpec {
    /// Its host's, and its bootstrap config's if it has one.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        [&self.infrastructure_ref].into_iter().chain(&self.bootstrap.config_ref)
    }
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
        self.conditions().holds(condition)
    }

    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions().get(type_)
    }

    pub fn conditions(&self) -> &Conditions {
        self.status.as_ref().map_or(Conditions::NONE, |status| &status.conditions)
    }

    /// A health check has asked for it to be replaced.
    pub fn is_condemned(&self) -> bool {
        self.conditions().fails(HEALTH_CHECK_SUCCEEDED)
            && self.conditions().fails(OWNER_REMEDIATED)
            && !self.is_exempt_from_checks()
    }

    /// It is condemned, and not on its way yet.
    pub fn needs_remediation(&self) -> bool {
        self.is_condemned() && self.metadata.deletion_timestamp.is_none()
    }

    pub fn is_exempt_from_checks(&self) -> bool {
        let has = |key| self.annotations().contains_key(key);
        annotation::PAUSING.into_iter().any(has) || has(annotation::SKIP_REMEDIATION)
    }

    /// Whether bootstrap data has been handed to it, so that it may be running.
    pub fn is_bootstrapped(&self) -> bool {
        self.spec.bootstrap.data_secret_name.is_some()
            || self.spec.provider_id.is_some()
            || self.node_name().is_some()
    }
}
