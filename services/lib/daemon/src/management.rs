//! The first contact with the management cluster.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use slipway_apiserver::{explain, is_lasting};
use tracing::warn;

use crate::{Readiness, settings::Kubernetes};

const RETRY: Duration = Duration::from_millis(500);

pub async fn client(settings: &Kubernetes) -> anyhow::Result<Client> {
    let Some(path) = settings.kubeconfig.clone() else {
        let config = Config::incluster()
            .context("kubernetes.kubeconfig is not set, and this is not a Pod")?;
        return Ok(slipway_apiserver::client(config)?);
    };
    let key = format!("kubernetes.kubeconfig ({})", path.display());
    let load = async {
        let file = tokio::task::spawn_blocking(|| Kubeconfig::read_from(path)).await?;
        // The parser's own error quotes the lines around a mistake, which may hold credentials.
        let file = file.map_err(|error| match error {
            kube::config::KubeconfigError::ReadConfig(cause, _) => cause.into(),
            _ => anyhow::anyhow!("it is not a valid kubeconfig"),
        })?;
        anyhow::Ok(slipway_apiserver::client(
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?,
        )?)
    };
    load.await.context(key)
}

/// The CA of the client certificates that the API server accepts, which it publishes for this.
pub async fn client_ca(kube: &Client) -> kube::Result<Option<String>> {
    let config_maps = Api::<ConfigMap>::namespaced(kube.clone(), "kube-system");
    let published = config_maps.get_opt("extension-apiserver-authentication").await?;
    Ok(published.and_then(|map| map.data?.remove("client-ca-file")))
}

/// Waits for an API server that is not up yet, and fails if one refuses us.
pub async fn reach(kube: &Client, readiness: &Readiness) -> anyhow::Result<()> {
    readiness.not_ready("waiting for the API server's first answer");
    loop {
        match client_ca(kube).await {
            Ok(_) => return Ok(()),
            Err(error) if is_lasting(&error) => {
                return Err(error).context("cannot read the API server's client CA");
            }
            Err(error) => {
                let reason = format!("retrying the API server: {}", explain(&error));
                if readiness.not_ready(&reason) {
                    warn!(reason, "not ready");
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}
