//! The gRPC server: TLS only, with health and reflection beside the daemon's own services.

use std::{convert::Infallible, mem, time::Duration};

use anyhow::Context;
use axum::middleware::from_fn_with_state;
use futures::{Stream, StreamExt, future::ready};
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{Daemon, Readiness, access, calls, parts::Parts, settings::Grpc, tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 4096;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_secs(1);
const CALLS_PER_CONNECTION: u32 = 8192;
/// Ends with the response's headers, so it does not bound a stream.
const CALL_TIMEOUT: Duration = Duration::from_secs(25);
/// A caller that has gone silent is pinged after this long, and dropped after as long again.
const KEEPALIVE: Duration = Duration::from_secs(10);
/// How long calls may go on after the daemon was asked to stop. Streams would do so for ever.
const DRAIN: Duration = Duration::from_secs(2);

/// A port that is bound.
pub struct Port(TcpIncoming);

impl Port {
    pub fn open(settings: &Grpc) -> anyhow::Result<Self> {
        let incoming = TcpIncoming::bind(settings.listen)
            .with_context(|| format!("grpc.listen ({})", settings.listen))?;
        Ok(Self(incoming.with_nodelay(Some(true))))
    }

    pub fn serve(
        self,
        parts: &mut Parts,
        daemon: &mut Daemon,
        tls: watch::Receiver<tls::Server>,
    ) -> anyhow::Result<()> {
        let mut server = Server::builder()
            .timeout(CALL_TIMEOUT)
            .max_concurrent_streams(CALLS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEPALIVE))
            .http2_keepalive_timeout(Some(KEEPALIVE));
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(slipway_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let guarded = mem::take(&mut daemon.routes)
            .routes()
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .into_axum_router()
            .layer(from_fn_with_state(daemon.access.clone(), access::authenticate))
            .layer(from_fn_with_state(
                calls::Metrics::register(&mut daemon.metrics.lock()),
                calls::record,
            ));
        // Added after the layers: a kubelet's probe has no credentials.
        let (reporter, health) = tonic_health::server::health_reporter();
        let router = server.add_routes(Routes::from(guarded).add_service(health));

        let (readiness, streams) = (daemon.readiness.clone(), daemon.stopping.clone());
        parts.start("the gRPC server", |stopping| async move {
            let drained = async {
                stopping.run_until_cancelled(report(readiness, reporter)).await;
                streams.cancel();
                sleep(DRAIN).await;
            };
            let sessions = self.sessions(tls);
            let serving = router.serve_with_incoming_shutdown(sessions, stopping.cancelled());
            tokio::select! {
                served = serving => Ok(served?),
                () = drained => Ok(()),
            }
        });
        Ok(())
    }

    /// Each connection gets the certificate of its moment, which tonic's own TLS cannot do.
    fn sessions(
        self,
        tls: watch::Receiver<tls::Server>,
    ) -> impl Stream<Item = Result<TlsStream<TcpStream>, Infallible>> {
        let connections = self.0.filter_map(async |accepted| {
            if accepted.is_err() {
                sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
            accepted.ok()
        });
        connections
            .map(move |connection| {
                timeout(HANDSHAKE_TIMEOUT, tls.borrow().acceptor.accept(connection))
            })
            .buffer_unordered(HANDSHAKES_AT_ONCE)
            .filter_map(|session| ready(session.ok().and_then(Result::ok).map(Ok)))
    }
}

async fn report(readiness: Readiness, reporter: HealthReporter) {
    let mut changes = readiness.0.subscribe();
    loop {
        let ready = changes.borrow_and_update().is_none();
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        reporter.set_service_status("", status).await;
        changes.changed().await.expect("`readiness` is a sender");
    }
}
