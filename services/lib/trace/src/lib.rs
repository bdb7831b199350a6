//! Carries a trace across calls and through stored objects, as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The name of the header that carries it.
pub const HEADER: &str = "traceparent";

/// What makes other spans children of `span`, if that is being recorded.
pub fn parent(span: &Span) -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
    carrier.remove(HEADER)
}

/// Makes `span`, which must not have been entered yet, a child of `parent`.
pub fn child_of(parent: &str, span: Span) -> Span {
    let carrier = HashMap::from([(HEADER.to_owned(), parent.to_owned())]);
    // This fails when traces are switched off, and then there is nothing to join.
    span.set_parent(TraceContextPropagator::new().extract(&carrier)).ok();
    span
}

/// Marks `span` as failed.
pub fn fail(span: &Span, cause: &str) {
    span.set_status(opentelemetry::trace::Status::error(cause.to_owned()));
}
