//! gRPC connections to Slipway's daemons: TLS, credentials, deadlines and trace context.

mod credentials;
mod dialer;
mod replicas;
mod service;

use std::{error::Error as _, io, iter};

use tonic::{Code, Status, service::interceptor::InterceptedService};

pub use credentials::Credentials;
pub use dialer::{Dialer, Roster, endpoint};
pub use replicas::Replicas;
pub use service::{Pod, Service};

/// The audience of the tokens that daemons show each other. The API server does not accept those.
pub const AUDIENCE: &str = "slipway.dev";

/// What a generated client is made from.
pub type Peer = InterceptedService<Replicas, Credentials>;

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
