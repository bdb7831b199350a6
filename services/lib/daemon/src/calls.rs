//! A span and metrics for each gRPC call.

use std::{collections::BTreeSet, sync::LazyLock, time::Instant};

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
use tracing::{Instrument, Span, error_span, field::Empty};

/// A path is whatever the caller made up, so only these become labels.
static METHODS: LazyLock<BTreeSet<String>> = LazyLock::new(slipway_proto::methods);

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
    let method = METHODS.get(request.uri().path().trim_start_matches('/')).map_or("other", |it| it);
    let parent = request.headers().get(slipway_trace::HEADER).and_then(|value| value.to_str().ok());
    let span = parent.map_or_else(Span::none, |parent| {
        slipway_trace::child_of(
            parent,
            error_span!("call", otel.name = method, otel.kind = "server", trace_id = Empty),
        )
    });

    let started = Instant::now();
    let response = next.run(request).instrument(span.clone()).await;
    let status = Status::from_header_map(response.headers()).unwrap_or_else(|| Status::ok(""));
    if status.code() != Code::Ok {
        slipway_trace::fail(&span, status.message());
    }
    let labels = [("method", method.into()), ("code", format!("{:?}", status.code()))];
    metrics.0.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
    response
}
