//! Gives each call to the next replica.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::{
    Status,
    body::Body,
    transport::{Channel, Endpoint},
};
use tower::{BoxError, ServiceExt};

/// How long a replica that could not be reached is passed over, if there is another.
const REST: Duration = Duration::from_secs(5);

pub struct Replica {
    pub endpoint: Endpoint,
    channel: Channel,
    failed: Mutex<Option<Instant>>,
}

impl Replica {
    pub fn new(endpoint: Endpoint) -> Arc<Self> {
        Arc::new(Self { channel: endpoint.connect_lazy(), endpoint, failed: Mutex::default() })
    }

    fn is_rested(&self) -> bool {
        self.failed.lock().is_none_or(|at| at.elapsed() > REST)
    }
}

/// Unlike tonic's own balancer, it refuses a call at once while there is no replica.
#[derive(Clone)]
pub struct Replicas {
    current: watch::Receiver<Vec<Arc<Replica>>>,
    turn: Arc<AtomicUsize>,
}

impl Replicas {
    pub(crate) fn new(current: watch::Receiver<Vec<Arc<Replica>>>) -> Self {
        Self { current, turn: Arc::default() }
    }

    pub(crate) fn only(&self, number: usize) -> Self {
        let all = self.current.borrow();
        let chosen = number.checked_rem(all.len()).map(|index| all[index].endpoint.clone());
        Self::new(watch::channel(chosen.map(Replica::new).into_iter().collect()).1)
    }

    fn next(&self) -> Option<Arc<Replica>> {
        let all = self.current.borrow();
        let first = self.turn.fetch_add(1, Relaxed).checked_rem(all.len())?;
        let rested = all[first..].iter().chain(&all[..first]).find(|it| it.is_rested());
        Some(rested.unwrap_or(&all[first]).clone())
    }
}

impl tower::Service<Request<Body>> for Replicas {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let replica = self.next();
        async move {
            let replica = replica.ok_or_else(|| Status::unavailable("no replica is ready"))?;
            let response = replica.channel.clone().oneshot(request).await;
            *replica.failed.lock() = response.is_err().then(Instant::now);
            Ok(response?)
        }
        .boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(replicas: &Replicas) -> [u16; 4] {
        [(); 4].map(|()| replicas.next().map_or(0, |it| it.endpoint.uri().port_u16().unwrap()))
    }

    #[tokio::test]
    async fn calls_go_round_the_replicas_of_the_moment_and_past_one_that_has_failed() {
        let at = |url| Replica::new(Endpoint::from_static(url));
        let (one, two) = (at("http://127.0.0.1:1"), at("http://127.0.0.1:2"));
        let (roster, current) = watch::channel(Vec::new());
        let replicas = Replicas::new(current);
        assert_eq!(turns(&replicas), [0; 4]);
        roster.send_replace(vec![one.clone(), two]);
        assert_eq!(turns(&replicas), [1, 2, 1, 2]);
        *one.failed.lock() = Some(Instant::now());
        assert_eq!(turns(&replicas), [2; 4]);
        roster.send_replace(vec![one]);
        assert_eq!(turns(&replicas), [1; 4]);
    }
}
