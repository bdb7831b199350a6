//! Servers that show a certificate from a cluster's own CA, and accept only clients that have one.

use std::{sync::Arc, time::SystemTime};

use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};
use slipway_kubeadm::pki::{KeyPair, Subject, YEAR};
use tokio_rustls::TlsAcceptor;

pub fn acceptor(authority: &KeyPair, name: &str, host: &str) -> anyhow::Result<TlsAcceptor> {
    let subject =
        Subject { name, group: None, hosts: &["kubernetes", "localhost", host], valid_for: YEAR };
    let own = authority.issue(&subject, SystemTime::now())?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(authority.certificate.as_bytes()).flatten(),
    );
    let chain = vec![CertificateDer::from_pem_slice(own.certificate.as_bytes())?];
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?,
        )
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(own.key.as_bytes())?)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}
