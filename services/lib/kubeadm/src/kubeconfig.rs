//! Kubeconfigs with a client certificate.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{pki::KeyPair, yaml};

/// A self-contained kubeconfig for the API server at `endpoint` (`host:port`).
pub fn kubeconfig(cluster: &str, endpoint: &str, ca: &str, user: &str, client: &KeyPair) -> String {
    let context = format!("{user}@{cluster}");
    yaml::document(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": {
            "server": format!("https://{endpoint}"),
            "certificate-authority-data": BASE64_STANDARD.encode(ca),
        }}],
        "users": [{"name": user, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(&client.certificate),
            "client-key-data": BASE64_STANDARD.encode(&client.key),
        }}],
        "contexts": [{"name": context, "context": {"cluster": cluster, "user": user}}],
        "current-context": context,
    }))
}
