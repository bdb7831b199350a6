//! A login that renews itself, and the calls that are made with it.

use std::{fs::File, io::Write, os::fd::AsRawFd, sync::Arc, time::Duration};

use http::{Method, Request, StatusCode, header};
use jiff::Timestamp;
use openstack_sdk::{
    AsyncOpenStack,
    api::{AsyncClient, RestClient},
    types::ServiceType,
};
// The SDK's build script fails to link it.
use openstack_sdk_auth_applicationcredential as _;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_apiserver::explain;
use tokio::{
    sync::{Mutex, Semaphore},
    time::Instant,
};
use tracing::{Instrument, Span, info_span};

use super::{Change, CloudError, Credentials, Kind, Query, Resource, recent::Recent, text};

const CALLS_AT_ONCE: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(30);
/// All users of a wrong password together try it this rarely. Keystone may lock the account.
const FAILURE_LASTS: Duration = Duration::from_secs(10);
/// Many services close an idle connection after 5 s, and a write that meets that is in doubt.
const IDLE_CONNECTION: Duration = Duration::from_secs(4);

/// Where a login leads. Under another, our resources would look as if they were gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub project: String,
    pub region: Option<String>,
}

pub struct Login {
    credentials: Credentials,
    /// The latest attempt, and until when it stands.
    session: Mutex<Option<(Result<AsyncOpenStack, CloudError>, Instant)>>,
    calls: Semaphore,
    recent: Recent,
}

impl Login {
    pub fn new(credentials: Credentials) -> Self {
        Self {
            credentials,
            session: Mutex::default(),
            calls: Semaphore::new(CALLS_AT_ONCE),
            recent: Recent::default(),
        }
    }

    pub async fn place(&self) -> Result<Place, CloudError> {
        let project = self.session().await?.get_current_project().and_then(|it| it.id);
        let project = project.ok_or_else(|| CloudError::LoginFailed("it has no project".into()))?;
        Ok(Place { project, region: self.credentials.config.region_name.clone() })
    }

    /// All pages. A resource that is asked for by its id, and is not there, is an empty list.
    pub async fn read(&self, query: &Arc<Query>) -> Result<Vec<Resource>, CloudError> {
        match query.kind {
            // None of these is ever ours, so a stale answer neither leaks nor doubles anything.
            Kind::Flavor | Kind::Image | Kind::ServerGroup | Kind::Zone => {
                self.recent.get(query, self.pages(query)).await
            }
            _ => self.pages(query).await,
        }
    }

    async fn pages(&self, query: &Arc<Query>) -> Result<Vec<Resource>, CloudError> {
        let (kind, mut found) = (query.kind, Vec::new());
        let attempt = format!("list {}s", kind.noun());
        let detail = (query.id.is_none() && kind.has_detail_list()).then_some("detail");
        let mut page = Query::clone(query);
        loop {
            let mut answer = match self.call(&attempt, Method::GET, &page, detail, None).await {
                Err(CloudError::NotFound(_)) if query.id.is_some() => return Ok(found),
                answer => answer?,
            };
            let unexpected = || {
                CloudError::CloudUnavailable(format!("{} gave no {}s", kind.service(), kind.noun()))
            };
            if query.id.is_some() {
                let one = if kind == Kind::Image {
                    Some(&mut answer)
                } else {
                    answer.get_mut(kind.singular())
                };
                return Ok(vec![Resource::new(query.clone(), one.ok_or_else(unexpected)?.take())]);
            }
            let has_next = has_next(&answer, kind);
            let items = answer
                .get_mut(kind.plural())
                .and_then(Value::as_array_mut)
                .ok_or_else(unexpected)?;
            let marker = items.last().filter(|_| has_next).map(|last| text(&last["id"]).to_owned());
            found.extend(items.drain(..).map(|it| Resource::new(query.clone(), it)));
            let Some(marker) = marker else { return Ok(found) };
            page = Query::clone(query).with("marker", marker);
        }
    }

