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
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use slipway_apiserver::explain;
use slipway_kubeadm::pki::KeyPair;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use crate::{
    certificates::{self, Certificate, Source},
    management,
};

const REFRESH: Duration = Duration::from_secs(10);

/// Keeps what it hands out up to date.
pub struct Tls {
    pub server: watch::Sender<Server>,
    pub authority: watch::Sender<Option<String>>,
    kube: Client,
    source: Source,
    in_use: Material,
    expiry: Gauge,
}

pub struct Server {
    pub acceptor: TlsAcceptor,
    clients: Arc<dyn ClientCertVerifier>,
}

#[derive(PartialEq)]
struct Material {
    own: Certificate,
    client_ca: Option<String>,
}

/// Finds what is wrong with a certificate that needs no API server to be read.
pub async fn check(source: &Source) -> anyhow::Result<()> {
    if let Source::Files { certificate, key } = source {
        let own = certificates::read_files(certificate, key).await?;
        Server::new(&own.pair, None).context(source.keys())?;
    }
    Ok(())
}

impl Tls {
    pub async fn open(kube: &Client, source: Source) -> anyhow::Result<Self> {
        let (in_use, server) = gather(kube, &source, None).await?;
        let tls = Self {
            server: watch::Sender::new(server),
            authority: watch::Sender::new(in_use.own.authority.clone()),
            kube: kube.clone(),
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
    pub async fn renew(mut self, lifetime: Duration) {
        let mut trouble = None;
        loop {
            tokio::time::sleep(REFRESH.min(lifetime / 6)).await;
            let cause = self.reload().await.err().map(|error| explain(error.as_ref()));
            if let Some(cause) = cause.as_ref().filter(|&it| Some(it) != trouble.as_ref()) {
                warn!(cause, "cannot renew the certificates");
            }
            trouble = cause;
        }
    }

    async fn reload(&mut self) -> anyhow::Result<()> {
        let (new, server) = gather(&self.kube, &self.source, Some(&self.in_use.own)).await?;
        if new != self.in_use {
            self.server.send_replace(server);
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
) -> anyhow::Result<(Material, Server)> {
    let own = source.load(kube, in_use).await?;
    let client_ca = management::client_ca(kube).await.context("the API server's client CA")?;
    let server = Server::new(&own.pair, client_ca.as_deref()).context(source.keys())?;
    Ok((Material { own, client_ca }, server))
}

impl Server {
    fn new(own: &KeyPair, client_ca: Option<&str>) -> anyhow::Result<Self> {
        let (provider, mut roots) = (Arc::new(default_provider()), RootCertStore::empty());
        let bundle = client_ca.unwrap_or_default().as_bytes();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
        let clients = if roots.is_empty() {
            WebPkiClientVerifier::no_client_auth()
        } else {
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            verifier.allow_unauthenticated().build()?
        };
        // The parser's own error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).ok();
        let key = key.context("no private key in PEM form")?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.clone())
            .with_single_cert(certificates::parse(&own.certificate)?, key)?;
        config.alpn_protocols = vec![b"h2".into()];
        Ok(Self { acceptor: Arc::new(config).into(), clients })
    }

    /// Whether a handshake would accept this chain now.
    pub fn accepts(&self, chain: &[CertificateDer]) -> Result<(), rustls::Error> {
        match chain.split_first().filter(|_| self.clients.offer_client_auth()) {
            Some((leaf, rest)) => {
                self.clients.verify_client_cert(leaf, rest, UnixTime::now()).map(drop)
            }
            None => Err(rustls::CertificateError::UnknownIssuer.into()),
        }
    }
}
