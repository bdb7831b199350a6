//! Runs containerd, the kubelet and the bootstrap data.

use std::{convert::Infallible, fs, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, ensure};
use hosts::State;
use tokio::{io::AsyncReadExt, process::Command, time::sleep};
use tracing::{info, warn};

use super::{OUTCOME, Spec, cloud_init, kubelet};
use crate::balancer::{API_SERVER_PORT, DETOUR};

pub async fn agent() -> anyhow::Result<()> {
    let spec = Spec::read("/".as_ref())?;
    if spec.order.faults.dead {
        return Ok(());
    }
    let bootstrap = async {
        let outcome = match bootstrap(&spec).await {
            Ok(()) => State::Running,
            Err(error) => State::Failed(format!("{error:#}")),
        };
        info!(?outcome, "the bootstrap data has run");
        fs::write(Path::new("/").join(OUTCOME), serde_json::to_vec(&outcome)?)?;
        std::future::pending().await
    };
    let mut host = tokio::io::stdin();
    let Err(error) = tokio::select! {
        failed = containerd() => failed,
        failed = kubelet::supervise(&spec) => failed,
        failed = bootstrap => failed,
        _ = host.read_u8() => return Ok(()),
    };
    // Returning would wait for the read of standard input.
    warn!(cause = format!("{error:#}"), "the machine stops");
    std::process::exit(1)
}

async fn containerd() -> anyhow::Result<Infallible> {
    loop {
        let status =
            Command::new("containerd").stdin(Stdio::null()).status().await.context("containerd")?;
        warn!(%status, "containerd ended");
        sleep(Duration::from_secs(1)).await;
    }
}

async fn bootstrap(spec: &Spec) -> anyhow::Result<()> {
    while !Path::new("/run/containerd/containerd.sock").exists() {
        sleep(Duration::from_millis(50)).await;
    }
    if spec.endpoint.port() == API_SERVER_PORT {
        let rule = format!(
            "-t nat -A OUTPUT -p tcp -d {} --dport {API_SERVER_PORT} -j REDIRECT --to-ports {DETOUR}",
            spec.endpoint.ip()
        );
        let status = Command::new("iptables").args(rule.split(' ')).status().await?;
        ensure!(status.success(), "cannot redirect the endpoint");
    }
    let roles: &[_] = if spec.order.control_plane { &["all", "control-plane"] } else { &["all"] };
    for role in roles {
        for image in fs::read_dir(Path::new("/opt/images").join(role))? {
            let (image, mut ctr) = (image?.path(), Command::new("ctr"));
            let status = ctr
                .args(["--namespace", "k8s.io", "images", "import"])
                .arg(&image)
                .stdin(Stdio::null())
                .status()
                .await?;
            ensure!(status.success(), "cannot import {}", image.display());
        }
    }
    cloud_init::run(spec).await
}
