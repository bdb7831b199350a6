//! `MachineHealthCheck`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use macro_rules_attribute::apply;

use crate::{
    conditions::{Conditions, Truth},
    contract::{DNS_SUBDOMAIN, Reference},
    model,
    rollout::Amount,
    validation,
};

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachineHealthCheck", namespaced)]
#[kube(status = "MachineHealthCheckStatus", shortname = "mhc", shortname = "mhcs")]
#[kube(derive = "Default", doc = "Marks unhealthy Machines, for their owners to replace.")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.selector.?matchLabels[?'cluster.x-k8s.io/cluster-name']\
        .orValue(self.clusterName) == self.clusterName",
    "message": "names another cluster than clusterName",
    "fieldPath": ".selector",
}]))]
pub struct MachineHealthCheckSpec {
    /// The Cluster whose Machines are checked, in the same namespace.
    #[schemars(length(min = 1, max = 63), transform = validation::immutable)]
    pub cluster_name: String,
    /// Which of them.
    #[schemars(transform = validation::narrow_selector)]
    pub selector: LabelSelector,
    /// What counts as unhealthy, beside a Node that has been deleted.
    pub checks: Option<Checks>,
    /// What is done about it.
    pub remediation: Option<Remediation>,
}

#[apply(model)]
pub struct Checks {
    /// How long a Machine may be without a Node. The default is 600, and 0 means for ever.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == 0 || self >= 30",
        "message": "must be 0, or at least 30",
    }]))]
    pub node_startup_timeout_seconds: Option<i32>,
    /// Conditions of the Node.
    pub unhealthy_node_conditions: Vec<Symptom>,
    /// Conditions of the Machine.
    #[schemars(length(max = 100), extend("x-kubernetes-validations" = [{
        "rule": "self.all(it, !(it.type in ['Ready', 'Available', 'HealthCheckSucceeded', \
            'OwnerRemediated', 'ExternallyRemediated']))",
        "message": "cannot name a condition that the check itself affects",
    }]))]
    pub unhealthy_machine_conditions: Vec<Symptom>,
}

#[apply(model)]
pub struct Symptom {
    /// The condition.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub type_: String,
    /// Its status.
    #[schemars(with = "String", pattern("^(True|False|Unknown)$"))]
    pub status: Truth,
    /// For how long it may have that status.
    #[schemars(range(min = 0))]
    pub timeout_seconds: i32,
}

#[apply(model)]
pub struct Remediation {
    /// Stops remediation when so many are unhealthy that the cause is likely elsewhere.
    pub trigger_if: Option<Brake>,
    /// A template of requests to another controller, which then repairs Machines in place of their
    /// owners.
    pub template_ref: Option<RequestTemplate>,
}

#[apply(model)]
pub struct RequestTemplate {
    /// Its group and version.
    #[schemars(length(max = 317), pattern("^[a-z0-9][-a-z0-9.]*/[a-z][-a-z0-9]*$"))]
    pub api_version: String,
    /// Its kind, which ends in Template.
    #[schemars(length(max = 63), pattern("^[a-zA-Z][a-zA-Z0-9]*Template$"))]
    pub kind: String,
    /// Its name, in the same namespace.
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub name: String,
}

impl MachineHealthCheck {
    pub fn request_template(&self) -> Option<&RequestTemplate> {
        self.spec.remediation.as_ref()?.template_ref.as_ref()
    }
}

impl RequestTemplate {
    pub fn reference(&self) -> Reference {
        let api_group = self.api_version.split('/').next().unwrap_or_default().into();
        Reference { api_group, kind: self.kind.clone(), name: self.name.clone() }
    }

    pub fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }
}

#[apply(model)]
pub struct Brake {
    /// The most Machines that may be unhealthy. The default is 100%.
    pub unhealthy_less_than_or_equal_to: Option<Amount>,
    /// How many may be unhealthy, such as [3-5]. It takes precedence.
    #[schemars(pattern(r"^\[[0-9]{1,9}-[0-9]{1,9}\]$"))]
    pub unhealthy_in_range: Option<String>,
}

#[apply(model)]
pub struct MachineHealthCheckStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// How many Machines are checked.
    pub expected_machines: Option<i32>,
    /// How many of them are healthy.
    pub current_healthy: Option<i32>,
    /// How many more may be unhealthy before remediation stops.
    pub remediations_allowed: Option<i32>,
    /// Their names.
    pub targets: Vec<String>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}
