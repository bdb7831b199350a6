//! The real kube-scheduler, as an elector that is built on client-go.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use testbed::Plane;
use tokio::process::{Child, Command};

/// Contends for a Lease in the namespace `default`. It is killed when it is dropped.
pub fn start(plane: &Plane, lease: &str, flags: &[&str]) -> anyhow::Result<Child> {
    let mut scheduler = Command::new(tools::KUBERNETES_SERVER.program("kube-scheduler"));
    scheduler
        .env_clear()
        .arg("--kubeconfig")
        .arg(plane.state.join("kubeconfig"))
        .arg("--secure-port=0");
    scheduler
        .args(["--leader-elect-resource-namespace=default", "--leader-elect-resource-name", lease])
        .args(flags);
    let log = File::options().create(true).append(true).open(log(plane, lease))?;
    Ok(scheduler.stderr(log).kill_on_drop(true).spawn()?)
}

fn log(plane: &Plane, lease: &str) -> PathBuf {
    plane.state.join(format!("logs/kube-scheduler-{lease}.log"))
}

/// Fails until it has started to contend.
pub fn is_contending(plane: &Plane, lease: &str) -> anyhow::Result<()> {
    ensure!(
        fs::read_to_string(log(plane, lease))?.contains("attempting to acquire leader lease"),
        "it is still starting"
    );
    Ok(())
}

/// Fails while nobody holds the Lease.
pub async fn holder(plane: &Plane, lease: &str) -> anyhow::Result<String> {
    let lease = Api::<Lease>::namespaced(plane.kube.clone(), "default").get(lease).await?;
    lease
        .spec
        .and_then(|spec| spec.holder_identity)
        .filter(|holder| !holder.is_empty())
        .context("nobody holds the Lease")
}
