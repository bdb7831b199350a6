//! Get, list and watch.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{StatusCode, header::ACCEPT};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    Call, Failure, Response, json_response, ok,
    selector::Selector,
    store::{Change, Key, Object},
    view::View,
};
use crate::cluster::Cluster;

const DEFAULT_WATCH_SECONDS: u64 = 1800;

impl Call {
    pub(super) fn view(&self) -> View {
        View::accepted(self.header(ACCEPT))
    }

    pub(super) fn get(&self) -> Result<Response, Failure> {
        let object =
            self.cluster.state().objects.value(&self.key).ok_or_else(|| self.not_found())?;
        Ok(ok(&self.view().one(object)))
    }

    /// `limit` is ignored, as the protocol allows: the first page is the whole list.
    pub(super) fn list(&self) -> Response {
        self.cluster.state().node_lists += usize::from(self.kind.plural == "nodes");
        let (version, objects) = self.current();
        ok(&self.view().list(self.kind, version, objects))
    }

    pub(super) fn watch(&self) -> Response {
        let (view, changes) = (self.view(), self.cluster.changes.subscribe());
        let streaming_list = self.parameter("sendInitialEvents") == "true";
        let mut initial = String::new();
        let version = match self.parameter("resourceVersion").parse() {
            Ok(version) if version > 0 && !streaming_list => version,
            _ => {
                let (version, objects) = self.current();
                initial.extend(objects.into_iter().map(|object| event("ADDED", &view.one(object))));
                version
            }
        };
        if streaming_list {
            let metadata = json!({
                "resourceVersion": version.to_string(),
                "annotations": {"k8s.io/initial-events-end": "true"},
            });
            initial += &event(
                "BOOKMARK",
                &view.one(json!({
                    "kind": self.kind.kind,
                    "apiVersion": self.kind.api_version,
                    "metadata": metadata,
                })),
            );
        }

        let watch = Watch {
            cluster: self.cluster.clone(),
            changes,
            scope: self.key.clone(),
            selector: self.selector(),
            view,
            version,
        };
        let later = stream::unfold(Some(watch), async |watch| {
            let mut watch = watch?;
            Some(match watch.next().await {
                Ok(events) => (events, Some(watch)),
                Err(failure) => (event("ERROR", &failure.status()), None),
            })
        });
        let seconds = self.parameter("timeoutSeconds").parse().unwrap_or(DEFAULT_WATCH_SECONDS);
        let events = stream::iter([initial])
            .chain(later)
            .take_until(tokio::time::sleep(Duration::from_secs(seconds)));
        let frames = events.map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
        json_response(StatusCode::OK, StreamBody::new(frames).boxed_unsync())
    }

    fn selector(&self) -> Selector {
        Selector::parse(self.parameter("labelSelector"), self.parameter("fieldSelector"))
    }

    fn current(&self) -> (u64, Vec<Value>) {
        let (state, selector) = (self.cluster.state(), self.selector());
        let objects =
            state.objects.list(self.kind.plural, &self.key.namespace).map(|object| object.value());
        (state.objects.version, objects.filter(|object| selector.matches(object)).collect())
    }
}

struct Watch {
    cluster: Arc<Cluster>,
    changes: watch::Receiver<()>,
    scope: Key,
    selector: Selector,
    view: View,
    version: u64,
}

impl Watch {
    async fn next(&mut self) -> Result<String, Failure> {
        loop {
            let events = self.catch_up()?;
            if !events.is_empty() {
                return Ok(events);
            }
            self.changes.changed().await.expect("the cluster holds the sender");
        }
    }

    fn catch_up(&mut self) -> Result<String, Failure> {
        let state = self.cluster.state();
        // With no API server left to say so, the watch just falls silent.
        if !state.etcd.has_quorum() && state.etcd.is_running() {
            return Err(Failure::no_quorum());
        }
        let expired = || Failure(StatusCode::GONE, "Expired", "too old resource version".into());
        let events = state
            .objects
            .changes_since(self.version)
            .ok_or_else(expired)?
            .filter_map(|change| self.event(change))
            .collect();
        self.version = state.objects.version;
        Ok(events)
    }

    /// An object that moves into or out of the selection is added or deleted, for this watch.
    fn event(&self, change: &Change) -> Option<String> {
        let selected = |object: &Option<Arc<Object>>| {
            let Key { plural, namespace, .. } = &self.scope;
            let object = object.as_ref().filter(|it| {
                it.key.plural == *plural && (namespace.is_empty() || it.key.namespace == *namespace)
            });
            object.map(|object| object.value()).filter(|object| self.selector.matches(object))
        };
        let (kind, mut object) = match (selected(&change.before), selected(&change.after)) {
            (None, None) => return None,
            (None, Some(after)) => ("ADDED", after),
            (Some(_), Some(after)) => ("MODIFIED", after),
            (Some(before), None) => ("DELETED", before),
        };
        object["metadata"]["resourceVersion"] = json!(change.version.to_string());
        Some(event(kind, &self.view.one(object)))
    }
}

fn event(kind: &str, object: &Value) -> String {
    format!("{}\n", json!({"type": kind, "object": object}))
}
