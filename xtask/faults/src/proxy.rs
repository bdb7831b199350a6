//! Stands between callers and an API, records their calls, and springs one fault for each scope.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::sleep_until};

use crate::{Call, Case, Dialect, Fault, Meaning, Write, openstack};

/// A late write lands after at most this many others, or else at the end of the run.
const LATEST: usize = 100;
const LONGEST_LAG: Duration = Duration::from_millis(1500);
const LAG_LASTS: Duration = Duration::from_secs(3);
/// Longer than a controller holds a status back.
const QUIET: Duration = Duration::from_millis(1200);
/// Shorter than any server's, so that no request meets a connection that is being closed.
const IDLE_CONNECTION: Duration = Duration::from_secs(4);
const TIME_TO_CALL_OFF: Duration = Duration::from_millis(500);
const QUIET_WITHIN: Duration = Duration::from_secs(15);

type Late = (Call, HeaderMap);
type Response = http::Response<UnsyncBoxBody<Bytes, reqwest::Error>>;

/// Dropping it closes its ports.
pub struct Proxy {
    shared: Arc<Shared>,
    listeners: JoinSet<io::Result<Infallible>>,
}

struct Shared {
    /// From a path to its URL.
    route: Box<dyn Fn(&str) -> String + Send + Sync>,
    http: reqwest::Client,
    dialect: Dialect,
    scopes: Mutex<HashMap<String, Scope>>,
    /// Until when watches lag, and the seed for how much.
    lag: Mutex<Option<(Instant, u32)>>,
}

#[derive(Default)]
struct Scope {
    run: Run,
    last_write: Option<Instant>,
    /// The latest that was no read.
    milestone: String,
    /// The caller whose write has last met a fault.
    sprung: watch::Sender<Option<&'static str>>,
    /// A late write, and how many others it still waits for.
    held: Option<(usize, Call, HeaderMap)>,
}

/// What a scope's callers did.
#[derive(Default)]
pub struct Run {
    pub history: Vec<Call>,
    pub writes: Vec<Write>,
    /// The cases whose write has not come.
    pub unmet: Vec<Case>,
}

impl Proxy {
    /// `api` is a URL whose certificate is from the authority `ca`.
    pub fn new(api: String, ca: &str, dialect: Dialect) -> anyhow::Result<Self> {
        let ca = reqwest::Certificate::from_pem(ca.as_bytes())?;
        Self::routing(Box::new(move |path| format!("{api}{path}")), Some(ca), dialect)
    }

    pub fn for_openstack(cloud: Ipv4Addr) -> anyhow::Result<Self> {
        Self::routing(Box::new(move |path| openstack::route(cloud, path)), None, openstack::dialect)
    }

    fn routing(
        route: Box<dyn Fn(&str) -> String + Send + Sync>,
        ca: Option<reqwest::Certificate>,
        dialect: Dialect,
    ) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only(ca)
            .pool_idle_timeout(IDLE_CONNECTION)
            .retry(reqwest::retry::never())
            .build()?;
        let shared =
            Shared { route, http, dialect, scopes: Mutex::default(), lag: Mutex::default() };
        Ok(Self { shared: Arc::new(shared), listeners: JoinSet::new() })
    }

    /// Returns a URL on loopback, calls to which are recorded under this name.
    pub async fn listen(&mut self, caller: &'static str) -> io::Result<String> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        self.listeners.spawn(self.shared.clone().accept(listener, caller));
        Ok(url)
    }

    /// Starts to record a scope. The receiver tells whose write has met a fault.
    pub fn open(
        &self,
        scope: &str,
        cases: impl IntoIterator<Item = Case>,
    ) -> watch::Receiver<Option<&'static str>> {
        let run = Run { unmet: cases.into_iter().collect(), ..Run::default() };
        let opened = Scope { run, ..Scope::default() };
        let sprung = opened.sprung.subscribe();
        self.shared.scopes.lock().insert(scope.into(), opened);
        sprung
    }

    /// Delivers a late write that is still being held.
    pub async fn flush(&self, scope: &str) {
        let held = self.shared.scopes.lock().get_mut(scope).and_then(|scope| scope.held.take());
        if let Some((_, call, headers)) = held {
            self.shared.forward(scope, call, headers).await.ok();
        }
    }

    /// Waits until the scope's callers have stopped writing. Fails if they do not.
    pub async fn quiet(&self, scope: &str) -> anyhow::Result<()> {
        let start = Instant::now();
        loop {
            let latest =
                self.shared.scopes.lock().get(scope).and_then(|scope| {
                    Some((scope.last_write?, scope.run.writes.last()?.sort.clone()))
                });
            let Some((at, sort)) = latest.filter(|(at, _)| at.elapsed() < QUIET) else {
                return Ok(());
            };
            ensure!(start.elapsed() < QUIET_WITHIN, "the writes do not stop: {sort}");
            sleep_until((at + QUIET).into()).await;
        }
    }

    /// The calls so far.
    pub fn history(&self, scope: &str) -> Vec<Call> {
        self.shared.scopes.lock().get(scope).map(|it| it.run.history.clone()).unwrap_or_default()
    }

    pub fn close(&self, scope: &str) -> Run {
        self.shared.scopes.lock().remove(scope).unwrap_or_default().run
    }
}

