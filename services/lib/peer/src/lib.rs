//! gRPC connections to Slipway's daemons: TLS, credentials, deadlines and trace context.

use std::{error::Error as _, fs, io, iter, path::PathBuf, sync::Arc, time::Duration};

use tonic::{
    Code, Request, Status,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Error, Identity},
};
use tracing::Span;

/// The audience of the tokens that daemons show each other. The API server does not accept those.
pub const AUDIENCE: &str = "slipway.dev";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Ends with the response's headers, so it does not bound a stream.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const KEEPALIVE: Duration = Duration::from_secs(20);

/// What a generated client is made from.
pub type Peer = InterceptedService<Channel, Credentials>;

/// How a caller proves who it is.
#[derive(Clone)]
pub enum Credentials {
    Token(String),
    /// Read for each call, since the kubelet replaces it before it expires.
    TokenFile(PathBuf),
    Certificate(Identity),
}

/// The way to a daemon's replicas. Nothing is dialled before the first call.
#[derive(Clone)]
pub struct Dialer {
    endpoints: Arc<[Endpoint]>,
    credentials: Credentials,
}

impl Dialer {
    /// `addresses` are `host:port`, separated by commas.
    pub fn new(addresses: &str, ca: &[u8], credentials: Credentials) -> Result<Self, Error> {
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
        if let Credentials::Certificate(identity) = &credentials {
            tls = tls.identity(identity.clone());
        }
        let endpoint = |address: &str| {
            Endpoint::from_shared(format!("https://{}", address.trim()))?
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(CALL_TIMEOUT)
                .http2_keep_alive_interval(KEEPALIVE)
                .tls_config(tls.clone())
        };
        Ok(Self {
            endpoints: addresses.split(',').map(endpoint).collect::<Result<_, _>>()?,
            credentials,
        })
    }

    /// Spreads calls over the replicas.
    pub fn any(&self) -> Peer {
        InterceptedService::new(
            Channel::balance_list(self.endpoints.iter().cloned()),
            self.credentials.clone(),
        )
    }

    /// A new connection to one replica. Counting up goes round them all.
    pub fn replica(&self, number: usize) -> Peer {
        InterceptedService::new(
            self.endpoints[number % self.endpoints.len()].connect_lazy(),
            self.credentials.clone(),
        )
    }
}

/// Why a call failed: the daemon's own words, or else what happened to the connection.
pub fn cause(status: &Status) -> String {
    root(status)
        .map_or_else(|| status.message().into(), |root| format!("cannot be reached: {root}"))
}

/// Whether another attempt would fail the same way: the daemon refuses, or TLS does.
pub fn is_refusal(status: &Status) -> bool {
    use Code::*;

    let tls = root(status).and_then(|root| root.downcast_ref::<io::Error>()?.get_ref());
    tls.is_some_and(|inner| inner.is::<rustls::Error>())
        || [InvalidArgument, FailedPrecondition, PermissionDenied, Unauthenticated]
            .contains(&status.code())
}

fn root(status: &Status) -> Option<&(dyn std::error::Error + 'static)> {
    iter::successors(status.source(), |&error| error.source()).last()
}

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let token = match self {
            Self::Token(token) => Some(token.clone()),
            Self::TokenFile(path) => Some(fs::read_to_string(&path).map_err(|error| {
                Status::unauthenticated(format!("cannot read {}: {error}", path.display()))
            })?),
            Self::Certificate(_) => None,
        };
        let headers = [
            ("authorization", token.map(|token| format!("Bearer {}", token.trim()))),
            (slipway_trace::HEADER, slipway_trace::parent(&Span::current())),
        ];
        for (name, value) in headers {
            let Some(value) = value else { continue };
            let invalid = |_| Status::invalid_argument(format!("{name} is no valid header"));
            request.metadata_mut().insert(name, value.parse().map_err(invalid)?);
        }
        Ok(request)
    }
}
