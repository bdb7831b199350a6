//! Where a daemon's certificate comes from: files, the user's Secret, or the daemons' authority.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
};
use serde_json::json;
use slipway_api::{names::directory, secret};
use slipway_apiserver::is_conflict;
use slipway_kubeadm::pki::{KeyPair, Subject, YEAR};
use tracing::info;

use crate::settings::Shared;

const AUTHORITY_LIFETIME: Duration = YEAR.saturating_mul(10);
const MANAGER: &str = "slipway";

#[derive(Clone, PartialEq)]
pub struct Certificate {
    pub pair: KeyPair,
    /// What clients have to trust. Files do not say.
    pub authority: Option<String>,
}

pub enum Source {
    Files {
        certificate: PathBuf,
        key: PathBuf,
    },
    /// The Secret holds the certificate.
    Given {
        store: Store,
        host: String,
    },
    /// The Secret holds the authority, or is empty until the first daemon has made one.
    Issued {
        store: Store,
        host: String,
        lifetime: Duration,
    },
}

pub struct Store {
    namespace: String,
    name: String,
}

impl Source {
    pub fn new(daemon: &str, Shared { grpc, tls, .. }: &Shared) -> Self {
        let store = tls.secret.clone().map(|name| Store { namespace: tls.namespace.clone(), name });
        match (store, tls.issue_for.clone()) {
            (Some(store), Some(host)) => Self::Issued { store, host, lifetime: tls.lifetime },
            (Some(store), None) => {
                Self::Given { store, host: format!("{daemon}.{}.svc", tls.namespace) }
            }
            (None, _) => {
                Self::Files { certificate: grpc.certificate.clone(), key: grpc.key.clone() }
            }
        }
    }

    /// The settings to name when something is wrong with what they lead to.
    pub fn keys(&self) -> String {
        match self {
            Self::Files { .. } => "grpc.certificate and grpc.key".into(),
            Self::Given { store, .. } | Self::Issued { store, .. } => {
                format!("tls.secret ({}/{})", store.namespace, store.name)
            }
        }
    }

    /// The certificate to serve now, which may be the one that is `in_use`.
    pub async fn load(
        &self,
        kube: &Client,
        in_use: Option<&Certificate>,
    ) -> anyhow::Result<Certificate> {
        let stored = match self {
            Self::Files { certificate, key } => return read_files(certificate, key).await,
            Self::Given { store, host } => store.given(kube, host).await,
            Self::Issued { store, host, lifetime } => {
                let subject =
                    Subject { name: host, group: None, hosts: &[host], valid_for: *lifetime };
                store.issued(kube, &subject, in_use).await
            }
        };
        stored.with_context(|| self.keys())
    }
}

pub async fn read_files(certificate: &Path, key: &Path) -> anyhow::Result<Certificate> {
    let read = async |name, path: &Path| {
        let text = tokio::fs::read_to_string(path).await;
        text.with_context(|| format!("grpc.{name} ({})", path.display()))
    };
    let (certificate, key) = (read("certificate", certificate).await?, read("key", key).await?);
    Ok(Certificate { pair: KeyPair { certificate, key }, authority: None })
}

/// At least one. The parser's own error may quote a key that is in the same text.
pub fn parse(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).context("no certificate in PEM form")
}

impl Store {
    fn api(&self, kube: &Client) -> Api<Secret> {
        Api::namespaced(kube.clone(), &self.namespace)
    }

    /// One that callers would refuse is refused here, as all replicas would take it up at once.
    async fn given(&self, kube: &Client, host: &str) -> anyhow::Result<Certificate> {
        let secret = self.api(kube).get(&self.name).await?;
        let authority = secret::text(&secret, directory::AUTHORITY).filter(|it| !it.is_empty());
        let authority = authority.context("the key ca.crt is missing")?;
        let (pair, mut roots) = (KeyPair::from_secret(&secret)?, RootCertStore::empty());
        parse(authority).context("ca.crt")?.into_iter().try_for_each(|root| roots.add(root))?;
        let (chain, provider) = (parse(&pair.certificate)?, Arc::new(default_provider()));
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider)
            .build()?
            .verify_server_cert(&chain[0], &chain[1..], &host.try_into()?, &[], UnixTime::now())?;
        Ok(Certificate { pair, authority: Some(authority.into()) })
    }

    /// A certificate is renewed after a third of its life. Its key never leaves the process.
    async fn issued(
        &self,
        kube: &Client,
        subject: &Subject<'_>,
        in_use: Option<&Certificate>,
    ) -> anyhow::Result<Certificate> {
        let now = SystemTime::now();
        let authority = self.authority(kube, now + subject.valid_for).await?;
        if let Some(in_use) = in_use
            && in_use.authority.as_ref() == Some(&authority.certificate)
            && in_use.pair.expiry()? > now + subject.valid_for * 2 / 3
        {
            return Ok(in_use.clone());
        }
        let pair = authority.issue(subject, now)?;
        Ok(Certificate { pair, authority: Some(authority.certificate) })
    }

    /// One that lasts `until` then. Of daemons that make one at once, all take the first.
    async fn authority(&self, kube: &Client, until: SystemTime) -> anyhow::Result<KeyPair> {
        loop {
            let secret = self.api(kube).get(&self.name).await?;
            if secret.data.as_ref().is_some_and(|data| !data.is_empty()) {
                let stored = KeyPair::from_secret(&secret)?;
                if stored.expiry()? > until {
                    return Ok(stored);
                }
            }
            let new = KeyPair::authority("slipway", AUTHORITY_LIFETIME, SystemTime::now())?;
            let fields = json!({
                "metadata": {"resourceVersion": secret.metadata.resource_version},
                "data": new.clone().into_secret().data,
            });
            match self.api(kube).patch(&self.name, &params(), &Patch::Merge(fields)).await {
                Err(error) if is_conflict(&error) => continue,
                stored => stored?,
            };
            info!(secret = self.name, "made a certificate authority");
            return Ok(new);
        }
    }
}

/// Tells slipctl whom to trust.
pub async fn publish(kube: &Client, authority: &str) -> kube::Result<()> {
    let maps = Api::<ConfigMap>::namespaced(kube.clone(), directory::NAMESPACE);
    let entries = maps.get(directory::NAME).await?.data.unwrap_or_default();
    if entries.get(directory::AUTHORITY).is_none_or(|published| published != authority) {
        let fields = json!({"data": {directory::AUTHORITY: authority}});
        maps.patch(directory::NAME, &params(), &Patch::Merge(fields)).await?;
    }
    Ok(())
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}
