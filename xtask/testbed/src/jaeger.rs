//! Reads traces back from Jaeger.

use std::collections::BTreeMap;

use anyhow::Context;
use serde_json::Value;
use slipway_api::Cluster;

use crate::{Plane, plane::http_get};

/// The trace of one of a cluster's operations.
pub struct Trace {
    pub id: String,
    /// For each service, how many spans it has of each name.
    pub spans: BTreeMap<String, BTreeMap<String, usize>>,
}

impl Trace {
    /// The one that the Cluster names. `get` asks Jaeger for a path.
    pub async fn read(
        cluster: &Cluster,
        get: impl AsyncFnOnce(&str) -> anyhow::Result<String>,
    ) -> anyhow::Result<Self> {
        let id =
            cluster.trace().and_then(slipway_trace::id).context("the Cluster names no trace")?;
        let answer: Value = serde_json::from_str(&get(&format!("/api/traces/{id}")).await?)?;
        let trace = &answer["data"][0];
        let mut spans = BTreeMap::<_, BTreeMap<_, _>>::new();
        for span in trace["spans"].as_array().context("Jaeger's answer has no spans")? {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let service = text(&trace["processes"][text(&span["processID"])]["serviceName"]);
            *spans.entry(service).or_default().entry(text(&span["operationName"])).or_default() +=
                1;
        }
        Ok(Self { id: id.into(), spans })
    }

    pub fn has(&self, span: &str) -> bool {
        self.spans.values().any(|names| names.contains_key(span))
    }
}

impl Plane {
    pub async fn trace(&self, cluster: &Cluster) -> anyhow::Result<Trace> {
        Trace::read(cluster, async |path| self.ask_jaeger(path).await).await
    }

    pub async fn ask_jaeger(&self, path: &str) -> anyhow::Result<String> {
        http_get(&format!("{}{path}", self.jaeger_url())).await
    }
}
