//! Start and stop: a daemon runs, or exits with the reason.

use std::sync::Arc;

use anyhow::anyhow;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Access, Daemon, Readiness, admin,
    certificates::Source,
    grpc, management,
    parts::Parts,
    settings::Shared,
    telemetry,
    tls::{self, Tls},
};

pub fn run(
    name: &'static str,
    settings: &Shared,
    assemble: impl AsyncFnOnce(&mut Daemon) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    // Each watch is a socket, and containers often start with a limit of 1,024.
    rlimit::increase_nofile_limit(u64::MAX)?;
    let runtime = Runtime::new()?;
    let result = runtime.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut panics = slipway_panics::watch();
        let _telemetry = telemetry::start(name, settings)?;
        let (mut parts, readiness) = (Parts::default(), Readiness::default());
        let running = async {
            start(name, settings, &mut parts, &readiness, assemble).await?;
            Err(parts.failure().await)
        };
        let cause = tokio::select! {
            failure = running => failure,
            Some(panic) = panics.recv() => Err(anyhow!(panic)),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        readiness.not_ready("stopping");
        cause.and(parts.stop().await)
    });
    // Dropping the runtime would wait, without a deadline, for whatever is still blocking.
    runtime.shutdown_background();
    result
}

/// What needs no peer comes first, so that a mistake in it is not hidden behind a wait.
async fn start(
    name: &'static str,
    settings: &Shared,
    parts: &mut Parts,
    readiness: &Readiness,
    assemble: impl AsyncFnOnce(&mut Daemon) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    readiness.not_ready("starting");
    let metrics = Arc::new(Mutex::new(Registry::with_prefix("slipway")));
    admin::start(parts, name, &settings.admin, readiness, &metrics).await?;
    let source = Source::new(name, settings);
    tls::check(&source).await?;
    let port = grpc::Port::open(&settings.grpc)?;
    let kube = management::client(&settings.kubernetes).await?;
    management::reach(&kube, readiness).await?;
    let tls = Tls::open(&kube, source).await?;
    tls.register(&mut metrics.lock());
    let (server, authority, lifetime) =
        (tls.server.subscribe(), tls.authority.subscribe(), settings.tls.lifetime);
    parts.start("the renewal of certificates", async move |stopping| {
        stopping.run_until_cancelled(tls.renew(lifetime)).await;
        Ok(())
    });

    readiness.not_ready("filling its caches");
    let mut daemon = Daemon {
        access: Access::new(kube.clone(), &settings.grpc, server.clone()),
        authority,
        kube,
        metrics,
        readiness: readiness.clone(),
        routes: Default::default(),
        stopping: CancellationToken::new(),
        sync_timeout: settings.kubernetes.sync_timeout,
        work: None,
    };
    assemble(&mut daemon).await?;
    port.serve(parts, &mut daemon, server)?;
    match daemon.work {
        Some(start) => start(parts),
        None => readiness.ready(),
    }
    Ok(())
}
