//! Logs on standard error, and traces by OTLP.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider},
};
use tonic::transport::ClientTlsConfig;
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, fmt, prelude::*};

use crate::settings::{LogFormat, Shared};

/// The target of the log lines that say who changed what. No log level leaves them out.
pub const AUDIT: &str = "audit";
const EXPORT_EVERY: Duration = Duration::from_millis(500);
/// All that a dead collector can add to a daemon's exit.
const LAST_EXPORT_TIMEOUT: Duration = Duration::from_secs(1);

/// Exports the remaining spans when dropped.
pub struct Telemetry(Option<SdkTracerProvider>);

pub fn start(service: &'static str, settings: &Shared) -> anyhow::Result<Telemetry> {
    let logs = fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    let logs = match settings.log.format {
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
        LogFormat::Text => logs.boxed(),
    };
    let provider = settings.traces.endpoint.as_deref().map(|url| provider(service, url));
    let provider = provider.transpose().context("traces.endpoint")?;
    let traces = provider.as_ref().map(|provider| {
        opentelemetry::global::set_tracer_provider(provider.clone());
        tracing_opentelemetry::layer()
            .with_tracer(provider.tracer(service))
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(quieten(Targets::new().with_default(Level::INFO)))
    });
    let logs = logs.with_filter(quieten(settings.log.filter()?).with_target(AUDIT, Level::INFO));
    tracing_subscriber::registry().with(logs).with(traces).try_init()?;
    Ok(Telemetry(provider))
}

/// OpenStack's SDK logs each request whole, and a server's has its bootstrap data.
fn quieten(filter: Targets) -> Targets {
    filter.with_target("openstack_sdk", LevelFilter::OFF)
}

fn provider(service: &'static str, url: &str) -> anyhow::Result<SdkTracerProvider> {
    let mut exporter = SpanExporter::builder().with_tonic().with_endpoint(url);
    if url.starts_with("https:") {
        exporter = exporter.with_tls_config(ClientTlsConfig::new().with_native_roots());
    }
    let batches = BatchConfigBuilder::default().with_scheduled_delay(EXPORT_EVERY).build();
    let processor = BatchSpanProcessor::builder(exporter.build()?).with_batch_config(batches);
    Ok(SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_service_name(service).build())
        .with_span_processor(processor.build())
        .build())
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = &self.0
            && let Err(error) = provider.shutdown_with_timeout(LAST_EXPORT_TIMEOUT)
        {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}
