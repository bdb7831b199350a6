//! Who is calling. The management API server's word decides.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use http::{header::AUTHORIZATION, request::Parts};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, Client, api::PostParams};
use rustls::pki_types::CertificateDer;
use slipway_apiserver::explain;
use tonic::{
    Status,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};
use x509_parser::x509::AttributeTypeAndValue;

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Caller {
    pub name: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    pub extra: Option<BTreeMap<String, Vec<String>>>,
}

/// What a call was made with. A stream keeps it, as it may stop being good.
#[derive(Clone)]
pub enum Proof {
    Token { token: Arc<str>, source: Option<IpAddr> },
    Certificate { caller: Arc<Caller>, chain: Arc<Vec<CertificateDer<'static>>> },
}

impl Proof {
    pub fn of(request: &Parts) -> Result<Self, Status> {
        let tls = request.extensions.get::<TlsConnectInfo<TcpConnectInfo>>();
        if let Some(chain) = tls.and_then(TlsConnectInfo::peer_certs) {
            return Self::from_chain(chain)
                .ok_or_else(|| Status::unauthenticated("the certificate has no common name"));
        }
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|header| header.strip_prefix("Bearer ")).ok_or_else(|| {
            Status::unauthenticated("the call has neither a bearer token nor a client certificate")
        })?;
        let source = tls.and_then(|tls| tls.get_ref().remote_addr()).map(|address| address.ip());
        Ok(Self::Token { token: token.into(), source })
    }

    /// Reads one that the handshake has verified, the way the API server does.
    fn from_chain(chain: Arc<Vec<CertificateDer<'static>>>) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
        let subject = certificate.subject();
        let text = |part: &AttributeTypeAndValue| part.as_str().ok().map(str::to_owned);
        let groups =
            subject.iter_organization().filter_map(text).chain(["system:authenticated".into()]);
        let name = subject.iter_common_name().last().and_then(text)?;
        Some(Self::Certificate {
            caller: Arc::new(Caller { name, groups: groups.collect(), ..Caller::default() }),
            chain: chain.clone(),
        })
    }
}

/// A daemon's token is for our audience, and a person's for the API server's own.
pub async fn review(kube: &Client, token: &str) -> Result<Arc<Caller>, Status> {
    for audiences in [Some(vec![slipway_peer::AUDIENCE.to_owned()]), None] {
        let spec = TokenReviewSpec { token: Some(token.into()), audiences };
        let review = TokenReview { spec, ..TokenReview::default() };
        let review = Api::all(kube.clone()).create(&PostParams::default(), &review).await;
        let failed = |error| Status::unavailable(format!("token review: {}", explain(&error)));
        let status = review.map_err(failed)?.status.unwrap_or_default();
        if let (Some(true), Some(user)) = (status.authenticated, status.user) {
            return Ok(Arc::new(Caller {
                name: user.username.unwrap_or_default(),
                uid: user.uid,
                groups: user.groups.unwrap_or_default(),
                extra: user.extra,
            }));
        }
    }
    Err(Status::unauthenticated("the API server does not accept the token"))
}
