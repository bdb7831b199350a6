//! Kubeconfigs.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use slipway_api::discovery::Kubeconfig;

use crate::{pki::KeyPair, yaml};

/// A self-contained kubeconfig for the API server at `endpoint` (`host:port`).
pub fn kubeconfig(cluster: &str, endpoint: &str, ca: &str, user: &str, client: &KeyPair) -> String {
    let server = json!({
        "server": format!("https://{endpoint}"),
        "certificate-authority-data": BASE64_STANDARD.encode(ca),
    });
    let credentials = json!({
        "client-certificate-data": BASE64_STANDARD.encode(&client.certificate),
        "client-key-data": BASE64_STANDARD.encode(&client.key),
    });
    document((cluster, server), (user, credentials))
}

/// The user's kubeconfig for a joining host, with the cluster's endpoint and CA as its defaults.
pub(crate) fn for_discovery(given: &Kubeconfig, endpoint: &str, ca: &str) -> String {
    let server = given.cluster.clone().unwrap_or_default();
    // A client refuses to have a CA and skip verification too.
    let ca = (server.insecure_skip_tls_verify != Some(true)).then(|| BASE64_STANDARD.encode(ca));
    let server = json!({
        "server": server.server.unwrap_or(format!("https://{endpoint}")),
        "tls-server-name": server.tls_server_name,
        "insecure-skip-tls-verify": server.insecure_skip_tls_verify,
        "certificate-authority-data": server.certificate_authority_data.or(ca),
        "proxy-url": server.proxy_url,
    });
    let exec = given.user.exec.clone().map(|mut exec| {
        exec.api_version.get_or_insert("client.authentication.k8s.io/v1".into());
        let mut exec = json!(exec);
        exec["interactiveMode"] = "Never".into();
        exec
    });
    let user = json!({"auth-provider": given.user.auth_provider, "exec": exec});
    document(("default", server), ("default", user))
}

fn document((cluster, server): (&str, Value), (user, credentials): (&str, Value)) -> String {
    let context = format!("{user}@{cluster}");
    yaml::document(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": server}],
        "users": [{"name": user, "user": credentials}],
        "contexts": [{"name": context, "context": {"cluster": cluster, "user": user}}],
        "current-context": context,
    }))
}
