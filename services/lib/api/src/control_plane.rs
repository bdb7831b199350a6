//! `KubeadmControlPlane`.

use kube::CustomResource;
use macro_rules_attribute::apply;

use crate::{
    Opaque, Refused, bootstrap::KubeadmConfigSpec, contract::Reference, machine::VERSION_PATTERN,
    model, replicas::TemplateMeta, workers::GroupStatus,
};

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "controlplane.cluster.x-k8s.io", version = "v1beta2", namespaced)]
#[kube(kind = "KubeadmControlPlane", status = "KubeadmControlPlaneStatus")]
#[kube(shortname = "kcp", derive = "Default")]
#[kube(doc = "A control plane of Machines that kubeadm sets up, each with an etcd member.")]
pub struct KubeadmControlPlaneSpec {
    /// How many Machines to keep. The default is 1.
    #[schemars(range(min = 1))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self % 2 == 1",
        "message": "must be odd, because each Machine runs an etcd member",
    }]))]
    pub replicas: Option<i32>,
    /// The Kubernetes version, such as v1.34.3.
    #[schemars(pattern(VERSION_PATTERN))]
    pub version: String,
    /// What each Machine is made from.
    pub machine_template: ControlPlaneMachineTemplate,
    /// How each Machine is set up.
    pub kubeadm_config_spec: Option<KubeadmConfigSpec>,
    pub machine_naming: Option<Refused>,
    pub remediation: Option<Refused>,
    pub rollout: Option<Refused>,
}

#[apply(model)]
pub struct ControlPlaneMachineTemplate {
    pub metadata: Option<TemplateMeta>,
    /// The parts of a Machine's spec that a control plane leaves open.
    pub spec: ControlPlaneMachineSpec,
}

#[apply(model)]
pub struct ControlPlaneMachineSpec {
    /// The template for each Machine's host.
    pub infrastructure_ref: Reference,
    pub deletion: Option<Refused>,
    pub readiness_gates: Option<Refused<Vec<Opaque>>>,
    pub taints: Option<Refused<Vec<Opaque>>>,
}

#[apply(model)]
pub struct KubeadmControlPlaneStatus {
    #[serde(flatten)]
    pub group: GroupStatus,
    /// Milestones of the control plane's creation. They never go back to false.
    pub initialization: Option<ControlPlaneInitialization>,
    /// The lowest Kubernetes version among the Machines.
    pub version: Option<String>,
}

#[apply(model)]
pub struct ControlPlaneInitialization {
    /// `kubeadm init` has finished, and further Machines may join.
    pub control_plane_initialized: Option<bool>,
}

impl KubeadmControlPlane {
    pub fn desired(&self) -> i32 {
        self.spec.replicas.unwrap_or(1)
    }

    pub fn initialized(&self) -> bool {
        let initialization = self.status.as_ref().and_then(|status| status.initialization.as_ref());
        initialization.is_some_and(|done| done.control_plane_initialized == Some(true))
    }
}
