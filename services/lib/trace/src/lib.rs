//! Carries a trace across calls and through stored objects, as a W3C `traceparent`.

use std::{collections::HashMap, ops::Range, time::SystemTime};

use opentelemetry::{
    Context, KeyValue, global,
    propagation::TextMapPropagator,
    trace::{Span as _, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Span, field::display};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The name of the header that carries it.
pub const HEADER: &str = "traceparent";

/// What makes other spans children of `span`, if that is being recorded.
pub fn parent(span: &Span) -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
    carrier.remove(HEADER)
}

/// The id by which Jaeger knows the trace.
pub fn id(parent: &str) -> Option<&str> {
    parent.split('-').nth(1)
}

/// Makes `span`, which must not have been entered yet, a child of `parent`.
///
/// It fills in the span's field `trace_id`, which the log lines within then carry. Such a span has
/// the level `error`, so that they do at any log level.
pub fn child_of(parent: &str, span: Span) -> Span {
    let context = context(parent);
    span.record("trace_id", display(context.span().span_context().trace_id()));
    // This fails when traces are switched off, and then there is nothing to join.
    span.set_parent(context).ok();
    span
}

/// Marks `span` as failed.
pub fn fail(span: &Span, cause: &str) {
    span.set_status(Status::error(cause.to_owned()));
}

/// Adds a span that is over already.
pub fn record<const N: usize>(
    parent: &str,
    name: String,
    time: Range<SystemTime>,
    fields: [(&'static str, String); N],
) {
    let tracer = global::tracer("slipway");
    let fields = fields.map(|(key, value)| KeyValue::new(key, value));
    let span = tracer.span_builder(name).with_start_time(time.start).with_attributes(fields);
    span.start_with_context(&tracer, &context(parent)).end_with_timestamp(time.end);
}

fn context(parent: &str) -> Context {
    let carrier = HashMap::from([(HEADER.to_owned(), parent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
}
