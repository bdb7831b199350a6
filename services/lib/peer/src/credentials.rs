//! What each call carries.

use std::{fs, path::PathBuf};

use tonic::{
    Request, Status, metadata::AsciiMetadataValue, service::Interceptor, transport::Identity,
};
use tracing::Span;

/// How a caller proves who it is.
#[derive(Clone)]
pub enum Credentials {
    Token(String),
    /// Read for each call, since the kubelet replaces it before it expires.
    TokenFile(PathBuf),
    Certificate(Identity),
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
            let mut value: AsciiMetadataValue = value.parse().map_err(invalid)?;
            // Libraries then leave it out of their logs.
            value.set_sensitive(true);
            request.metadata_mut().insert(name, value);
        }
        Ok(request)
    }
}