impl Shared {
    async fn accept(
        self: Arc<Self>,
        listener: TcpListener,
        caller: &'static str,
    ) -> io::Result<Infallible> {
        let mut connections = JoinSet::new();
        loop {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            let shared = self.clone();
            let service = service_fn(move |request| shared.clone().handle(caller, request));
            connections
                .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            while connections.try_join_next().is_some() {}
        }
    }

    /// An error breaks the caller's connection.
    async fn handle(
        self: Arc<Self>,
        caller: &'static str,
        request: Request<Incoming>,
    ) -> anyhow::Result<Response> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let call =
            Call { caller, method: head.method, path: head.uri.to_string(), body, status: None };
        // A request that has been sent goes on, even if its caller dies and this future is dropped.
        tokio::spawn(self.deliver(call, head.headers)).await?
    }

    async fn deliver(self: Arc<Self>, call: Call, headers: HeaderMap) -> anyhow::Result<Response> {
        let (meaning, caller) = ((self.dialect)(&call), call.caller);
        let name = &meaning.scope;
        let (case, overdue) = self.count(&meaning).unwrap_or_default();
        if let Some((call, headers)) = overdue {
            self.forward(name, call, headers).await.ok();
        }
        let Some(case) = case else {
            let answer = self.forward(name, call, headers).await?;
            return Ok(self.relay(answer, meaning.is_watch));
        };

        let spring = || self.with_scope(name, |scope| _ = scope.sprung.send_replace(Some(caller)));
        match case.fault {
            Fault::Refuse => {
                self.with_scope(name, |scope| scope.run.history.push(call));
                spring();
                let mut refusal = Response::new(
                    Full::from("refused on purpose").map_err(|never| match never {}).boxed_unsync(),
                );
                *refusal.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
                return Ok(refusal);
            }
            Fault::DeliverLate | Fault::OutliveCaller => {
                let others = StdRng::seed_from_u64(case.seed().into()).random_range(1..=LATEST);
                self.with_scope(name, |scope| scope.held = Some((others, call, headers)));
                spring();
            }
            Fault::DelayWatches => {
                *self.lag.lock() = Some((Instant::now() + LAG_LASTS, case.seed()));
                spring();
                let answer = self.forward(name, call, headers).await?;
                return Ok(self.relay(answer, false));
            }
            Fault::CallOff => {
                let answer = self.forward(name, call, headers).await?;
                spring();
                tokio::time::sleep(TIME_TO_CALL_OFF).await;
                return Ok(self.relay(answer, false));
            }
            Fault::LoseReply | Fault::KillCaller => {
                self.forward(name, call, headers).await?;
                spring();
            }
        }
        if case.fault.kills() {
            tokio::time::sleep(Duration::from_secs(10)).await;
        }
        bail!("{case}")
    }

    /// Counts a write. Returns the case that it meets, and a late write whose turn has come.
    fn count(&self, meaning: &Meaning) -> Option<(Option<Case>, Option<Late>)> {
        let mut scopes = self.scopes.lock();
        let scope = scopes.get_mut(&meaning.scope)?;
        let read = meaning.read.as_ref().map(|read| format!("{read}{}", scope.milestone));
        let sort = meaning.write.clone().or(read)?;
        let write = Write {
            nth: 1 + scope.run.writes.iter().filter(|write| write.sort == sort).count(),
            sort,
        };
        match meaning.write {
            Some(_) => scope.milestone = format!(" after {} #{}", write.sort, write.nth),
            None if write.nth > 1 => return None,
            None => {}
        }
        let case = scope.run.unmet.extract_if(.., |case| case.write == write).next();
        scope.run.writes.push(write);
        scope.last_write = Some(Instant::now());
        let overdue = scope.held.take_if(|(others, ..)| {
            *others -= 1;
            *others == 0
        });
        Some((case, overdue.map(|(_, call, headers)| (call, headers))))
    }

    async fn forward(
        &self,
        scope: &str,
        call: Call,
        mut headers: HeaderMap,
    ) -> reqwest::Result<reqwest::Response> {
        headers.remove(header::HOST);
        let request = self.http.request(call.method.clone(), (self.route)(&call.path));
        let answer = request.headers(headers).body(call.body.clone()).send().await;
        let status = answer.as_ref().ok().map(reqwest::Response::status);
        self.with_scope(scope, |scope| scope.run.history.push(Call { status, ..call }));
        answer
    }

    fn relay(self: Arc<Self>, answer: reqwest::Response, is_watch: bool) -> Response {
        let (status, headers) = (answer.status(), answer.headers().clone());
        let watch = answer
            .url()
            .path()
            .bytes()
            .fold(0u64, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        let due = move |chunk| {
            let (now, lag) = (Instant::now(), *self.lag.lock());
            let lagging = lag.filter(|&(until, _)| is_watch && now < until);
            let share = lagging
                .map(|(_, seed)| StdRng::seed_from_u64(watch ^ u64::from(seed)).random::<f64>());
            async move {
                if let Some(share) = share {
                    sleep_until((now + LONGEST_LAG.mul_f64(share)).into()).await;
                }
                chunk
            }
        };
        let chunks = answer.bytes_stream().map(due).buffered(1024).map_ok(Frame::data);
        let mut response = Response::new(StreamBody::new(chunks).boxed_unsync());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }

    fn with_scope(&self, name: &str, change: impl FnOnce(&mut Scope)) {
        self.scopes.lock().get_mut(name).map(change);
    }
}
