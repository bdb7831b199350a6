//! machine-reconciler from the outside.

use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::example::{Example, control_plane_machines, reports, settled};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta},
};
use serde_json::json;
use slipway_api::{Cluster, Machine, names::label};
use slipway_controller::{Options, Watch};
use testbed::{Bed, DAEMONS, Workload, eventually};

use crate::workload;

#[tokio::test]
async fn documents_work_in_any_order_and_applying_them_again_changes_nothing() -> Result<()> {
    let workload = workload("order").await;
    let mut example = Example::sized(3, 2)?;
    example.0.reverse();
    example.apply(&workload).await?;
    let cluster = workload.built().await?;
    assert_eq!(workload.ready_nodes().await?.len(), 5);

    let generations = async || {
        workload
            .kubectl(
                &["get", "cluster-api", "--output=jsonpath={.items[*].metadata.generation}"],
                "",
            )
            .await
    };
    let before = generations().await?;
    example.apply(&workload).await?;
    assert_eq!(generations().await?, before);

    let traced = async || {
        let spans = workload.plane.trace(&cluster).await?.spans;
        ensure!(DAEMONS.iter().all(|&daemon| spans.contains_key(daemon)), "{spans:?}");
        Ok(())
    };
    eventually(30, traced).await
}

#[tokio::test]
async fn children_are_written_under_cluster_apis_names() -> Result<()> {
    let workload = workload("names").await;
    Example::sized(1, 1)?.apply(&workload).await?;
    workload.built().await?;
    for machine in workload.api::<Machine>().list(&ListParams::default()).await? {
        let applier =
            if machine.is_control_plane() { "capi-kubeadmcontrolplane" } else { "capi-machineset" };
        let managers: Vec<_> =
            machine.managed_fields().iter().filter_map(|entry| entry.manager.as_deref()).collect();
        assert!(
            managers.contains(&applier)
                && managers.iter().all(|&it| it == applier || it == "manager"),
            "{managers:?}"
        );
    }
    for name in ["demo-ca", "demo-etcd", "demo-proxy", "demo-sa", "demo-kubeconfig"] {
        let secret = workload.api::<Secret>().get(name).await?;
        assert_eq!(
            (secret.type_.as_deref(), &secret.labels()[label::CLUSTER_NAME][..]),
            (Some("cluster.x-k8s.io/secret"), "demo")
        );
    }
    let taints = workload
        .ready_nodes()
        .await?
        .into_iter()
        .flat_map(|node| node.spec.unwrap().taints.unwrap_or_default());
    assert_eq!(
        taints.map(|taint| taint.key).collect::<Vec<_>>(),
        ["node-role.kubernetes.io/control-plane"]
    );
    Ok(())
}

#[tokio::test]
async fn a_cluster_is_scaled_up_and_down() -> Result<()> {
    let workload = workload("scale").await;
    Example::sized(1, 1)?.apply(&workload).await?;
    workload.built().await?;
    workload
        .kubectl(&["scale", "--replicas=3", "md/demo-md-0", "kcp/demo-control-plane"], "")
        .await?;
    let grown = async || {
        ensure!(workload.ready_nodes().await?.len() == 6, "it has not grown yet");
        workload.complete().await
    };
    eventually(60, grown).await?;

    workload
        .kubectl(&["scale", "--replicas=1", "md/demo-md-0", "kcp/demo-control-plane"], "")
        .await?;
    settled(&workload, 1, 1).await?;
    workload.delete().await?;
    workload.only(&[]).await
}

#[tokio::test]
async fn a_first_machine_that_never_inits_is_replaced_by_one_that_does() -> Result<()> {
    let workload = workload("replace-founder").await;
    Example::sized(1, 0)?.with_faults("slow-boot=1h").apply(&workload).await?;
    let has_host = async || {
        let first = control_plane_machines(&workload)
            .await?
            .pop()
            .filter(|machine| machine.spec.provider_id.is_some());
        first.ok_or(anyhow::anyhow!("no machine is booting"))
    };
    let first = eventually(60, has_host).await?;
    Example::sized(1, 0)?.apply(&workload).await?;
    workload.api::<Machine>().delete(&first.name_any(), &DeleteParams::default()).await?;
    workload.built().await?;
    assert_ne!(control_plane_machines(&workload).await?[0].name_any(), first.name_any());
    Ok(())
}

