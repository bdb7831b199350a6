//! How long certificates last.

use std::{io, ops::Range, sync::Arc};

use jiff::Timestamp;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, ServerName},
};
use tokio_rustls::TlsConnector;

use crate::{Access, Tunnel};

pub(crate) fn validity(der: &[u8]) -> Option<Range<Timestamp>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let [start, end] = [certificate.validity.not_before, certificate.validity.not_after]
        .map(|time| Timestamp::from_second(time.timestamp()).ok());
    Some(start?..end?)
}

/// Shakes hands with the API server on one Node, which the cluster's endpoint cannot single out.
pub async fn serving_certificate_expiry(
    Access { client, destination, .. }: &Access,
    node: &str,
    port: u16,
) -> io::Result<Timestamp> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        destination.authorities.iter().map(|der| CertificateDer::from_slice(der)),
    );
    let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let pod = format!("kube-apiserver-{node}");
    let tunnel = Tunnel::open(client, "kube-system", &pod, port).await.map_err(io::Error::other)?;
    // kubeadm puts this name in every API server's certificate.
    let name = ServerName::try_from("kubernetes").expect("it is a valid name");
    let session = TlsConnector::from(Arc::new(config)).connect(name, tunnel).await?;
    let shown = session.get_ref().1.peer_certificates().and_then(|chain| validity(chain.first()?));
    Ok(shown.ok_or_else(|| io::Error::other("its certificate cannot be read"))?.end)
}
