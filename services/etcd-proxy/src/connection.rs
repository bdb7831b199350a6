//! An etcd client over mutual TLS over a port-forward, as one value.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{FutureExt, TryFutureExt};
use http::{Request, Uri};
use hyper::{client::conn::http2, rt::Executor};
use hyper_util::rt::{TokioIo, TokioTimer};
use slipway_apiserver::explain;
use slipway_workload::Tunnel;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::client::TlsStream;
use tonic::{Status, body::Body};
use tower::{BoxError, service_fn, util::BoxCloneSyncService};

use crate::{
    ending::Ending,
    limits::Place,
    route::{Route, unavailable},
};

/// Only while a call is open: etcd hangs up on a client that pings without one.
const PING_EVERY: Duration = Duration::from_secs(10);
/// What a snapshot whose reader is slow can make us hold, and what one may have in flight.
const WINDOW_BYTES: u32 = 2 << 20;

/// It is never dialled again. When it ends, so does each call on it, with the cause.
pub struct Connection {
    channel: etcd_client::Channel,
    ending: Ending,
}

impl Connection {
    pub async fn dial(route: &Route, node: &str, place: Place) -> Result<Self, Status> {
        let ending = Ending::default();
        let session =
            Session { tls: route.dial(node).await?, ending: ending.clone(), _place: place };
        let (sender, dispatcher) = http2::Builder::new(ending.clone())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_EVERY)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .handshake(TokioIo::new(session))
            .await
            .map_err(unavailable)?;
        ending.execute(dispatcher.map(drop));
        let send = service_fn(move |mut request: Request<Body>| {
            let mut sender = sender.clone();
            async move {
                let uri = Uri::builder().scheme("https").authority("localhost");
                *request.uri_mut() = uri.path_and_query(request.uri().path()).build()?;
                Ok::<_, BoxError>(sender.send_request(request).await?.map(Body::new))
            }
        });
        Ok(Self { channel: etcd_client::Channel::Custom(BoxCloneSyncService::new(send)), ending })
    }

    pub fn is_open(&self) -> bool {
        !self.ending.has_come()
    }

    /// Lends the client to `work`, which cannot outlive the connection.
    pub async fn call<T, F>(&self, work: impl FnOnce(etcd_client::Client) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let client = etcd_client::Client::from_channel(self.channel.clone(), None);
        // etcd's client takes kilobytes, which each caller's future would otherwise hold again.
        self.ending.bound(Box::pin(client.and_then(work).map_err(refusal))).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // HTTP/2's tasks hold the socket, and would wait to flush to a peer that does not read.
        self.ending.end("the connection was closed");
    }
}

/// etcd's codes mean other things than ours, so only its words are passed on.
fn refusal(error: etcd_client::Error) -> Status {
    match error {
        etcd_client::Error::GRpcStatus(status) => Status::unavailable(status.message()),
        other => unavailable(other),
    }
}

/// Notes why the session failed, which HTTP/2 would only call a broken pipe.
struct Session {
    tls: TlsStream<Tunnel>,
    ending: Ending,
    /// Here, so that what is counted is the socket itself.
    _place: Place,
}

impl Session {
    fn noted<T>(&self, result: io::Result<T>) -> Poll<io::Result<T>> {
        Poll::Ready(result.inspect_err(|error| self.ending.end(&explain(error))))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.ending.end("the member has stopped answering");
    }
}

impl AsyncRead for Session {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        let read = ready!(Pin::new(&mut self.tls).poll_read(cx, buffer));
        if read.is_ok() && room > 0 && room == buffer.remaining() {
            self.ending.end("the member closed the connection");
        }
        self.noted(read)
    }
}

impl AsyncWrite for Session {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.tls).poll_write(cx, bytes));
        self.noted(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(Pin::new(&mut self.tls).poll_flush(cx));
        self.noted(flushed)
    }

    /// Dropping it closes it, without waiting for the peer.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
