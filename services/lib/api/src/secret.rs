//! A cluster's Secrets.

use k8s_openapi::{ByteString, api::core::v1::Secret};

/// The type of the Secrets that Slipway generates.
pub const TYPE: &str = "cluster.x-k8s.io/secret";
/// The key of a kubeconfig, and of bootstrap data.
pub const VALUE: &str = "value";
pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";

/// What one of a cluster's Secrets is for, which is also the end of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Purpose {
    Ca,
    Etcd,
    Proxy,
    Sa,
    /// The API servers' certificate for an external etcd.
    ApiserverEtcdClient,
    Kubeconfig,
}

impl Purpose {
    /// The key pairs that all control-plane machines of a cluster share.
    pub const KEY_PAIRS: [Self; 4] = [Self::Ca, Self::Etcd, Self::Proxy, Self::Sa];

    pub fn name(self, cluster: &str) -> String {
        format!("{cluster}-{self}")
    }
}

/// A Secret of [`TYPE`] with these entries and no metadata.
pub fn holding<const N: usize>(entries: [(&str, String); N]) -> Secret {
    let data = entries.map(|(key, value)| (key.into(), ByteString(value.into())));
    Secret { type_: Some(TYPE.into()), data: Some(data.into()), ..Secret::default() }
}

pub fn text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}
