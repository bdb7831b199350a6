//! Taints that a Machine puts on its Node.

use k8s_openapi::api::core::v1::Taint;
use macro_rules_attribute::apply;

use crate::{choice, model, validation::LABEL_VALUE};

#[apply(model)]
pub struct MachineTaint {
    /// The taint's key.
    #[schemars(length(min = 1, max = 317), extend("x-kubernetes-validations" = [{
        "rule": "!format.qualifiedName().validate(self).hasValue()",
        "message": "must be a name with an optional DNS prefix",
    }, {
        "rule": "self == 'node.kubernetes.io/out-of-service' || !(\
            self.startsWith('node.kubernetes.io/') || \
            self.startsWith('node.cloudprovider.kubernetes.io/') || \
            self in ['node.cluster.x-k8s.io/uninitialized', \
                'node.cluster.x-k8s.io/outdated-revision', 'node-role.kubernetes.io/master'])",
        "message": "is reserved for Kubernetes or Cluster API",
    }]))]
    pub key: String,
    /// Its value.
    #[schemars(length(min = 1, max = 63), pattern(LABEL_VALUE))]
    pub value: Option<String>,
    /// What it does to Pods that do not tolerate it.
    pub effect: Effect,
    /// Always keeps it on the Node. OnInitialization sets it once, for someone else to lift.
    pub propagation: Propagation,
}

#[apply(choice)]
#[derive(Default, strum::Display)]
pub enum Effect {
    #[default]
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[apply(choice)]
#[derive(Default)]
pub enum Propagation {
    #[default]
    Always,
    OnInitialization,
}

impl From<&MachineTaint> for Taint {
    fn from(MachineTaint { key, value, effect, .. }: &MachineTaint) -> Self {
        Self {
            key: key.clone(),
            value: value.clone(),
            effect: effect.to_string(),
            time_added: None,
        }
    }
}
