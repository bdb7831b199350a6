//! One workload cluster, and the connections that its callers share.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use slipway_controller::Key;
use tokio::{
    sync::{Notify, OnceCell},
    time::{Instant, timeout},
};
use tonic::Status;
use tracing::{Instrument, Span, info_span};

use crate::{
    connection::Connection, ending::Ending, limits::Quota, route::Route, settings::Timeouts,
    survey::Survey,
};

/// How long connections stay beside the cluster's one. It bridges a caller who polls eagerly.
pub const SPARE_IDLE: Duration = Duration::from_secs(3);

pub struct Cluster {
    pub key: Key,
    pub route: Route,
    pub timeouts: Timeouts,
    pub connections: Quota,
    pub streams: Quota,
    /// Comes when its Secrets change or go.
    pub ending: Ending,
    pub last_survey: Mutex<Option<Survey>>,
    /// Told when a connection may be due for closing sooner than was thought.
    pub rearranged: Notify,
    /// By Node.
    pub shared: Mutex<HashMap<String, Shared>>,
}

pub struct Shared {
    /// Whoever comes first dials, and the others wait for that.
    cell: Arc<OnceCell<Connection>>,
    used: Instant,
}

pub async fn within<T>(
    patience: Duration,
    work: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    let late = |_| Status::unavailable(format!("no answer within {patience:?}"));
    timeout(patience, work).await.map_err(late)?
}

impl Cluster {
    /// Makes a call on the shared connection to the member on `node`, dialling it if need be.
    pub async fn call<T, F>(
        &self,
        (action, node): (&str, &str),
        patience: Duration,
        work: impl FnOnce(etcd_client::Client) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let cell = self.cell(node);
        let dial = async || {
            self.rearranged.notify_one();
            let dialling = Connection::dial(&self.route, node, self.connections.take()?);
            Box::pin(dialling).instrument(span("port-forward", node)).await
        };
        let span = span(action, node);
        let calling = async { cell.get_or_try_init(dial).await?.call(work).await };
        let called = within(patience, calling).instrument(span.clone()).await;
        let called = called.inspect_err(|cause| slipway_trace::fail(&span, cause.message()));
        // The next call gets a new connection, and perhaps another API server with it.
        if called.is_err() && cell.initialized() {
            self.shared.lock().retain(|_, shared| !Arc::ptr_eq(&shared.cell, &cell));
        }
        called
    }

    pub fn is_connected(&self, node: &str) -> bool {
        self.shared.lock().get(node).and_then(|it| it.cell.get()).is_some_and(Connection::is_open)
    }

    fn cell(&self, node: &str) -> Arc<OnceCell<Connection>> {
        let mut shared = self.shared.lock();
        let cell = shared.remove(node).map(|shared| shared.cell);
        let cell =
            cell.filter(|cell| cell.get().is_none_or(Connection::is_open)).unwrap_or_default();
        shared.insert(node.into(), Shared { cell: cell.clone(), used: Instant::now() });
        cell
    }

    /// Closes what has been idle too long: the connection to `home` after `idle`, and the others
    /// sooner. Returns how soon to do so again, or none if no connection is left.
    pub fn close_idle(&self, idle: Duration) -> Option<Duration> {
        let home = self.last_survey.lock().as_ref().map(|survey| survey.home.clone());
        let left = |node: &String, shared: &Shared| {
            let allowed = if Some(node) == home.as_ref() { idle } else { idle.min(SPARE_IDLE) };
            let is_in_use = Arc::strong_count(&shared.cell) > 1;
            allowed.checked_sub(shared.used.elapsed()).or(is_in_use.then_some(SPARE_IDLE / 10))
        };
        let mut shared = self.shared.lock();
        shared.retain(|node, shared| left(node, shared).is_some());
        shared.iter().map(|(node, shared)| left(node, shared).unwrap_or_default()).min()
    }
}

/// None unless the call that it is made for has one.
fn span(action: &str, node: &str) -> Span {
    let call = Span::current();
    if call.is_none() {
        call
    } else {
        info_span!("etcd", otel.name = format!("etcd {action}"), node)
    }
}
