//! `slipctl why`, on clusters that are stuck in different ways.

use anyhow::{Result, ensure};
use e2e::example::{Example, set_faults, settled};
use k8s_openapi::api::{
    core::v1::Pod, policy::v1::PodDisruptionBudget, storage::v1::VolumeAttachment,
};
use kube::{Api, ResourceExt};
use local_provider::{LocalCluster, LocalMachine};
use serde_json::{Value, from_value, json};
use slipway_api::{Machine, names::annotation::PRE_DRAIN_HOOK};
use testbed::{Workload, eventually};

use crate::workload;

fn example() -> Result<Example> {
    Ok(Example::sized(1, 1)?.with_quick_keys())
}

/// Returns the worker too.
async fn running(namespace: &str) -> Result<(Workload, Machine)> {
    let workload = workload(namespace).await;
    example()?.apply(&workload).await?;
    let worker = settled(&workload, 1, 1).await?.into_iter().find(|it| !it.is_control_plane());
    Ok((workload, worker.unwrap()))
}

/// Waits until the first cause is of one of these kinds with this reason, and all words are said.
async fn blames(workload: &Workload, [kind, reason]: [&str; 2], words: &[&str]) -> Result<()> {
    let says_so = async || {
        let answer: Value =
            serde_json::from_str(&workload.slipctl(&["why", "demo", "-ojson"]).await?)?;
        let first = &answer["causes"][0];
        ensure!(
            first["kind"].as_str().is_some_and(|it| kind.split('|').any(|kind| kind == it))
                && first["reason"] == reason,
            "{answer:#}"
        );
        let text = workload.slipctl(&["why", "demo"]).await?;
        ensure!(words.iter().all(|it| text.contains(it)), "{text}");
        ensure!(text.matches("What to do").count() == 1, "one cause is told as several: {text}");
        Ok(text)
    };
    println!("{}", eventually(90, says_so).await?);
    Ok(())
}

#[tokio::test]
async fn a_hook_a_budget_a_volume_and_a_finalizer_hold_a_machine_in_turn() -> Result<()> {
    let (workload, worker) = running("why-deleting").await?;
    assert_eq!(
        workload.slipctl(&["wait", "demo", "--for=settled", "--timeout=2m"]).await?.lines().count(),
        1
    );
    assert_eq!(workload.slipctl(&["why", "demo"]).await?, "Cluster demo waits for nothing.\n");
    let (client, params, node) = (workload.client().await?, Default::default(), worker.node_name());
    let pod = json!({
        "metadata": {"name": "db-0", "labels": {"app": "db"}},
        "spec": {"nodeName": node, "containers": []},
    });
    Api::<Pod>::namespaced(client.clone(), "default").create(&params, &from_value(pod)?).await?;
    let budgets = Api::<PodDisruptionBudget>::namespaced(client.clone(), "default");
    let budget =
        json!({"metadata": {"name": "db"}, "spec": {"selector": {"matchLabels": {"app": "db"}}}});
    budgets.create(&params, &from_value(budget)?).await?;
    let spec =
        json!({"attacher": "csi", "nodeName": node, "source": {"persistentVolumeName": "disk"}});
    let attachment = from_value(json!({"metadata": {"name": "it"}, "spec": spec}))?;
    Api::<VolumeAttachment>::all(client).create(&params, &attachment).await?;
    let (name, hook) = (worker.name_any(), format!("{PRE_DRAIN_HOOK}/backup"));
    let finalizers = [worker.finalizers(), &["example.com/audit".into()]].concat();
    let patch = json!({"metadata": {"annotations": {&hook: ""}, "finalizers": finalizers}});
    workload
        .kubectl(&["patch", "machine", &name, "--type=merge", "-p", &patch.to_string()], "")
        .await?;

    workload.kubectl(&["scale", "--replicas=0", "md/demo-md-0"], "").await?;
    blames(
        &workload,
        ["Machine", "WaitingForPreDrainHook"],
        &[&hook, "MachineDeployment demo-md-0"],
    )
    .await?;
    workload.kubectl(&["annotate", "machine", &name, &format!("{hook}-")], "").await?;
    let sentence =
        format!("{name} is draining its Node: PodDisruptionBudget default/db allows 0 evictions");
    blames(&workload, ["Machine", "DrainingNode"], &[&sentence, "s)"]).await?;
    budgets.delete("db", &Default::default()).await?;
    blames(&workload, ["Machine", "WaitingForVolumeDetach"], &["disk"]).await?;
    follow_advice(&workload).await?;
    blames(&workload, ["Machine", "Finalizers"], &["example.com/audit"]).await
}

