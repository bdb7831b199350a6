//! TLS for the gRPC port, with certificates that are replaced while it serves.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Context;
use kube::Client;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use slipway_apiserver::explain;
use slipway_kubeadm::pki::KeyPair;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use crate::{
    certificates::{self, Certificate, Source},
    management,
    settings::Shared,
};

const REFRESH: Duration = Duration::from_secs(10);

/// Keeps what it hands out up to date.
pub struct Tls {
    pub acceptor: watch::Sender<TlsAcceptor>,
    pub authority: watch::Sender<Option<String>>,
    kube: Client,
    source: Source,
    refresh: Duration,
    in_use: Material,
    expiry: Gauge,
}

#[derive(PartialEq)]
struct Material {
    own: Certificate,
    client_ca: Option<String>,
}

/// Finds what is wrong with a certificate that needs no API server to be read.
pub async fn check(settings: &Shared) -> anyhow::Result<()> {
    let source = Source::new(settings);
    if let Source::Files { certificate, key } = &source {
        let own = certificates::read_files(certificate, key).await?;
        acceptor(&own.pair, None).context(source.keys())?;
    }
    Ok(())
}

impl Tls {
    pub async fn open(kube: &Client, settings: &Shared) -> anyhow::Result<Self> {
        let source = Source::new(settings);
        let (in_use, acceptor) = gather(kube, &source, None).await?;
        let tls = Self {
            acceptor: watch::Sender::new(acceptor),
            authority: watch::Sender::new(in_use.own.authority.clone()),
            kube: kube.clone(),
            refresh: REFRESH.min(settings.tls.lifetime / 6),
            expiry: Gauge::default(),
            source,
            in_use,
        };
        tls.announce().await?;
        Ok(tls)
    }

    pub fn register(&self, registry: &mut Registry) {
        let help = "When the certificate of the gRPC port ends";
        registry.register("certificate_expiry_timestamp_seconds", help, self.expiry.clone());
    }

    /// What is in use stays so for as long as its successor is missing or broken.
    pub async fn renew(mut self) {
        let mut trouble = None;
        loop {
            tokio::time::sleep(self.refresh).await;
            let cause = self.reload().await.err().map(|error| explain(error.as_ref()));
            if let Some(cause) = cause.as_ref().filter(|&it| Some(it) != trouble.as_ref()) {
                warn!(cause, "cannot renew the certificates");
            }
            trouble = cause;
        }
    }

    async fn reload(&mut self) -> anyhow::Result<()> {
        let (new, acceptor) = gather(&self.kube, &self.source, Some(&self.in_use.own)).await?;
        if new != self.in_use {
            self.acceptor.send_replace(acceptor);
            self.authority.send_replace(new.own.authority.clone());
            self.in_use = new;
            info!("renewed the certificates");
        }
        self.announce().await
    }

    async fn announce(&self) -> anyhow::Result<()> {
        let Certificate { pair, authority } = &self.in_use.own;
        self.expiry.set(pair.expiry()?.duration_since(UNIX_EPOCH)?.as_secs().cast_signed());
        let Some(authority) = authority else { return Ok(()) };
        certificates::publish(&self.kube, authority).await.context("cannot publish the authority")
    }
}

async fn gather(
    kube: &Client,
    source: &Source,
    in_use: Option<&Certificate>,
) -> anyhow::Result<(Material, TlsAcceptor)> {
    let own = source.load(kube, in_use).await?;
    let client_ca = management::client_ca(kube).await.context("the API server's client CA")?;
    let acceptor = acceptor(&own.pair, client_ca.as_deref()).context(source.keys())?;
    Ok((Material { own, client_ca }, acceptor))
}

fn acceptor(own: &KeyPair, client_ca: Option<&str>) -> anyhow::Result<TlsAcceptor> {
    let (provider, mut roots) = (Arc::new(default_provider()), RootCertStore::empty());
    let bundle = client_ca.unwrap_or_default().as_bytes();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
    let clients = if roots.is_empty() {
        WebPkiClientVerifier::no_client_auth()
    } else {
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .allow_unauthenticated()
            .build()?
    };
    let chain = CertificateDer::pem_slice_iter(own.certificate.as_bytes());
    // The parser's own error may quote the key.
    let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).ok();
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(
            chain.collect::<Result<_, _>>().ok().context("no certificate in PEM form")?,
            key.context("no private key in PEM form")?,
        )?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}
