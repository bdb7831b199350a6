//! `MachineDeployment` and `MachineSet`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use macro_rules_attribute::apply;

use crate::{
    choice,
    conditions::Conditions,
    machine::MachineSpec,
    model,
    replicas::{MachineNaming, ReplicaCounts, TemplateMeta, VersionCount},
    rollout::{Amount, Rollout, SetDeletion},
    validation,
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
    /// How unhealthy Machines are replaced.
    pub remediation: Option<WorkerRemediation>,
    /// When and how Machines are replaced.
    pub rollout: Option<Rollout>,
}

#[apply(model)]
pub struct WorkerRemediation {
    /// How many may be on their way out at once. By default, all.
    pub max_in_flight: Option<Amount>,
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
    {
        "rule": "!has(self.selector) || !has(self.selector.matchLabels) || \
            self.selector.matchLabels.all(key, key == 'cluster.x-k8s.io/cluster-name' || \
                self.template.?metadata.?labels[?key].hasValue() && \
                self.template.metadata.labels[key] == self.selector.matchLabels[key])",
        "message": "does not match the template's labels",
        "fieldPath": ".selector.matchLabels",
    },
    {
        "rule": "!has(self.selector) || !has(self.selector.matchExpressions) || \
            self.selector.matchExpressions.all(it, it.key == 'cluster.x-k8s.io/cluster-name' || \
                (it.operator in ['In', 'Exists']) == (\
                    self.template.?metadata.?labels[?it.key].hasValue() && \
                    (!it.operator.endsWith('In') || \
                        self.template.metadata.labels[it.key] in it.values)))",
        "message": "do not match the template's labels",
        "fieldPath": ".selector.matchExpressions",
    },
    {
        "rule": "!has(self.template.spec.taints) || \
            self.template.spec.taints.all(it, it.key != 'node-role.kubernetes.io/control-plane')",
        "message": "cannot include the control plane's",
        "fieldPath": ".template.spec.taints",
    },
]))]
pub struct MachineSetSpec {
    /// The Cluster that the Machines belong to, in the same namespace.
    #[schemars(length(min = 1, max = 63))]
    pub cluster_name: String,
    /// How many Machines to keep. The default is 1, or the least that cluster-autoscaler's
    /// annotations allow.
    #[schemars(range(min = 0, max = 10_000))]
    pub replicas: Option<i32>,
    /// Labels that all its Machines carry. When empty, the object's name is used.
    #[schemars(transform = validation::selector)]
    pub selector: Option<LabelSelector>,
    /// What each Machine is made from.
    pub template: MachineTemplate,
    /// Which Machines go when there are too many.
    pub deletion: Option<SetDeletion>,
    /// How new Machines are named.
    pub machine_naming: Option<MachineNaming>,
}

impl MachineSetSpec {
    pub fn desired(&self) -> i32 {
        self.replicas.unwrap_or(1)
    }

    pub fn wanted(&self) -> usize {
        self.desired().try_into().unwrap_or(0)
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
    /// Their Kubernetes versions, oldest first.
    #[schemars(extend("x-kubernetes-list-type" = "map"))]
    #[schemars(extend("x-kubernetes-list-map-keys" = ["version"]))]
    pub versions: Vec<VersionCount>,
    /// A label selector for the Machines, as the scale subresource wants it.
    pub selector: Option<String>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}
