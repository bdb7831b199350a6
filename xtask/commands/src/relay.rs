//! Takes spans by OTLP and hands them to Jaeger 1.31, which has only its own protocol.

use std::{
    net::SocketAddr,
    time::{Duration, UNIX_EPOCH},
};

use http::uri::PathAndQuery;
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value::Value},
    trace::v1::{self as otlp, status::StatusCode},
};
use prost::Message;
use prost_types::Timestamp;
use tonic::{
    Request, Response, Status,
    client::Grpc,
    transport::{Channel, Endpoint, Server},
};

pub async fn serve(listen: SocketAddr, jaeger: SocketAddr) -> anyhow::Result<()> {
    let relay = Relay(Endpoint::from_shared(format!("http://{jaeger}"))?.connect_lazy());
    Ok(Server::builder().add_service(TraceServiceServer::new(relay)).serve(listen).await?)
}

struct Relay(Channel);

#[tonic::async_trait]
impl TraceService for Relay {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let mut jaeger = Grpc::new(self.0.clone());
        for resource in request.into_inner().resource_spans {
            let tags = tags(resource.resource.unwrap_or_default().attributes);
            let service_name =
                tags.iter().find(|tag| tag.key == "service.name").map(|tag| tag.text.clone());
            let batch = Batch {
                spans: resource
                    .scope_spans
                    .into_iter()
                    .flat_map(|scope| scope.spans)
                    .map(span)
                    .collect(),
                process: Some(Process { service_name: service_name.unwrap_or_default(), tags }),
            };
            jaeger.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
            let method = PathAndQuery::from_static("/jaeger.api_v2.CollectorService/PostSpans");
            let codec = tonic_prost::ProstCodec::<_, ()>::default();
            jaeger.unary(Request::new(PostSpans { batch: Some(batch) }), method, codec).await?;
        }
        Ok(ExportTraceServiceResponse::default().into())
    }
}

fn span(span: otlp::Span) -> Span {
    let time = |nanoseconds| Some((UNIX_EPOCH + Duration::from_nanos(nanoseconds)).into());
    let mut all_tags = tags(span.attributes);
    if let Some(status) = span.status.filter(|status| status.code() == StatusCode::Error) {
        all_tags
            .extend([tag("error", "true".into()), tag("otel.status_description", status.message)]);
    }
    let log = |event: otlp::span::Event| Log {
        time: time(event.time_unix_nano),
        fields: [tag("event", event.name)].into_iter().chain(tags(event.attributes)).collect(),
    };
    let parent = Reference { trace_id: span.trace_id.clone(), span_id: span.parent_span_id };
    Span {
        trace_id: span.trace_id,
        span_id: span.span_id,
        name: span.name,
        references: Some(parent).filter(|parent| !parent.span_id.is_empty()).into_iter().collect(),
        start: time(span.start_time_unix_nano),
        duration: Duration::from_nanos(
            span.end_time_unix_nano.saturating_sub(span.start_time_unix_nano),
        )
        .try_into()
        .ok(),
        tags: all_tags,
        logs: span.events.into_iter().map(log).collect(),
    }
}

fn tags(attributes: Vec<KeyValue>) -> Vec<Tag> {
    let text = |value| match value {
        Value::StringValue(text) => text,
        Value::BoolValue(truth) => truth.to_string(),
        Value::IntValue(number) => number.to_string(),
        other => format!("{other:?}"),
    };
    attributes
        .into_iter()
        .filter_map(|pair| Some(tag(&pair.key, text(pair.value?.value?))))
        .collect()
}

fn tag(key: &str, text: String) -> Tag {
    Tag { key: key.into(), text }
}

// The fields of `jaeger.api_v2` that are used here.

#[derive(Message)]
struct PostSpans {
    #[prost(message, tag = "1")]
    batch: Option<Batch>,
}

#[derive(Message)]
struct Batch {
    #[prost(message, repeated, tag = "1")]
    spans: Vec<Span>,
    #[prost(message, tag = "2")]
    process: Option<Process>,
}

#[derive(Message)]
struct Process {
    #[prost(string, tag = "1")]
    service_name: String,
    #[prost(message, repeated, tag = "2")]
    tags: Vec<Tag>,
}

#[derive(Message)]
struct Span {
    #[prost(bytes, tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes, tag = "2")]
    span_id: Vec<u8>,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(message, repeated, tag = "4")]
    references: Vec<Reference>,
    #[prost(message, tag = "6")]
    start: Option<Timestamp>,
    #[prost(message, tag = "7")]
    duration: Option<prost_types::Duration>,
    #[prost(message, repeated, tag = "8")]
    tags: Vec<Tag>,
    #[prost(message, repeated, tag = "9")]
    logs: Vec<Log>,
}

/// Without a type, it means "child of".
#[derive(Message)]
struct Reference {
    #[prost(bytes, tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes, tag = "2")]
    span_id: Vec<u8>,
}

#[derive(Message)]
struct Log {
    #[prost(message, tag = "1")]
    time: Option<Timestamp>,
    #[prost(message, repeated, tag = "2")]
    fields: Vec<Tag>,
}

#[derive(Message)]
struct Tag {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "3")]
    text: String,
}