#[tokio::test]
async fn deleting_the_whole_manifest_or_its_namespace_finishes() -> Result<()> {
    for (namespace, arguments) in [
        ("delete-file", ["delete", "--filename=-"]),
        ("delete-namespace", ["delete", "namespace/delete-namespace"]),
    ] {
        let workload = workload(namespace).await;
        workload.apply(&Workload::example()?).await?;
        workload.built().await?;
        workload
            .kubectl(
                &[&arguments[..], &["--ignore-not-found", "--timeout=60s"]].concat(),
                &Workload::example()?,
            )
            .await?;
        workload.only(&[]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_can_be_deleted_at_once_and_made_again_under_its_name() -> Result<()> {
    let workload = workload("reborn").await;
    for pause in [0, 100, 300, 500] {
        let mut example = Example::sized(3, 1)?;
        example.0.retain(|document| document["kind"] != "LocalMachineTemplate" || pause > 0);
        example.apply(&workload).await?;
        tokio::time::sleep(Duration::from_millis(pause)).await;
        workload
            .kubectl(
                &["delete", "--filename=-", "--ignore-not-found", "--timeout=60s"],
                &Workload::example()?,
            )
            .await?;
        workload.only(&[]).await?;
    }
    workload.apply(&Workload::example()?).await?;
    workload.built().await.map(drop)
}

#[tokio::test]
async fn a_cluster_that_is_deleted_with_orphan_leaves_its_machines_running() -> Result<()> {
    let workload = workload("orphan").await;
    Example::sized(1, 1)?.apply(&workload).await?;
    workload.built().await?;
    workload.kubectl(&["delete", "cluster/demo", "--cascade=orphan", "--timeout=60s"], "").await?;
    reports(&workload, "md/demo-md-0", "Settled", "Cluster demo does not exist").await?;
    assert_eq!(workload.ready_nodes().await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn the_founders_data_reaches_no_second_host() -> Result<()> {
    let workload = workload("second-host").await;
    Example::sized(1, 0)?.apply(&workload).await?;
    workload.built().await?;
    let founder = control_plane_machines(&workload).await?.remove(0);
    let host = |name: &str| {
        json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1",
            "kind": "LocalMachine",
            "metadata": {"name": name},
        })
    };

    let mut copy = json!(founder);
    copy["metadata"] = json!({"name": "copy", "annotations": founder.annotations()});
    json_patch::merge(
        &mut copy["spec"],
        &json!({
            "providerID": null,
            "infrastructureRef": {"name": "copy"},
            "bootstrap": {"configRef": null},
        }),
    );
    Example(vec![host("copy"), copy]).apply(&workload).await?;
    reports(&workload, "machine/copy", "Settled", "is another Machine's").await?;

    workload.kubectl(&["delete", "localmachine", &founder.name_any()], "").await?;
    Example(vec![host(&founder.name_any())]).apply(&workload).await?;
    reports(
        &workload,
        &format!("machine/{}", founder.name_any()),
        "Settled",
        "cannot be made again",
    )
    .await?;
    assert_eq!(
        hosts::Backend::record(&workload.plane.backend(), &workload.id()).await?.boots.len(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn an_apply_that_is_meant_to_create_never_changes_what_exists() -> Result<()> {
    let workload = workload("apply-new").await;
    let cache = Watch::<ConfigMap>::start(&workload.plane.kube, (), Options::default())
        .synced(Duration::from_secs(10))
        .await?;
    let apply = async |value: &str| {
        let labels = Some([("written".into(), value.into())].into());
        let metadata = ObjectMeta {
            namespace: Some("apply-new".into()),
            name: Some("it".into()),
            labels,
            ..Default::default()
        };
        cache.apply_new("test", metadata, json!({})).await
    };
    apply("first").await?;
    assert!(slipway_apiserver::is_conflict(&apply("second").await.unwrap_err()));
    assert_eq!(workload.api::<ConfigMap>().get("it").await?.labels()["written"], "first");
    Ok(())
}

#[tokio::test]
async fn fields_that_slipway_does_not_know_are_kept_and_an_idle_cluster_costs_no_write()
-> Result<()> {
    let bed = Bed::simulated("unknown-fields").await?;
    let add = |part| {
        json!({
            "op": "add",
            "path": format!("/spec/versions/0/schema/openAPIV3Schema/properties/{part}/properties/later"),
            "value": {"type": "string"},
        })
    };
    bed.kubectl(
        &[
            "patch",
            "crd/clusters.cluster.x-k8s.io",
            "--type=json",
            &format!("--patch={}", json!([add("spec"), add("status")])),
        ],
        "",
    )
    .await?;
    let workload = Workload::new(&bed, "default").await?;
    let example =
        Example::sized(1, 1)?.with("Cluster", &json!({"spec": {"later": "kept", "paused": true}}));
    eventually(10, async || example.apply(&workload).await).await?;
    let patch = async |flag, patch: &str| {
        workload
            .kubectl(&["patch", "cluster/demo", "--type=merge", flag, "--patch", patch], "")
            .await
    };
    patch("--subresource=status", r#"{"status":{"later":"kept"}}"#).await?;
    patch("--field-manager=test", r#"{"spec":{"paused":false}}"#).await?;
    let cluster: Cluster = workload.built().await?;
    assert!(cluster.endpoint().is_some());
    assert_eq!(
        workload
            .kubectl(
                &["get", "cluster/demo", "--output=jsonpath={.spec.later} {.status.later}"],
                ""
            )
            .await?,
        "kept kept"
    );

    // Statuses that were held back are written within a second.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let before = bed.writes().await?.objects;
    bed.process("machine-reconciler-0").kill().await?;
    bed.start_daemon("machine-reconciler", 0).await?;
    let has_looked = async || {
        ensure!(
            bed.admin("machine-reconciler", 0, "/metrics").await?.contains("MonitorEtcd"),
            "it has not asked etcd yet"
        );
        Ok(())
    };
    eventually(30, has_looked).await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    // The two writes are the tokens for the new process.
    assert_eq!(bed.writes().await?.objects, before + 2.0);
    Ok(())
}
