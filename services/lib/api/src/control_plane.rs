//! `KubeadmControlPlane`.

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use macro_rules_attribute::apply;
use serde_json::{Value, json};

use crate::{
    bootstrap::KubeadmConfigSpec,
    contract::Reference,
    gates::Gate,
    machine::{DeletionTimeouts, VERSION_PATTERN},
    model,
    replicas::{MachineNaming, TemplateMeta},
    rollout::{Amount, ControlPlaneRollout},
    taints::MachineTaint,
    validation,
    workers::GroupStatus,
};

const HEALTH_TIMEOUT: &str = "controlPlaneComponentHealthCheckSeconds";

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "controlplane.cluster.x-k8s.io", version = "v1beta2", namespaced)]
#[kube(kind = "KubeadmControlPlane", status = "KubeadmControlPlaneStatus")]
#[kube(shortname = "kcp", derive = "Default")]
#[kube(doc = "A control plane of Machines that kubeadm sets up, each with an etcd member.")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.?replicas.orValue(1) % 2 == 1 || \
        self.?kubeadmConfigSpec.?clusterConfiguration.?etcd.?external.hasValue()",
    "message": "must be odd, because each Machine runs an etcd member",
    "fieldPath": ".replicas",
}, {
    "rule": "self.?replicas.orValue(1) >= 3 || \
        self.?rollout.?strategy.?rollingUpdate.?maxSurge.orValue(1) != 0",
    "message": "must be at least 3 when maxSurge is 0",
    "fieldPath": ".replicas",
}, {
    "rule": "self.?rollout.?before.?certificatesExpiryDays.orValue(0) < \
        self.?kubeadmConfigSpec.?clusterConfiguration.?certificateValidityPeriodDays.orValue(365)",
    "message": "must be less than certificateValidityPeriodDays, or a new Machine is due at once",
    "fieldPath": ".rollout.before.certificatesExpiryDays",
}, {
    "rule": format!(
        "self.?kubeadmConfigSpec.?initConfiguration.?timeouts.?{HEALTH_TIMEOUT} == \
        self.?kubeadmConfigSpec.?joinConfiguration.?timeouts.?{HEALTH_TIMEOUT}"
    ),
    "message": format!("timeouts.{HEALTH_TIMEOUT} must be the same for init and join"),
    "fieldPath": ".kubeadmConfigSpec",
}, {
    "rule": "self.?kubeadmConfigSpec.?clusterConfiguration.?etcd.?external.hasValue() == \
        oldSelf.?kubeadmConfigSpec.?clusterConfiguration.?etcd.?external.hasValue()",
    "message": "cannot change between local and external",
    "fieldPath": ".kubeadmConfigSpec.clusterConfiguration.etcd",
},
    frozen("controlPlaneEndpoint"),
    frozen("certificatesDir"),
    frozen("caCertificateValidityPeriodDays"),
]))]
pub struct KubeadmControlPlaneSpec {
    /// How many Machines to keep. The default is 1.
    #[schemars(range(min = 1))]
    #[schemars(extend("default" = 1))]
    pub replicas: Option<i32>,
    /// The Kubernetes version, such as v1.34.3.
    #[schemars(length(max = 256), pattern(VERSION_PATTERN))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "int(self.split('.')[1]) <= int(oldSelf.split('.')[1]) + 1",
        "message": "cannot rise by more than one minor version at a time",
    }]))]
    pub version: String,
    /// What each Machine is made from.
    pub machine_template: ControlPlaneMachineTemplate,
    /// How each Machine is set up.
    pub kubeadm_config_spec: Option<KubeadmConfigSpec>,
    /// How new Machines are named.
    pub machine_naming: Option<MachineNaming>,
    /// What is done when the replacement of an unhealthy Machine is unhealthy too.
    pub remediation: Option<Retries>,
    /// When and how Machines are replaced.
    pub rollout: Option<ControlPlaneRollout>,
}

/// The rule for a field of `clusterConfiguration` that a running cluster depends on.
fn frozen(field: &str) -> Value {
    let path = format!("kubeadmConfigSpec.clusterConfiguration.{field}");
    // The API server cannot bound the cost of comparing optionals.
    let [has, had] =
        ["self", "oldSelf"].map(|it| format!("{it}.{path}").replace('.', ".?") + ".hasValue()");
    json!({
        "rule": format!("{has} ? {had} && self.{path} == oldSelf.{path} : !{had}"),
        "message": "cannot be changed",
        "fieldPath": format!(".{path}"),
    })
}

#[apply(model)]
#[derive(Copy)]
pub struct Retries {
    /// How often a replacement is replaced. By default, without end.
    pub max_retry: Option<i32>,
    /// The least time from one replacement to its retry. The default is 0.
    #[schemars(range(min = 0))]
    pub retry_period_seconds: Option<i32>,
    /// A failure this long after a replacement is a new one, and no retry. The default is 3600.
    #[schemars(range(min = 0))]
    pub min_healthy_period_seconds: Option<i32>,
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
    /// How long each stage of a Machine's deletion may take.
    pub deletion: Option<DeletionTimeouts>,
    /// Further conditions that a Machine is not Ready without.
    #[schemars(transform = validation::gates)]
    pub readiness_gates: Vec<Gate>,
    /// Taints to put on each Node.
    #[schemars(transform = validation::taints)]
    pub taints: Vec<MachineTaint>,
}

#[apply(model)]
pub struct KubeadmControlPlaneStatus {
    #[serde(flatten)]
    pub group: GroupStatus,
    /// Milestones of the control plane's creation. They never go back to false.
    pub initialization: Option<ControlPlaneInitialization>,
    /// The lowest Kubernetes version among the Machines.
    pub version: Option<String>,
    /// The latest replacement of an unhealthy Machine.
    pub last_remediation: Option<LastRemediation>,
}

#[apply(model)]
pub struct LastRemediation {
    /// The Machine that was unhealthy.
    pub machine: String,
    /// When it was deleted.
    pub time: Option<Time>,
    /// How many replacements had failed before.
    pub retry_count: i32,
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

    /// Whether a new Machine comes before an old one goes.
    pub fn surges(&self) -> bool {
        let strategy = self.spec.rollout.as_ref().and_then(|rollout| rollout.strategy.as_ref());
        let surge = strategy.and_then(|it| it.rolling_update.as_ref()?.max_surge.as_ref());
        surge != Some(&Amount::Count(0)) || self.desired() < 3
    }

    pub fn config(&self) -> &KubeadmConfigSpec {
        static EMPTY: LazyLock<KubeadmConfigSpec> = LazyLock::new(Default::default);
        self.spec.kubeadm_config_spec.as_ref().unwrap_or(&EMPTY)
    }

    pub fn initialized(&self) -> bool {
        let initialization = self.status.as_ref().and_then(|status| status.initialization.as_ref());
        initialization.is_some_and(|done| done.control_plane_initialized == Some(true))
    }
}