/// Runs the kubectl command that the advice ends with.
async fn follow_advice(workload: &Workload) -> Result<()> {
    let text = workload.slipctl(&["why", "demo"]).await?.replace('\'', "");
    let command = text.split_once(": kubectl ").unwrap().1.lines().next().unwrap();
    workload.kubectl(&command.split(' ').collect::<Vec<_>>(), "").await.map(drop)
}

#[tokio::test]
async fn a_pause_is_one_cause_however_many_objects_it_holds() -> Result<()> {
    let (workload, _) = running("why-paused").await?;
    workload
        .kubectl(&["patch", "cluster/demo", "--type=merge", r#"-p={"spec":{"paused":true}}"#], "")
        .await?;
    blames(&workload, ["Cluster", "Paused"], &[]).await?;
    follow_advice(&workload).await?;
    workload.slipctl(&["wait", "demo", "--for=settled", "--timeout=1m"]).await.map(drop)
}

#[tokio::test]
async fn a_node_that_is_not_ready_and_a_cluster_out_of_sight() -> Result<()> {
    let (workload, worker) = running("why-running").await?;
    set_faults::<LocalMachine>(&workload, &worker.name_any(), "not-ready").await?;
    blames(&workload, ["Machine", "NodeNotReady"], &["CNI", "Cluster demo"]).await?;
    set_faults::<LocalMachine>(&workload, &worker.name_any(), "").await?;
    set_faults::<LocalCluster>(&workload, "demo", "black-hole").await?;
    blames(&workload, ["Machine|KubeadmControlPlane", "WorkloadUnreachable"], &["endpoint"]).await
}

#[tokio::test]
async fn a_host_whose_join_fails() -> Result<()> {
    let workload = workload("why-join").await;
    example()?.with_faults("failed-join").apply(&workload).await?;
    blames(
        &workload,
        ["LocalMachine", "MachineFailed"],
        &["console", "Holds up:   Machine demo-md-0"],
    )
    .await
}

#[tokio::test]
async fn a_member_that_stays_a_learner() -> Result<()> {
    let workload = workload("why-learner").await;
    Example::sized(3, 0)?.with_quick_keys().with_faults("stuck-learner").apply(&workload).await?;
    blames(&workload, ["KubeadmControlPlane", "WaitingForEtcd"], &["slipctl etcd members"]).await
}

#[tokio::test]
async fn a_first_machine_that_does_not_come_up() -> Result<()> {
    let workload = workload("why-init").await;
    example()?.with_faults("slow-boot=1h").apply(&workload).await?;
    blames(
        &workload,
        ["Machine", "WorkloadUnreachable"],
        &["KubeadmControlPlane demo-control-plane", "kubeadm init"],
    )
    .await
}

#[tokio::test]
async fn a_missing_template_and_a_provider_that_is_not_installed() -> Result<()> {
    let (workload, mut incomplete) = (workload("why-missing").await, example()?);
    incomplete.0.pop();
    incomplete.apply(&workload).await?;
    blames(
        &workload,
        ["MachineSet", "Missing"],
        &["LocalMachineTemplate demo-md-0 does not exist"],
    )
    .await?;

    let workload = crate::workload("why-provider").await;
    let reference = json!({"apiGroup": "example.com", "kind": "MetalCluster"});
    example()?
        .with("Cluster", &json!({"spec": {"infrastructureRef": reference}}))
        .apply(&workload)
        .await?;
    blames(&workload, ["Cluster", "ProviderNotInstalled"], &["metalclusters.example.com"]).await
}
