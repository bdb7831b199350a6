//! Probes and metrics, over plain HTTP.

use std::sync::Arc;

use anyhow::Context;
use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::{net::TcpListener, runtime::Handle, sync::watch};

use crate::{parts::Parts, settings::Admin};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Whether the daemon can do its job, and if not, why.
#[derive(Clone, Default)]
pub struct Readiness(pub(crate) watch::Sender<Option<String>>);

impl Readiness {
    pub fn ready(&self) {
        self.0.send_replace(None);
    }

    /// Returns whether that is news.
    pub fn not_ready(&self, reason: &str) -> bool {
        self.0.send_replace(Some(reason.into())).as_deref() != Some(reason)
    }

    fn answer(&self) -> (StatusCode, String) {
        match &*self.0.borrow() {
            None => (StatusCode::OK, "ready\n".into()),
            Some(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n")),
        }
    }
}

pub async fn start(
    parts: &mut Parts,
    daemon: &'static str,
    settings: &Admin,
    readiness: &Readiness,
    metrics: &Arc<Mutex<Registry>>,
) -> anyhow::Result<()> {
    let listener = TcpListener::bind(settings.listen)
        .await
        .with_context(|| format!("admin.listen ({})", settings.listen))?;
    let tasks = Gauge::<i64>::default();
    metrics.lock().register("tasks", "Asynchronous tasks that are alive", tasks.clone());
    let ready = Family::<_, Gauge>::default();
    metrics.lock().register("ready", "1 while the replica can do its job", ready.clone());
    let ready = ready.get_or_create_owned(&[("daemon", daemon)]);
    let (state, readiness, metrics) = (readiness.0.subscribe(), readiness.clone(), metrics.clone());
    let routes = Router::new()
        .route("/healthz", get("alive\n"))
        .route("/readyz", get(async move || readiness.answer()))
        .route(
            "/metrics",
            get(async move || {
                ready.set(state.borrow().is_none().into());
                tasks.set(Handle::current().metrics().num_alive_tasks() as i64);
                ([(CONTENT_TYPE, OPEN_METRICS)], render(&metrics.lock()))
            }),
        );
    parts.start("the admin server", |stopping| async move {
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
