//! `ClusterResourceSet` and `ClusterResourceSetBinding`.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use kube::CustomResource;
use macro_rules_attribute::apply;

use crate::{choice, conditions::Conditions, model, validation};

/// A Secret of any other type is never copied into a workload cluster.
pub const SECRET_TYPE: &str = "addons.cluster.x-k8s.io/resource-set";

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "addons.cluster.x-k8s.io", version = "v1beta2", kind = "ClusterResourceSet")]
#[kube(namespaced, status = "ClusterResourceSetStatus", derive = "Default")]
#[kube(doc = "Manifests to apply to clusters, as soon as their API servers answer.")]
pub struct ClusterResourceSetSpec {
    /// Selects among the Clusters of the same namespace.
    #[schemars(transform = validation::narrow_selector, transform = validation::immutable)]
    pub cluster_selector: LabelSelector,
    /// Each value in these holds manifests.
    #[schemars(length(min = 1, max = 100))]
    pub resources: Vec<Source>,
    /// ApplyOnce only creates. Reconcile applies a resource again when it changes.
    #[schemars(extend("default" = "ApplyOnce"), transform = validation::immutable)]
    pub strategy: Option<Strategy>,
}

#[apply(model)]
#[derive(Eq, Hash)]
pub struct Source {
    /// A Secret must have the type addons.cluster.x-k8s.io/resource-set.
    pub kind: SourceKind,
    /// Its name, in the same namespace.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[apply(choice)]
#[derive(Default, Hash)]
pub enum SourceKind {
    #[default]
    ConfigMap,
    Secret,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

#[apply(choice)]
#[derive(Default)]
pub enum Strategy {
    #[default]
    ApplyOnce,
    Reconcile,
}

#[apply(model)]
pub struct ClusterResourceSetStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}

/// A binding keeps its record in its spec, so that it survives a move.
pub type NoStatus = ();

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "addons.cluster.x-k8s.io", version = "v1beta2", kind = "ClusterResourceSetBinding")]
#[kube(namespaced, status = "NoStatus", derive = "Default")]
#[kube(doc = "What has been applied to the Cluster of the same name.")]
pub struct ClusterResourceSetBindingSpec {
    /// The Cluster, in the same namespace.
    #[schemars(length(min = 1, max = 63), transform = validation::immutable)]
    pub cluster_name: String,
    /// One entry for each ClusterResourceSet.
    #[schemars(length(max = 100))]
    pub bindings: Vec<SetBinding>,
}

#[apply(model)]
pub struct SetBinding {
    /// The ClusterResourceSet.
    pub cluster_resource_set_name: String,
    /// Those of its resources that have been tried.
    pub resources: Vec<Attempt>,
}

#[apply(model)]
pub struct Attempt {
    #[serde(flatten)]
    pub source: Source,
    /// Whether all of its objects were accepted.
    pub applied: bool,
    /// Of its values, in the order of their keys.
    pub hash: Option<String>,
    /// When it was last applied.
    pub last_applied_time: Option<Time>,
}

impl ClusterResourceSetBindingSpec {
    pub fn of_set(&self, set: &str) -> Option<&SetBinding> {
        self.bindings.iter().find(|binding| binding.cluster_resource_set_name == set)
    }

    /// The attempt on record, if it succeeded.
    pub fn applied(&self, set: &str, source: &Source) -> Option<&Attempt> {
        self.of_set(set)?.resources.iter().find(|it| it.source == *source && it.applied)
    }

    pub fn record(&mut self, set: &str, attempt: Attempt) {
        for binding in self.bindings.iter_mut().filter(|it| it.cluster_resource_set_name == set) {
            match binding.resources.iter_mut().find(|it| it.source == attempt.source) {
                Some(earlier) => *earlier = attempt.clone(),
                None => binding.resources.push(attempt.clone()),
            }
        }
    }
}
