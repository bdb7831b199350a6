//! Probes and metrics, over plain HTTP.

use std::{mem, sync::Arc};

use anyhow::Context;
use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::{net::TcpListener, sync::watch};

use crate::{Daemon, settings::Admin};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Whether the daemon can do its job, and if not, why. It starts out ready.
#[derive(Clone, Default)]
pub struct Readiness(pub(crate) watch::Sender<Option<String>>);

impl Readiness {
    pub fn ready(&self) {
        self.0.send_replace(None);
    }

    pub fn not_ready(&self, reason: impl Into<String>) {
        self.0.send_replace(Some(reason.into()));
    }

    fn answer(&self) -> (StatusCode, String) {
        match &*self.0.borrow() {
            None => (StatusCode::OK, "ready\n".into()),
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n")),
        }
    }
}

/// Takes the daemon's metrics, so it comes last.
pub async fn add(daemon: &mut Daemon, settings: &Admin) -> anyhow::Result<()> {
    let listener = TcpListener::bind(settings.listen)
        .await
        .with_context(|| format!("admin.listen ({})", settings.listen))?;
    let readiness = daemon.readiness.clone();
    let metrics = Arc::new(mem::take(&mut daemon.metrics));
    let routes = Router::new()
        .route("/healthz", get("alive\n"))
        .route("/readyz", get(async move || readiness.answer()))
        .route("/metrics", get(async move || ([(CONTENT_TYPE, OPEN_METRICS)], render(&metrics))));
    let stopping = daemon.stopping.clone();
    daemon.add("the admin server", async move {
        let served =
            stopping.run_until_cancelled(axum::serve(listener, routes).into_future()).await;
        Ok(served.unwrap_or(Ok(()))?)
    });
    Ok(())
}

fn render(metrics: &Registry) -> String {
    let mut text = String::new();
    encode(&mut text, metrics).expect("writing to a String cannot fail");
    text
}