    /// Sends it once. Returns the resource that the answer describes, if there is one.
    pub async fn write(&self, change: &Change) -> Result<Option<Resource>, CloudError> {
        let Change { method, target, action, body, about } = change;
        match self.call(&change.to_string(), method.clone(), target, *action, body.as_ref()).await {
            Err(CloudError::NotFound(_)) if method == Method::DELETE => Ok(None),
            answer => Ok(answer?
                .get_mut(about.kind.singular())
                .map(|it| Resource::new(about.clone(), it.take()))),
        }
    }

    async fn call(
        &self,
        attempt: &str,
        method: Method,
        target: &Query,
        action: Option<&str>,
        body: Option<&Value>,
    ) -> Result<Value, CloudError> {
        let service = target.kind.service();
        let attempt = format!("{service} did not {attempt}");
        let _turn = self.calls.acquire().await;
        let session = self.session().await?;
        let mut request = Request::builder()
            .uri(url(&session, target, action).await?)
            .method(&method)
            .header(header::ACCEPT, "application/json")
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(version) = service.microversion() {
            request = request.header("OpenStack-API-Version", version);
        }
        let span = match Span::current().is_none() {
            true => Span::none(),
            false => info_span!(
                "call",
                otel.name = format!("{service} {method} {}", target.kind.collection())
            ),
        };
        let body = body.map(Value::to_string).unwrap_or_default();
        let answer = session.rest_async(request, body.into()).instrument(span).await;
        let answer = answer.map_err(|error| {
            CloudError::CloudUnavailable(format!("{attempt}: {}", root_cause(&error)))
        })?;
        if answer.status() == StatusCode::UNAUTHORIZED {
            *self.session.lock().await = None;
        }
        let body = serde_json::from_slice(answer.body()).unwrap_or_default();
        match answer.status() {
            status if status.is_success() => Ok(body),
            status => Err(CloudError::answered(&attempt, status, &body)),
        }
    }

    async fn session(&self) -> Result<AsyncOpenStack, CloudError> {
        let mut latest = self.session.lock().await;
        if let Some((session, _)) = latest.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return session.clone();
        }
        let session =
            self.connect().await.map_err(|error| CloudError::LoginFailed(explain(&*error)));
        // Nova goes on using the token while it builds a server, so it must not be about to expire.
        let token = session.as_ref().ok().and_then(AsyncOpenStack::get_auth_info);
        let left =
            token.map_or(0, |it| it.token.expires_at.timestamp() - Timestamp::now().as_second());
        let lasts = Duration::from_secs((left / 2).max(0).unsigned_abs()).max(FAILURE_LASTS);
        latest.insert((session, Instant::now() + lasts)).0.clone()
    }

    async fn connect(&self) -> anyhow::Result<AsyncOpenStack> {
        // The SDK takes authorities only by path.
        let mut authorities = File::from(memfd_create("cacert", MemfdFlags::CLOEXEC)?);
        authorities.write_all(&self.credentials.authorities)?;
        let mut config = self.credentials.config.clone();
        config.cacert = Some(format!("/proc/self/fd/{}", authorities.as_raw_fd()));
        let builder = AsyncOpenStack::builder(&config).disable_auth_cache(true).max_auth_retries(0);
        Ok(builder.http_timeout(TIMEOUT).http_pool_idle_timeout(IDLE_CONNECTION).connect().await?)
    }
}

async fn url(
    session: &AsyncOpenStack,
    target: &Query,
    action: Option<&str>,
) -> Result<String, CloudError> {
    let (type_, version) = target.kind.service().catalog_entry();
    let missing = CloudError::NoSuchService(type_);
    let endpoint = session.get_service_endpoint(&ServiceType::from(type_), None).await;
    let endpoint = endpoint.map_err(|_| missing.clone())?;
    let version = (endpoint.version().major == 0).then_some(version);
    let mut url = endpoint.url().clone();
    url.path_segments_mut()
        .map_err(|()| missing)?
        .pop_if_empty()
        .extend(version)
        .extend(target.path())
        .extend(action);
    if !target.filters.is_empty() {
        url.query_pairs_mut().extend_pairs(&target.filters);
    }
    Ok(url.into())
}

/// The link itself is not followed: behind a proxy it often names the wrong host.
fn has_next(page: &Value, kind: Kind) -> bool {
    let mut links = page[format!("{}_links", kind.plural())].as_array().into_iter().flatten();
    page["next"].is_string() || links.any(|link| link["rel"] == "next")
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
