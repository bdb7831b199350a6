//! The gRPC server: TLS only, with health and reflection beside the daemon's own services.

use std::{mem, path::Path, time::Duration};

use anyhow::Context;
use axum::middleware::from_fn_with_state;
use tokio::fs;
use tonic::{
    service::Routes,
    transport::{Certificate, Identity, Server, ServerTlsConfig, server::TcpIncoming},
};
use tonic_health::{ServingStatus, server::HealthReporter};

use crate::{Daemon, Readiness, access, calls, parts::Parts, settings::Grpc};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Ends with the response's headers, so it does not bound a stream.
const CALL_TIMEOUT: Duration = Duration::from_secs(25);
/// A caller that has gone silent is pinged after this long, and dropped after as long again.
const KEEPALIVE: Duration = Duration::from_secs(10);
/// How long calls may go on after the daemon was asked to stop. Streams would do so for ever.
const DRAIN: Duration = Duration::from_secs(2);

/// A port that is bound, and a certificate that works.
pub struct Port {
    incoming: TcpIncoming,
    tls: ServerTlsConfig,
}

impl Port {
    pub async fn open(settings: &Grpc) -> anyhow::Result<Self> {
        let read = async |key, path: &Path| {
            fs::read(path).await.with_context(|| format!("{key} ({})", path.display()))
        };
        let identity = Identity::from_pem(
            read("grpc.certificate", &settings.certificate).await?,
            read("grpc.key", &settings.key).await?,
        );
        let tls = ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT);
        Server::builder().tls_config(tls.clone()).context("grpc.certificate and grpc.key")?;
        let incoming = TcpIncoming::bind(settings.listen)
            .with_context(|| format!("grpc.listen ({})", settings.listen))?;
        Ok(Self { incoming: incoming.with_nodelay(Some(true)), tls })
    }

    pub fn serve(
        self,
        parts: &mut Parts,
        daemon: &mut Daemon,
        client_ca: Option<String>,
    ) -> anyhow::Result<()> {
        let Self { incoming, mut tls } = self;
        if let Some(ca) = client_ca {
            tls = tls.client_ca_root(Certificate::from_pem(ca)).client_auth_optional(true);
        }
        let server = Server::builder()
            .timeout(CALL_TIMEOUT)
            .http2_keepalive_interval(Some(KEEPALIVE))
            .http2_keepalive_timeout(Some(KEEPALIVE));
        let mut server = server.tls_config(tls).context("the API server's client CA")?;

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
            tokio::time::sleep(DRAIN).await;
        };
        tokio::select! {
            served = router.serve_with_incoming_shutdown(incoming, stopping.cancelled()) => Ok(served?),
            () = drained => Ok(()),
        }
    });
        Ok(())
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
