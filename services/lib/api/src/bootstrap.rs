//! `KubeadmConfig` and `KubeadmConfigTemplate`.

use kube::CustomResource;
use macro_rules_attribute::apply;

use crate::{
    Opaque, Refused, choice,
    conditions::Conditions,
    kubeadm::{ClusterConfiguration, InitConfiguration, JoinConfiguration, TokenDiscovery},
    model,
    replicas::TemplateMeta,
};

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "bootstrap.cluster.x-k8s.io", version = "v1beta2", kind = "KubeadmConfig")]
#[kube(namespaced, status = "KubeadmConfigStatus", derive = "Default")]
#[kube(doc = "How kubeadm and cloud-init turn one Machine's host into a Node.")]
pub struct KubeadmConfigSpec {
    /// Settings of the whole cluster. Used by the Machine that runs `kubeadm init`.
    pub cluster_configuration: Option<ClusterConfiguration>,
    /// Settings of the Machine that runs `kubeadm init`.
    pub init_configuration: Option<InitConfiguration>,
    /// Settings of a Machine that runs `kubeadm join`.
    pub join_configuration: Option<JoinConfiguration>,
    /// Files to write before any command runs.
    pub files: Vec<File>,
    /// Shell commands to run early in every boot.
    pub boot_commands: Vec<String>,
    /// Shell commands to run before kubeadm.
    pub pre_kubeadm_commands: Vec<String>,
    /// Shell commands to run after kubeadm, whether or not it succeeded.
    pub post_kubeadm_commands: Vec<String>,
    /// The format of the bootstrap data.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == 'cloud-config'",
        "message": "Slipway supports only cloud-config",
    }]))]
    pub format: Option<String>,
    /// kubeadm's log level.
    pub verbosity: Option<i32>,
    pub disk_setup: Option<Refused>,
    pub ignition: Option<Refused>,
    pub mounts: Option<Refused<Vec<Vec<String>>>>,
    pub ntp: Option<Refused>,
    pub users: Option<Refused<Vec<Opaque>>>,
}

#[apply(model)]
pub struct File {
    /// The absolute path on the host.
    pub path: String,
    /// The owner, as `user:group`.
    pub owner: Option<String>,
    /// The mode, in octal, such as "0640".
    pub permissions: Option<String>,
    /// How `content` is encoded.
    pub encoding: Option<Encoding>,
    /// Adds to the file instead of replacing it.
    pub append: Option<bool>,
    /// What to write.
    pub content: Option<String>,
    pub content_format: Option<Refused<String>>,
    pub content_from: Option<Refused>,
}

#[apply(choice)]
pub enum Encoding {
    #[serde(rename = "base64")]
    Base64,
    #[serde(rename = "gzip")]
    Gzip,
    #[serde(rename = "gzip+base64")]
    GzipBase64,
}

#[apply(model)]
pub struct KubeadmConfigStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// Milestones of the data's creation. They never go back to false.
    pub initialization: Option<BootstrapInitialization>,
    /// The Secret that holds the bootstrap data.
    pub data_secret_name: Option<String>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}

#[apply(model)]
pub struct BootstrapInitialization {
    /// The bootstrap data exists.
    pub data_secret_created: Option<bool>,
}

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "bootstrap.cluster.x-k8s.io", version = "v1beta2", kind = "KubeadmConfigTemplate")]
#[kube(namespaced, doc = "A KubeadmConfig to copy for each Machine of a group.")]
pub struct KubeadmConfigTemplateSpec {
    /// What each copy is made from.
    pub template: ConfigTemplate,
}

#[apply(model)]
pub struct ConfigTemplate {
    pub metadata: Option<TemplateMeta>,
    /// The spec of each copy.
    pub spec: Option<KubeadmConfigSpec>,
}

impl KubeadmConfig {
    /// How its Machine finds and trusts the cluster, as far as that has been filled in.
    pub fn token_discovery(&self) -> Option<&TokenDiscovery> {
        self.spec.join_configuration.as_ref()?.discovery.as_ref()?.bootstrap_token.as_ref()
    }
}
