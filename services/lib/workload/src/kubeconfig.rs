//! Kubeconfigs from Secrets. Tenants write those, so they run no command and read no file.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::Uri;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, Config, config::Kubeconfig};
use slipway_api::secret;

use crate::certificate::validity;

/// Never quotes the kubeconfig, which holds credentials.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum KubeconfigError {
    #[error("the key `value` does not hold a kubeconfig")]
    Malformed,
    #[error("the kubeconfig has no usable {0}")]
    Lacks(&'static str),
    #[error("the kubeconfig sets {0}, which is not allowed in a Secret")]
    Forbidden(&'static str),
}

/// The current context of the kubeconfig in a cluster's Secret.
pub struct Access {
    /// Nothing is dialled before its first request.
    pub client: Client,
    pub destination: Destination,
    /// When half the life of its client certificate is over.
    pub half_life: Option<Timestamp>,
}

/// What stays the same when a kubeconfig's credentials are renewed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Destination {
    server: Uri,
    /// In DER.
    pub(crate) authorities: Arc<[Vec<u8>]>,
}

pub fn access(secret: &Secret) -> Result<Access, KubeconfigError> {
    use KubeconfigError::{Forbidden, Lacks, Malformed};

    let text = secret::text(secret, secret::VALUE).ok_or(Malformed)?;
    let Kubeconfig { contexts, current_context, clusters, auth_infos, .. } =
        Kubeconfig::from_yaml(text).map_err(|_| Malformed)?;
    let context = contexts.into_iter().find(|entry| Some(&entry.name) == current_context.as_ref());
    let context = context.and_then(|entry| entry.context).ok_or(Lacks("current-context"))?;
    let cluster = clusters.into_iter().find(|entry| entry.name == context.cluster);
    let cluster = cluster.and_then(|entry| entry.cluster).ok_or(Lacks("cluster"))?;
    let user = auth_infos.into_iter().find(|entry| Some(&entry.name) == context.user.as_ref());
    let user = user.and_then(|entry| entry.auth_info).ok_or(Lacks("user"))?;

    let forbidden = [
        ("exec", user.exec.is_some()),
        ("auth-provider", user.auth_provider.is_some()),
        ("tokenFile", user.token_file.is_some()),
        ("client-certificate", user.client_certificate.is_some()),
        ("client-key", user.client_key.is_some()),
        ("certificate-authority", cluster.certificate_authority.is_some()),
        ("insecure-skip-tls-verify", cluster.insecure_skip_tls_verify == Some(true)),
        ("proxy-url", cluster.proxy_url.is_some()),
    ];
    if let Some((key, _)) = forbidden.into_iter().find(|&(_, is_set)| is_set) {
        return Err(Forbidden(key));
    }

    let server = cluster.server.filter(|server| server.starts_with("https://"));
    let server: Uri = server.and_then(|server| server.parse().ok()).ok_or(Lacks("https server"))?;
    let authorities = cluster
        .certificate_authority_data
        .and_then(|data| pem::parse_many(BASE64_STANDARD.decode(data).ok()?).ok())
        .ok_or(Lacks("certificate-authority-data"))?;
    let authorities: Vec<_> = authorities.into_iter().map(pem::Pem::into_contents).collect();
    let half_life = user.client_certificate_data.as_ref().and_then(|data| {
        let life = validity(pem::parse(BASE64_STANDARD.decode(data).ok()?).ok()?.contents())?;
        Some(life.start + life.end.duration_since(life.start) / 2)
    });
    let mut config = Config::new(server.clone());
    config.root_cert = Some(authorities.clone());
    config.tls_server_name = cluster.tls_server_name;
    config.auth_info = user;
    let client =
        slipway_apiserver::client(config).map_err(|_| Lacks("certificates or credentials"))?;
    Ok(Access {
        client,
        destination: Destination { server, authorities: authorities.into() },
        half_life,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn refusal(cluster: Value, user: Value) -> Option<KubeconfigError> {
        let kubeconfig = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user}],
        });
        access(&secret::holding([(secret::VALUE, kubeconfig.to_string())])).err()
    }

    #[test]
    fn a_tenant_cannot_have_a_command_run_or_a_file_read() {
        for (key, value) in [
            ("exec", json!({"command": "false"})),
            ("auth-provider", json!({"name": "gcp"})),
            ("tokenFile", json!("token")),
            ("client-certificate", json!("tls.crt")),
            ("client-key", json!("tls.key")),
        ] {
            assert_eq!(
                refusal(json!({}), json!({key: value})),
                Some(KubeconfigError::Forbidden(key))
            );
        }
        assert_eq!(
            refusal(json!({"certificate-authority": "ca.crt"}), json!({})),
            Some(KubeconfigError::Forbidden("certificate-authority"))
        );
    }

    #[test]
    fn credentials_are_never_sent_in_the_clear() {
        assert_eq!(
            refusal(json!({"server": "http://127.0.0.1:1"}), json!({"token": "t"})),
            Some(KubeconfigError::Lacks("https server"))
        );
    }
}
