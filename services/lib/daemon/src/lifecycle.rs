//! Start and stop: a daemon runs, or exits with the reason.

use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig};
use prometheus_client::registry::Registry;
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::{Access, Daemon, Readiness, admin, grpc, settings::Shared, telemetry};

const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub fn run(
    name: &'static str,
    settings: &Shared,
    assemble: impl FnOnce(&mut Daemon) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    // Each watch is a socket, and containers often start with a limit of 1,024.
    rlimit::increase_nofile_limit(u64::MAX)?;
    let runtime = Runtime::new()?;
    let result = runtime.block_on(async {
        let _telemetry = telemetry::start(name, settings)?;
        let stopping = stop_on_signal()?;
        match stopping.run_until_cancelled(start(settings, &stopping, assemble)).await {
            Some(tasks) => supervise(tasks?, &stopping).await,
            None => Ok(()),
        }
    });
    // Dropping the runtime would wait, without a deadline, for whatever is still blocking.
    runtime.shutdown_background();
    result
}

fn stop_on_signal() -> anyhow::Result<CancellationToken> {
    let stopping = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, stopping) = (signal(kind)?, stopping.clone());
        tokio::spawn(async move {
            signal.recv().await;
            stopping.cancel();
        });
    }
    Ok(stopping)
}

type Tasks = JoinSet<anyhow::Result<&'static str>>;

async fn start(
    settings: &Shared,
    stopping: &CancellationToken,
    assemble: impl FnOnce(&mut Daemon) -> anyhow::Result<()>,
) -> anyhow::Result<Tasks> {
    let kube = management_client(settings).await?;
    let mut daemon = Daemon {
        access: Access::new(kube.clone()),
        kube,
        metrics: Registry::with_prefix("slipway"),
        readiness: Readiness::default(),
        routes: Default::default(),
        stopping: stopping.clone(),
        work: Vec::new(),
    };
    assemble(&mut daemon)?;
    grpc::add(&mut daemon, &settings.grpc).await?;
    admin::add(&mut daemon, &settings.admin).await?;
    info!(grpc = %settings.grpc.listen, admin = %settings.admin.listen, "started");
    let task =
        |(name, work): (_, crate::Work)| async move { work.await.context(name).map(|()| name) };
    Ok(daemon.work.into_iter().map(task).collect())
}

async fn management_client(settings: &Shared) -> anyhow::Result<kube::Client> {
    let config = match &settings.kubernetes.kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).context("kubernetes.kubeconfig")?;
            let config =
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
            config.context("kubernetes.kubeconfig")?
        }
        None => kube::Config::incluster()
            .context("kubernetes.kubeconfig is not set, and this is not a Pod")?,
    };
    Ok(slipway_apiserver::client(config)?)
}

async fn supervise(mut tasks: Tasks, stopping: &CancellationToken) -> anyhow::Result<()> {
    let cause = tokio::select! {
        biased;
        () = stopping.cancelled() => Ok(()),
        Some(ended) = tasks.join_next() => match ended {
            Ok(Ok(_)) if stopping.is_cancelled() => Ok(()),
            Ok(Ok(name)) => Err(anyhow!("{name} ended unexpectedly")),
            Ok(Err(error)) => Err(error),
            Err(panic) => Err(panic.into()),
        },
    };
    info!("stopping");
    stopping.cancel();
    let rest = async {
        while let Some(ended) = tasks.join_next().await {
            ended??;
        }
        Ok(())
    };
    let stopped = timeout(STOP_TIMEOUT, rest).await;
    cause
        .and(stopped.unwrap_or_else(|_| Err(anyhow!("still busy {STOP_TIMEOUT:?} after stopping"))))
}
