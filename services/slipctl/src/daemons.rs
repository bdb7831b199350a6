//! Finds the daemons, and calls them with the credentials of the user's kubeconfig.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Config,
    config::{AuthInfo, KubeConfigOptions, Kubeconfig},
};
use secrecy::ExposeSecret;
use slipway_api::names::{DIRECTORY, NAMESPACE};
use slipway_peer::{Credentials, Dialer, Peer};
use tonic::{Status, transport::Identity};

pub struct Daemons {
    config: Config,
    directory: BTreeMap<String, String>,
}

impl Daemons {
    pub async fn find(
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
    ) -> anyhow::Result<Self> {
        let file = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        let config = Config::from_custom_kubeconfig(
            file,
            &KubeConfigOptions { context, ..Default::default() },
        )
        .await?;
        let directory =
            Api::<ConfigMap>::namespaced(slipway_apiserver::client(config.clone())?, NAMESPACE)
                .get(DIRECTORY)
                .await
                .with_context(|| format!("cannot find Slipway at {}", config.cluster_url))?;
        Ok(Self { config, directory: directory.data.unwrap_or_default() })
    }

    pub fn default_namespace(&self) -> &str {
        &self.config.default_namespace
    }

    pub fn connect(&self, daemon: &str) -> anyhow::Result<Peer> {
        let entry = |key| {
            self.directory.get(key).with_context(|| format!("ConfigMap {DIRECTORY} lacks {key}"))
        };
        let credentials = credentials(&self.config.auth_info)?;
        Ok(Dialer::new(entry(daemon)?, entry("ca.crt")?.as_bytes(), credentials)?.any())
    }
}

/// Makes an error that says which daemon failed.
pub fn failed(daemon: &str) -> impl Fn(Status) -> anyhow::Error {
    move |status| anyhow!("{daemon}: {}", slipway_peer::cause(&status))
}

fn credentials(user: &AuthInfo) -> anyhow::Result<Credentials> {
    // The daemons would see the user, and not whom the user means to act as.
    if user.impersonate.is_some() {
        bail!("a kubeconfig that impersonates is not supported");
    }
    let pem = |data: Option<&str>, file: &Option<String>| match (data, file) {
        (Some(data), _) => Ok(Some(BASE64_STANDARD.decode(data)?)),
        (None, Some(file)) => fs::read(file).map(Some).with_context(|| file.clone()),
        (None, None) => Ok(None),
    };
    let certificate = pem(user.client_certificate_data.as_deref(), &user.client_certificate)?;
    let key =
        pem(user.client_key_data.as_ref().map(ExposeSecret::expose_secret), &user.client_key)?;
    Ok(match (certificate.zip(key), &user.token, &user.token_file) {
        (Some((certificate, key)), ..) => {
            Credentials::Certificate(Identity::from_pem(certificate, key))
        }
        (_, Some(token), _) => Credentials::Token(token.expose_secret().into()),
        (.., Some(file)) => Credentials::TokenFile(file.into()),
        _ => bail!(
            "the kubeconfig's user has no token and no client certificate; plugins are not supported"
        ),
    })
}
