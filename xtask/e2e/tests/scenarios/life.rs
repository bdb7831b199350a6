//! A cluster that is changed and repaired while it is in use.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::example::{Example, gone, health_check, kill_and_see_off, reports, resource_set, settled};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{ConfigMap, Node, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::{from_value, json};
use slipway_api::Machine;
use testbed::{Workload, eventually};
use tokio::time::{sleep, timeout};
use tools::{KUBERNETES_VERSION, KUBERNETES_VERSION_1_33};

const BUDGET: &str = "
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: guard}
spec: {minAvailable: 1, selector: {matchLabels: {app: guarded}}}
";

pub async fn no_acknowledged_write_is_lost_through_scaling_an_upgrade_a_repair_and_a_drain(
    workload: &Workload,
) -> Result<()> {
    Example::sized(1, 1)?.at_version(KUBERNETES_VERSION_1_33).apply(workload).await?;
    resource_set("ApplyOnce", BUDGET).apply(workload).await?;
    settled(workload, 1, 1).await?;
    let maps = Api::<ConfigMap>::namespaced(workload.client().await?, "default");
    let mut acknowledged = Vec::new();
    let writing = async {
        for number in 0.. {
            let map = from_value(json!({"metadata": {"name": format!("write-{number}")}}))?;
            if let Ok(Ok(map)) =
                timeout(Duration::from_secs(5), maps.create(&Default::default(), &map)).await
            {
                acknowledged.push(map.name_any());
            }
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    };
    tokio::select! {
        ended = writing => ended,
        ended = change(workload) => ended,
    }?;
    let stored =
        eventually(60, async || Ok(maps.list_metadata(&ListParams::default()).await?)).await?;
    let stored: Vec<_> = stored.iter().map(ResourceExt::name_any).collect();
    ensure!(acknowledged.len() > 5, "hardly anything was written");
    ensure!(acknowledged.iter().all(|name| stored.contains(name)), "a write was lost");
    println!("all {} acknowledged writes are there", acknowledged.len());
    Ok(())
}

async fn change(workload: &Workload) -> Result<()> {
    Example::sized(3, 1)?.at_version(KUBERNETES_VERSION_1_33).apply(workload).await?;
    runs(workload, &settled(workload, 3, 1).await?, KUBERNETES_VERSION_1_33).await?;

    Example::sized(3, 1)?.apply(workload).await?;
    let machines = settled(workload, 3, 1).await?;
    runs(workload, &machines, KUBERNETES_VERSION).await?;

    health_check(json!({})).apply(workload).await?;
    let (control_plane, workers): (Vec<_>, Vec<_>) =
        machines.iter().partition(|it| it.is_control_plane());
    kill_and_see_off(workload, control_plane.into_iter().skip(2)).await?;
    settled(workload, 3, 1).await?;

    drain_past_a_budget(workload, workers[0]).await?;
    Example::sized(1, 0)?.apply(workload).await?;
    settled(workload, 1, 0).await.map(drop)
}

async fn runs(workload: &Workload, machines: &[Machine], version: &str) -> Result<()> {
    for machine in machines {
        // A simulated Node keeps to the version that its cluster was founded with.
        let of_kubelet = || json!(machine)["status"]["nodeInfo"]["kubeletVersion"].clone();
        let actual =
            if workload.plane.is_simulated() { json!(machine.spec.version) } else { of_kubelet() };
        ensure!(actual.as_str().is_some_and(|it| it.starts_with(version)), "one runs {actual}");
    }
    let sets = Api::<DaemonSet>::namespaced(workload.client().await?, "kube-system");
    let proxy = json!(eventually(60, async || Ok(sets.get("kube-proxy").await?)).await?);
    ensure!(proxy.to_string().contains(&format!("kube-proxy:{version}")), "{proxy}");
    Ok(())
}

async fn drain_past_a_budget(workload: &Workload, worker: &Machine) -> Result<()> {
    let (client, node) = (workload.client().await?, worker.node_name().context("it has no Node")?);
    let listed = json!(Api::<Node>::all(client.clone()).get(node).await?.status)["images"].clone();
    let mut images =
        listed.as_array().into_iter().flatten().filter_map(|it| it["names"][0].as_str());
    let image = images.find(|name| name.contains("pause")).unwrap_or("pause");
    let pods = Api::<Pod>::namespaced(client.clone(), "default");
    let pod = json!({
        "metadata": {"name": "guarded", "labels": {"app": "guarded"}},
        "spec": {
            "nodeName": node,
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "it", "image": image}],
        },
        // The real API server ignores this.
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    pods.create(&Default::default(), &from_value(pod)?).await?;
    // A budget does not protect a Pod that is not running.
    let is_ready = async || {
        let conditions = pods.get("guarded").await?.status.and_then(|it| it.conditions);
        let ready = conditions.into_iter().flatten().find(|it| it.type_ == "Ready");
        ensure!(ready.as_ref().is_some_and(|it| it.status == "True"), "{ready:?}");
        Ok(())
    };
    eventually(120, is_ready).await?;

    Example::sized(3, 0)?.apply(workload).await?;
    let name = format!("machine/{}", worker.name_any());
    reports(
        workload,
        &name,
        "Deleting",
        "default/guard allows 0 evictions, and covers Pod default/guarded",
    )
    .await?;
    ensure!(pods.get("guarded").await?.metadata.deletion_timestamp.is_none(), "it was evicted");
    let budgets = Api::<PodDisruptionBudget>::namespaced(client, "default");
    budgets.delete("guard", &Default::default()).await?;
    gone(workload, worker).await?;
    ensure!(pods.get_opt("guarded").await?.is_none(), "the Pod is still there");
    workload.kubectl(&["delete", "clusterresourceset/add-ons"], "").await.map(drop)
}
