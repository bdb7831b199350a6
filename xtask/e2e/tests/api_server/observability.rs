//! What a cluster's life leaves in Jaeger, the logs, the metrics and its Events.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use e2e::example::{Example, machines, reports, settled};
use kube::ResourceExt;
use slipway_api::{Cluster, names::annotation::PRE_TERMINATE_HOOK};
use testbed::{Trace, Workload, eventually};
use tools::KUBERNETES_VERSION_1_33;

use crate::workload;

/// Spans reach Jaeger in batches.
async fn once_still<T: PartialEq>(read: impl AsyncFn() -> Result<T>) -> Result<T> {
    let is_still = async || {
        let before = read().await?;
        tokio::time::sleep(Duration::from_secs(4)).await;
        ensure!(read().await? == before, "spans keep coming");
        Ok(before)
    };
    eventually(60, is_still).await
}

/// Waits until the Cluster's trace has these spans.
async fn traced(workload: &Workload, cluster: &Cluster, spans: &[&str]) -> Result<Trace> {
    let has_all = async || {
        let trace = workload.plane.trace(cluster).await?;
        let missing: Vec<_> = spans.iter().filter(|it| !trace.has(it)).collect();
        ensure!(missing.is_empty(), "{missing:?} are not among {:?}", trace.spans);
        Ok(trace)
    };
    eventually(60, has_all).await
}

#[tokio::test]
async fn creating_upgrading_and_deleting_are_a_trace_each_and_leave_events() -> Result<()> {
    let workload = workload("observed").await;
    let example =
        || anyhow::Ok(Example::sized(1, 1)?.with_quick_keys().with_faults("slow-boot=500ms"));
    let cluster = async || workload.api::<Cluster>().get(Workload::NAME).await;
    example()?.at_version(KUBERNETES_VERSION_1_33).apply(&workload).await?;
    settled(&workload, 1, 1).await?;
    let created = cluster().await?;
    let spans = [
        "Create: observed/demo",
        "KubeadmControlPlane waits: WaitingForInit",
        "slipway.lock.v1.LockService/Commit",
        "slipway.leader.v1.LeaderService/GetLeader",
    ];
    traced(&workload, &created, &spans).await?;
    let before = once_still(async || Ok(workload.plane.trace(&created).await?.spans)).await?;

    example()?.apply(&workload).await?;
    let worker = settled(&workload, 1, 1).await?.into_iter().find(|it| !it.is_control_plane());
    let spans =
        ["Upgrade to v1.34.3: observed/demo", "MachineSet CreateMachines", "etcd remove member"];
    let upgrade = traced(&workload, &cluster().await?, &spans).await?;
    let creation = workload.plane.trace(&created).await?;
    for step in [
        "KubeadmControlPlane ReserveName",
        "MachineDeployment CreateSet",
        "MachineSet CreateMachines",
    ] {
        assert_eq!(creation.spans["machine-reconciler"][step], before["machine-reconciler"][step]);
    }
    assert!(!creation.has("etcd remove member") && !upgrade.has("Create: observed/demo"));
    let logs = |daemon| {
        let log = |replica| {
            fs::read_to_string(workload.plane.process(&format!("{daemon}-{replica}")).log())
        };
        anyhow::Ok(log(0)? + &log(1)?)
    };
    for (daemon, trace, words) in [
        ("machine-reconciler", &upgrade, "CreateMachines"),
        ("lock-service", &creation, "system:serviceaccount:slipway-system:machine-reconciler"),
        ("etcd-proxy", &upgrade, "system:serviceaccount:slipway-system:machine-reconciler"),
    ] {
        let id = format!(r#""trace_id":"{}""#, trace.id);
        assert!(
            logs(daemon)?.lines().any(|line| line.contains(&id) && line.contains(words)),
            "{daemon}"
        );
    }

    let (worker, hook) =
        (format!("machine/{}", worker.unwrap().name_any()), format!("{PRE_TERMINATE_HOOK}/mine"));
    workload.kubectl(&["annotate", &worker, &format!("{hook}=")], "").await?;
    workload.kubectl(&["delete", "cluster/demo", "--wait=false"], "").await?;
    reports(&workload, &worker, "Deleting", &hook).await?;
    let (deleting, mut metrics) = (cluster().await?, String::new());
    for replica in 0..2 {
        metrics += &workload.plane.admin("machine-reconciler", replica, "/metrics").await?;
    }
    assert!(
        metrics.contains(
            r#"longest_wait_seconds{kind="Machine",reason="WaitingForPreTerminateHook"} "#
        )
    );
    workload.kubectl(&["annotate", &worker, &format!("{hook}-")], "").await?;
    let spans =
        ["Delete: observed/demo", "Machine waits: WaitingForPreTerminateHook", "Cluster Finish"];
    assert!(!traced(&workload, &deleting, &spans).await?.has("MachineSet CreateMachines"));
    assert!(machines(&workload).await?.is_empty());

    let events = workload.kubectl(&["events", "--no-headers"], "").await?;
    for reason in [
        "MachineCreated",
        "Available",
        "Upgrading",
        "Draining",
        "EtcdMemberRemoved",
        "MachineDeleted",
    ] {
        assert!(events.contains(&format!(" {reason} ")), "{reason} is not in\n{events}");
    }
    Ok(())
}

#[tokio::test]
async fn passes_over_a_cluster_that_needs_nothing_make_no_spans() -> Result<()> {
    let workload = workload("unobserved").await;
    Example::sized(1, 1)?.with_quick_keys().apply(&workload).await?;
    settled(&workload, 1, 1).await?;
    // In whichever trace.
    let spans = async || {
        let all = workload.plane.ask_jaeger("/api/traces?service=machine-reconciler&limit=5000");
        Ok(all.await?.matches("unobserved/").count())
    };
    let before = once_still(spans).await?;
    workload
        .kubectl(&["annotate", "cluster,kcp,machines", "--all", "example.com/poked="], "")
        .await?;
    assert!(before > 0 && once_still(spans).await? == before);
    Ok(())
}
