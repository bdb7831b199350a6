//! A workload cluster's API server: what controllers use of it, in JSON.

mod kinds;
mod port_forward;
mod read;
mod selector;
pub mod store;
mod view;
mod write;

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::{HeaderName, Method, Request, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use self::{kinds::Kind, store::Key};
use crate::{cluster::Cluster, link::Link};

type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// A status code, its reason and a message.
struct Failure(StatusCode, &'static str, String);

/// A request for one object or for a collection.
struct Call {
    cluster: Arc<Cluster>,
    kind: &'static Kind,
    /// For a collection, its name is empty.
    key: Key,
    query: HashMap<String, String>,
    request: Request<Incoming>,
}

/// Serves one connection, and the port-forward that it may become, until its client ends it.
pub async fn serve(cluster: Arc<Cluster>, link: Link) {
    let site = link.site.clone();
    let Ok(stream) = cluster.api_tls.accept(link).await else { return };
    let tunnels = TaskTracker::new();
    let service = service_fn(|request| {
        let answer = route(cluster.clone(), request, tunnels.clone());
        let date = site.now().strftime("%a, %d %b %Y %T GMT").to_string();
        async move {
            let mut answer =
                answer.await.unwrap_or_else(|failure| respond(failure.0, &failure.status()));
            answer.headers_mut().extend(date.parse().map(|date| (http::header::DATE, date)));
            Ok::<_, Infallible>(answer)
        }
    });
    auto::Builder::new(TokioExecutor::new())
        .serve_connection_with_upgrades(TokioIo::new(stream), service)
        .await
        .ok();
    tunnels.close();
    tunnels.wait().await;
}

async fn route(
    cluster: Arc<Cluster>,
    request: Request<Incoming>,
    tunnels: TaskTracker,
) -> Result<Response, Failure> {
    if !cluster.state().etcd.has_quorum() {
        return Err(Failure::no_quorum());
    }
    let path = request.uri().path().trim_matches('/').to_owned();
    let unknown = || {
        Failure(
            StatusCode::NOT_FOUND,
            "NotFound",
            "the server could not find the requested resource".into(),
        )
    };
    let segments: Vec<_> = path.split('/').collect();
    let (api_version, rest) = match &segments[..] {
        ["healthz" | "livez" | "readyz"] => {
            return Ok(http::Response::new(Full::from("ok").boxed_unsync()));
        }
        [""] => return Ok(ok(&json!({"paths": ["/api", "/apis", "/version"]}))),
        ["version"] => return Ok(ok(&view::version(&cluster.state().version))),
        ["api"] => return Ok(ok(&json!({"kind": "APIVersions", "versions": ["v1"]}))),
        ["apis"] => return Ok(ok(&kinds::groups())),
        ["api", version, rest @ ..] => ((*version).to_owned(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return Err(unknown()),
    };
    let (namespace, plural, rest) = match rest {
        [] => {
            return kinds::resources(&api_version)
                .map(|resources| ok(&resources))
                .ok_or_else(unknown);
        }
        ["namespaces", namespace, plural, rest @ ..] if *plural != "status" => {
            (*namespace, plural, rest)
        }
        [plural, rest @ ..] => ("", plural, rest),
    };
    let kind = kinds::by_plural(plural)
        .filter(|kind| kind.api_version == api_version)
        .ok_or_else(unknown)?;
    let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
        .into_owned()
        .collect();
    let (method, key) =
        (request.method().clone(), Key::new(kind.plural, namespace, rest.first().unwrap_or(&"")));
    let call = Call { cluster, kind, key, query, request };
    match (method, kind.plural, rest) {
        (Method::GET, _, []) if matches!(call.parameter("watch"), "true" | "1") => Ok(call.watch()),
        (Method::GET, _, []) => Ok(call.list()),
        (Method::GET, _, [_] | [_, "status"]) => call.get(),
        (Method::POST, _, []) => call.create().await,
        (Method::PUT, _, [_] | [_, "status"]) => call.replace().await,
        (Method::PATCH, _, [_] | [_, "status"]) => call.patch().await,
        (Method::DELETE, _, [_]) => call.delete().await,
        (Method::POST, "pods", [_, "eviction"]) => call.evict(),
        (Method::GET | Method::POST, "pods", [_, "portforward"]) => call.forward_port(&tunnels),
        _ => Err(unknown()),
    }
}

impl Call {
    fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    fn header(&self, name: HeaderName) -> &str {
        self.request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    fn not_found(&self) -> Failure {
        Failure(
            StatusCode::NOT_FOUND,
            "NotFound",
            format!("{} {:?} not found", self.kind.plural, self.key.name),
        )
    }
}

impl Failure {
    fn bad_request(cause: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, "BadRequest", cause.to_string())
    }

    fn no_quorum() -> Self {
        Self(
            StatusCode::INTERNAL_SERVER_ERROR,
            "InternalError",
            "etcdserver: request timed out".into(),
        )
    }

    fn status(&self) -> Value {
        let Self(code, reason, message) = self;
        json!({
            "kind": "Status",
            "apiVersion": "v1",
            "status": "Failure",
            "code": code.as_u16(),
            "reason": reason,
            "message": message,
        })
    }
}

fn ok(body: &Value) -> Response {
    respond(StatusCode::OK, body)
}

fn respond(code: StatusCode, body: &Value) -> Response {
    json_response(code, Full::from(body.to_string()).boxed_unsync())
}

fn json_response(code: StatusCode, body: UnsyncBoxBody<Bytes, Infallible>) -> Response {
    let response = http::Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    response.body(body).expect("the header is valid")
}
