//! Why bootstrap data cannot be made. No message quotes what a Secret holds.

use crate::{pki, versions::OLDEST_MINOR};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Slipway supports only cloud-config, and not Ignition")]
    Ignition,
    #[error("the Kubernetes version must be v1.{OLDEST_MINOR} or later, and is {0:?}")]
    Version(String),
    #[error("{0} needs Kubernetes v1.31 or later, whose kubeadm reads v1beta4")]
    NeedsV1beta4(String),
    #[error("Secret {secret} does not exist, or lacks the key {key}")]
    Missing { secret: String, key: String },
    #[error("Secret {secret} holds no text under the key {key}")]
    NotText { secret: String, key: String },
    #[error("Secret {secret}")]
    KeyPair { secret: String, source: pki::Error },
    #[error("the ClusterConfiguration in kubeadm-config is no YAML object")]
    StoredConfiguration,
    #[error("the template for {path} {problem}")]
    Template { path: String, problem: String },
}
