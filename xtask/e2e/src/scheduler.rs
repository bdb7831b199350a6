//! The real kube-scheduler, as an elector that is built on client-go.

use std::process::Stdio;

use anyhow::Context;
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
    Ok(scheduler.stderr(Stdio::null()).kill_on_drop(true).spawn()?)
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
