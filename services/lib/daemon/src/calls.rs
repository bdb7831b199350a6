//! A span and metrics for each gRPC call.

use std::time::Instant;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use prometheus_client::{
    metrics::{
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tonic::{Code, Status};
use tracing::{Instrument, Span, info_span};

#[derive(Clone)]
pub struct Metrics(Family<[(&'static str, String); 2], Histogram>);

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let calls = Self(Family::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.001, 4.0, 8))
        }));
        registry.register("grpc_call_seconds", "Time until a call was answered", calls.0.clone());
        calls
    }
}

/// A call gets a span only as part of its caller's trace, so that routine calls make none.
pub async fn record(State(metrics): State<Metrics>, request: Request, next: Next) -> Response {
    let method = request.uri().path().trim_start_matches('/').to_owned();
    let parent = request.headers().get(slipway_trace::HEADER).and_then(|value| value.to_str().ok());
    let span = parent.map_or_else(Span::none, |parent| {
        slipway_trace::child_of(
            parent,
            info_span!("call", otel.name = method, otel.kind = "server"),
        )
    });

    let started = Instant::now();
    let response = next.run(request).instrument(span.clone()).await;
    let status = Status::from_header_map(response.headers()).unwrap_or_else(|| Status::ok(""));
    if status.code() != Code::Ok {
        slipway_trace::fail(&span, status.message());
    }
    // These calls were not routed, so their path is whatever the caller made up.
    let routed =
        ![Code::Unimplemented, Code::Unauthenticated, Code::Unknown].contains(&status.code());
    let method = if routed { method } else { "other".into() };
    let labels = [("method", method), ("code", format!("{:?}", status.code()))];
    metrics.0.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
    response
}
