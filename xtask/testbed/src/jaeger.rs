//! Reads traces back from Jaeger.

use std::collections::BTreeMap;

use anyhow::Context;
use serde_json::Value;
use slipway_api::{Cluster, names::annotation};

use crate::{Plane, plane::http_get};

/// A cluster's trace.
pub struct Trace {
    /// Its page in Jaeger's UI.
    pub url: String,
    /// For each service, how many spans it has of each name.
    pub spans: BTreeMap<String, BTreeMap<String, usize>>,
}

impl Plane {
    pub async fn trace(&self, cluster: &Cluster) -> anyhow::Result<Trace> {
        let parent =
            cluster.metadata.annotations.as_ref().and_then(|all| all.get(annotation::TRACE));
        let id = parent
            .and_then(|parent| parent.split('-').nth(1))
            .context("the Cluster names no trace")?;
        let answer: Value = serde_json::from_str(
            &http_get(&format!("{}/api/traces/{id}", self.jaeger_url())).await?,
        )?;
        let trace = &answer["data"][0];
        let mut spans = BTreeMap::<_, BTreeMap<_, _>>::new();
        for span in trace["spans"].as_array().context("Jaeger's answer has no spans")? {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let service = text(&trace["processes"][text(&span["processID"])]["serviceName"]);
            *spans.entry(service).or_default().entry(text(&span["operationName"])).or_default() +=
                1;
        }
        Ok(Trace { url: format!("{}/trace/{id}", self.jaeger_url()), spans })
    }
}
