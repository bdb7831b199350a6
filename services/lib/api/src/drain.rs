//! `MachineDrainRule`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use macro_rules_attribute::apply;

use crate::{choice, model, validation};

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachineDrainRule", namespaced)]
#[kube(derive = "Default", doc = "How some Pods are drained. The first rule by name applies.")]
pub struct MachineDrainRuleSpec {
    /// What is done with the Pods.
    pub drain: Treatment,
    /// The Machines, in this namespace, that it is for. If empty, all of them.
    #[schemars(length(max = 32))]
    pub machines: Vec<MachineSelector>,
    /// The Pods that it is for. If empty, all of them.
    #[schemars(length(max = 32))]
    pub pods: Vec<PodSelector>,
}

#[apply(model)]
#[derive(Copy)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.behavior == 'Drain' || !has(self.order)",
    "message": "order is only for the behavior Drain",
}]))]
pub struct Treatment {
    /// Whether they are evicted, left alone, or waited for.
    pub behavior: Behavior,
    /// Lower orders go first, and each is gone before the next begins. The default is 0.
    pub order: Option<i32>,
}

#[apply(choice)]
#[derive(Default)]
pub enum Behavior {
    #[default]
    Drain,
    Skip,
    WaitCompleted,
}

#[apply(model)]
pub struct MachineSelector {
    /// The Machine's labels.
    #[schemars(transform = validation::selector)]
    pub selector: Option<LabelSelector>,
    /// Its Cluster's labels.
    #[schemars(transform = validation::selector)]
    pub cluster_selector: Option<LabelSelector>,
}

#[apply(model)]
pub struct PodSelector {
    /// The Pod's labels.
    #[schemars(transform = validation::selector)]
    pub selector: Option<LabelSelector>,
    /// Its Namespace's labels.
    #[schemars(transform = validation::selector)]
    pub namespace_selector: Option<LabelSelector>,
}
