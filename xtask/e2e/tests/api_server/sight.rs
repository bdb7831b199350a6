//! The watches on workload clusters, and what is done without them.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use e2e::example::{Example, gone, health_check, record, reports, set_faults, settled};
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::Patch};
use local_provider::{LocalCluster, LocalMachine};
use serde_json::json;
use slipway_api::{names::annotation, secret};
use slipway_kubeadm::pki::{KeyPair, Subject};
use testbed::{Bed, Workload, eventually};

use crate::workload;

#[tokio::test]
async fn a_black_hole_is_noticed_remediates_nothing_and_repeats_no_drain() -> Result<()> {
    let workload = workload("black-hole").await;
    Example::sized(1, 2)?.apply(&workload).await?;
    let mut workers = settled(&workload, 1, 2).await?;
    workers.retain(|it| !it.is_control_plane());
    let unknown = json!({"type": "NodeReady", "status": "Unknown", "timeoutSeconds": 0});
    health_check(json!({"checks": {"unhealthyMachineConditions": [unknown]}}))
        .apply(&workload)
        .await?;
    let [leaving, staying] = [0, 1].map(|index| format!("machine/{}", workers[index].name_any()));
    let hook = format!("{}/test", annotation::PRE_TERMINATE_HOOK);
    let marks = [format!("{hook}="), format!("{}=", annotation::DELETE_MACHINE)];
    workload.kubectl(&["annotate", &leaving, &marks[0], &marks[1]], "").await?;
    workload.kubectl(&["scale", "--replicas=1", "md/demo-md-0"], "").await?;
    reports(&workload, &leaving, "Deleting", &hook).await?;

    set_faults::<LocalCluster>(&workload, "demo", "black-hole").await?;
    reports(&workload, &staying, "NodeReady", "cannot reach the workload cluster").await?;
    reports(&workload, "cluster/demo", "RemoteConnectionProbe", "cannot reach").await?;
    workload.kubectl(&["annotate", &leaving, &format!("{hook}-")], "").await?;
    gone(&workload, &workers[0]).await?;

    set_faults::<LocalCluster>(&workload, "demo", "").await?;
    workload.built().await?;
    set_faults::<LocalMachine>(&workload, &workers[1].name_any(), "not-ready").await?;
    reports(&workload, &staying, "NodeReady", "network not ready").await?;
    assert_eq!(record(&workload).await?.boots.len(), 3);
    Ok(())
}

#[tokio::test]
async fn an_aged_kubeconfig_is_renewed_and_the_watches_go_on() -> Result<()> {
    const HOUR: Duration = Duration::from_secs(3600);

    let workload = workload("renewal").await;
    Example::sized(1, 0)?.apply(&workload).await?;
    let machine = settled(&workload, 1, 0).await?.remove(0).name_any();
    let endpoint = workload.built().await?.endpoint().context("it has no endpoint")?;
    let (secrets, lists) = (workload.api::<Secret>(), record(&workload).await?.node_lists);
    let ca = KeyPair::from_secret(&secrets.get("demo-ca").await?)?;
    let admin =
        Subject { name: "aged", group: Some("system:masters"), hosts: &[], valid_for: 10 * HOUR };
    let client = ca.issue(&admin, SystemTime::now() - 6 * HOUR)?;
    let aged = slipway_kubeadm::kubeconfig("demo", &endpoint, &ca.certificate, "aged", &client);
    let patch = Patch::Merge(json!({"stringData": {secret::VALUE: aged}}));
    secrets.patch("demo-kubeconfig", &Default::default(), &patch).await?;
    let is_renewed = async || {
        let stored = secrets.get("demo-kubeconfig").await?;
        ensure!(secret::text(&stored, secret::VALUE) != Some(&aged), "it is still the aged one");
        Ok(())
    };
    eventually(30, is_renewed).await?;

    set_faults::<LocalMachine>(&workload, &machine, "not-ready").await?;
    reports(&workload, &format!("machine/{machine}"), "NodeReady", "network not ready").await?;
    assert_eq!(record(&workload).await?.node_lists, lists);
    assert_eq!(workload.ready_nodes().await?.len(), 0);
    assert_eq!(record(&workload).await?.node_lists, lists + 1);
    Ok(())
}

#[tokio::test]
async fn a_machine_that_cannot_be_decoded_is_not_replaced_and_holds_up_no_other() -> Result<()> {
    let bed = Bed::simulated("undecodable").await?;
    let workload = Workload::new(&bed, "default").await?;
    Example::sized(1, 1)?.apply(&workload).await?;
    let worker = settled(&workload, 1, 1).await?.into_iter().find(|it| !it.is_control_plane());
    let worker = format!("machine/{}", worker.context("there is no worker")?.name_any());
    let field =
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/minReadySeconds";
    let loosen = json!([{"op": "replace", "path": field, "value": {"type": "string"}}]).to_string();
    bed.kubectl(&["patch", "crd/machines.cluster.x-k8s.io", "--type=json", "-p", &loosen], "")
        .await?;
    let set = async |value: &str| {
        let patch = format!(r#"{{"spec": {{"minReadySeconds": {value}}}}}"#);
        workload.kubectl(&["patch", &worker, "--type=merge", "-p", &patch], "").await
    };
    eventually(30, async || set(r#""soon""#).await).await?;

    bed.process("machine-reconciler-0").kill().await?;
    bed.start_daemon("machine-reconciler", 0).await?;
    workload.kubectl(&["scale", "--replicas=3", "kcp/demo-control-plane"], "").await?;
    let grown = "--for=jsonpath={.status.availableReplicas}=3";
    workload.kubectl(&["wait", grown, "kcp/demo-control-plane", "--timeout=60s"], "").await?;
    set("null").await?;
    settled(&workload, 3, 1).await?;
    assert_eq!(record(&workload).await?.boots.len(), 4);
    Ok(())
}
