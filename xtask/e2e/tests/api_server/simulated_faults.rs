//! The faults that only simulated machines have, and what Slipway says about them.

use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::example::{Example, control_plane_machines, etcd_members, reports, set_faults};
use kube::ResourceExt;
use local_provider::{LocalCluster, LocalMachine};
use serde_json::Value;
use testbed::{Workload, eventually};
use tokio::time::{Instant, timeout};

use crate::workload;

const CONTROL_PLANE: &str = "kcp/demo-control-plane";

/// A control plane of one that is growing to three, with these faults on the new machines.
async fn growing(namespace: &str, faults: &str) -> Result<Workload> {
    let workload = workload(namespace).await;
    Example::sized(1, 0)?.apply(&workload).await?;
    workload.built().await?;
    let mut templates = Example::sized(1, 0)?.with_faults(faults);
    templates.0.retain(|document| document["kind"] == "LocalMachineTemplate");
    templates.apply(&workload).await?;
    workload.kubectl(&["scale", "--replicas=3", CONTROL_PLANE], "").await?;
    Ok(workload)
}

async fn has_member(workload: &Workload, is_it: fn(&Value) -> bool) -> Result<()> {
    let listed = async || {
        let members = etcd_members(workload).await?;
        ensure!(members.iter().any(is_it), "{members:?}");
        Ok(())
    };
    eventually(60, listed).await
}

#[tokio::test]
async fn a_stuck_learner_holds_up_the_next_join_until_it_is_promoted() -> Result<()> {
    let workload = growing("stuck-learner", "stuck-learner").await?;
    reports(&workload, CONTROL_PLANE, "Settled", "is still a learner").await?;
    let machines = control_plane_machines(&workload).await?;
    assert_eq!(machines.len(), 2);
    Example::sized(3, 0)?.apply(&workload).await?;
    for machine in machines {
        set_faults::<LocalMachine>(&workload, &machine.name_any(), "").await?;
    }
    workload.built().await.map(drop)
}

#[tokio::test]
async fn a_failed_join_leaves_a_learner_without_a_name() -> Result<()> {
    let workload = growing("failed-join", "failed-join").await?;
    has_member(&workload, |member| member["name"] == "" && member["role"] == "learner").await?;
    reports(&workload, CONTROL_PLANE, "Settled", "has no Node yet").await
}

#[tokio::test]
async fn an_alarm_holds_up_the_next_join() -> Result<()> {
    let workload = growing("no-space", "no-space").await?;
    has_member(&workload, |member| member["alarms"][0] == "NOSPACE").await?;
    reports(&workload, CONTROL_PLANE, "Settled", "has raised NOSPACE").await
}

#[tokio::test]
async fn the_control_plane_grows_while_its_nodes_wait_for_a_network() -> Result<()> {
    let workload = workload("not-ready").await;
    Example::sized(3, 0)?.with_faults("not-ready").apply(&workload).await?;
    reports(&workload, CONTROL_PLANE, "Settled", "0 of 3 Machines are available").await?;
    for machine in control_plane_machines(&workload).await? {
        reports(
            &workload,
            &format!("machine/{}", machine.name_any()),
            "Ready",
            "network not ready",
        )
        .await?;
        set_faults::<LocalMachine>(&workload, &machine.name_any(), "").await?;
    }
    workload.built().await.map(drop)
}

#[tokio::test]
async fn a_far_away_cluster_is_built_and_a_black_holed_one_is_deleted() -> Result<()> {
    let workload = workload("link").await;
    Example::sized(3, 1)?.apply(&workload).await?;
    set_faults::<LocalCluster>(&workload, "demo", "latency=100ms").await?;
    workload.built().await?;
    let start = Instant::now();
    workload.ready_nodes().await?;
    assert!(start.elapsed() >= Duration::from_millis(100));

    set_faults::<LocalCluster>(&workload, "demo", "black-hole").await?;
    let is_silent = async || {
        ensure!(
            timeout(Duration::from_secs(2), workload.ready_nodes()).await.is_err(),
            "it still answers"
        );
        Ok(())
    };
    eventually(30, is_silent).await?;
    workload.delete().await?;
    workload.only(&[]).await
}
