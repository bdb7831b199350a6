//! The management cluster, as the user's kubeconfig leads to it.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

#[derive(Clone)]
pub struct Management {
    pub config: Config,
    pub kube: Client,
    /// The one that was asked for, or else the context's.
    pub namespace: String,
    /// What leads another command to the same cluster and namespace.
    pub flags: String,
}

impl Management {
    pub async fn open(
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
        namespace: Option<String>,
    ) -> anyhow::Result<Self> {
        let given = [
            ("kubeconfig", kubeconfig.as_ref().map(|it| it.display().to_string())),
            ("context", context.clone()),
        ];
        let quote = |(flag, value): (_, Option<String>)| {
            Some(format!(" --{flag} '{}'", value?.replace('\'', r"'\''")))
        };
        let flags: String = given.into_iter().filter_map(quote).collect();
        let file = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        // The parser's own error quotes the lines around a mistake, which may hold credentials.
        let file = file.map_err(|error| match error {
            KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath => error.into(),
            _ => anyhow!("the kubeconfig is not valid"),
        })?;
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let config = Config::from_custom_kubeconfig(file, &options).await?;
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        Ok(Self {
            kube: slipway_apiserver::client(config.clone()).context("the kubeconfig's user")?,
            flags: format!("-n {namespace}{flags}"),
            namespace,
            config,
        })
    }
}

/// For arguments that end up in URLs and selectors.
pub fn name(text: &str) -> Result<String, &'static str> {
    slipway_api::names::is_name(text).then(|| text.into()).ok_or("it is not a Kubernetes name")
}
