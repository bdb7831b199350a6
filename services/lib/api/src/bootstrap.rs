//! `KubeadmConfig` and `KubeadmConfigTemplate`.

use kube::CustomResource;
use macro_rules_attribute::apply;

use crate::{
    Refused,
    conditions::Conditions,
    discovery::{Discovery, TokenDiscovery},
    host::{DiskSetup, File, Ntp, SecretKey, User},
    kubeadm::{ClusterConfiguration, ExternalEtcd, InitConfiguration, JoinConfiguration},
    model,
    replicas::TemplateMeta,
    secret::Purpose,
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
    #[schemars(length(max = 200), extend("x-kubernetes-validations" = [{
        "rule": "self.all(file, self.exists_one(other, other.path == file.path))",
        "message": "has the same path twice",
    }]))]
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
        "message": "Slipway supports only cloud-config, and not Ignition",
    }]))]
    pub format: Option<String>,
    /// kubeadm's log level.
    pub verbosity: Option<i32>,
    /// Partitions and file systems to make.
    pub disk_setup: Option<DiskSetup>,
    /// File systems to mount, each as the fields of a line of /etc/fstab.
    pub mounts: Vec<Vec<String>>,
    /// How the clock is kept.
    pub ntp: Option<Ntp>,
    /// Accounts to create.
    #[schemars(length(max = 100))]
    pub users: Vec<User>,
    pub ignition: Option<Refused>,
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
        self.spec.discovery()?.bootstrap_token.as_ref()
    }
}

impl KubeadmConfigSpec {
    pub fn discovery(&self) -> Option<&Discovery> {
        self.join_configuration.as_ref()?.discovery.as_ref()
    }

    pub fn external_etcd(&self) -> Option<&ExternalEtcd> {
        self.cluster_configuration.as_ref()?.etcd.as_ref()?.external.as_ref()
    }

    /// The Secrets whose keys all control-plane machines share.
    pub fn shared_keys(&self) -> Vec<Purpose> {
        let client = self.external_etcd().map(|_| Purpose::ApiserverEtcdClient);
        Purpose::KEY_PAIRS.into_iter().chain(client).collect()
    }

    /// Whether that Secret has to come from the user, as it belongs to an etcd of theirs.
    pub fn is_brought(&self, purpose: Purpose) -> bool {
        self.external_etcd().is_some()
            && matches!(purpose, Purpose::Etcd | Purpose::ApiserverEtcdClient)
    }

    /// The user's Secrets that files and passwords come from.
    pub fn sources(&self) -> impl Iterator<Item = &SecretKey> {
        let files = self.files.iter().filter_map(|file| file.content_from.as_ref());
        let passwords = self.users.iter().filter_map(|user| user.passwd_from.as_ref());
        files.chain(passwords).map(|source| &source.secret)
    }
}
