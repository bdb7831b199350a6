//! `MachineDeployment` and `MachineSet`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use macro_rules_attribute::apply;

use crate::{
    Refused, choice,
    conditions::Conditions,
    machine::MachineSpec,
    model,
    replicas::{ReplicaCounts, TemplateMeta},
};

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachineDeployment", namespaced)]
#[kube(status = "MachineDeploymentStatus", shortname = "md", derive = "Default")]
#[kube(doc = "A group of workers, kept through MachineSets.")]
pub struct MachineDeploymentSpec {
    #[serde(flatten)]
    pub set: MachineSetSpec,
    /// Holds back rollouts. Scaling goes on.
    pub paused: Option<bool>,
    pub remediation: Option<Refused>,
    pub rollout: Option<Refused>,
}

#[apply(model)]
pub struct MachineDeploymentStatus {
    #[serde(flatten)]
    pub group: GroupStatus,
    /// How the number of Machines compares with the wanted one.
    pub phase: Option<DeploymentPhase>,
}

#[apply(choice)]
pub enum DeploymentPhase {
    ScalingUp,
    ScalingDown,
    Running,
    Failed,
    Unknown,
}

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachineSet", namespaced)]
#[kube(status = "GroupStatus", shortname = "ms", derive = "Default")]
#[kube(doc = "A number of Machines made from one template.")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.clusterName == self.template.spec.clusterName",
        "message": "clusterName and template.spec.clusterName must be equal",
    },
]))]
pub struct MachineSetSpec {
    /// The Cluster that the Machines belong to, in the same namespace.
    #[schemars(length(min = 1, max = 63))]
    pub cluster_name: String,
    /// How many Machines to keep. The default is 1.
    #[schemars(range(min = 0, max = 10_000))]
    pub replicas: Option<i32>,
    /// Labels that all its Machines carry. When empty, the object's name is used.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub selector: Option<LabelSelector>,
    /// What each Machine is made from.
    pub template: MachineTemplate,
    pub deletion: Option<Refused>,
    pub machine_naming: Option<Refused>,
}

impl MachineSetSpec {
    pub fn desired(&self) -> i32 {
        self.replicas.unwrap_or(1)
    }
}

#[apply(model)]
pub struct MachineTemplate {
    pub metadata: Option<TemplateMeta>,
    /// The Machine's spec, with references to templates in place of objects.
    pub spec: MachineSpec,
}

/// The state of a group of Machines.
#[apply(model)]
pub struct GroupStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    #[serde(flatten)]
    pub counts: ReplicaCounts,
    /// A label selector for the Machines, as the scale subresource wants it.
    pub selector: Option<String>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}
