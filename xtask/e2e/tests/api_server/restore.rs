//! Moves and restores, after which objects have new UIDs and no status, and come in any order.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use e2e::example::{Example, record, reports};
use hosts::Backend;
use kube::{
    ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams},
};
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json};
use slipway_api::names::annotation;
use testbed::{Workload, eventually};

use crate::workload;

type Backup = Vec<(&'static ApiResource, DynamicObject)>;

/// Seven machines, of which three deployments with overlapping selectors have four.
async fn running(namespace: &str) -> Result<Workload> {
    let (workload, mut example) = (workload(namespace).await, Example::sized(3, 1)?);
    let selector = json!({"matchLabels": {"cluster.x-k8s.io/cluster-name": "demo"}});
    example = example.with("MachineDeployment", &json!({"spec": {"selector": selector}}));
    let deployment = example.0.iter().find(|it| it["kind"] == "MachineDeployment").unwrap().clone();
    for (name, replicas) in [("demo-md-1", 1), ("demo-md-2", 2)] {
        let fields = json!({"metadata": {"name": name}, "spec": {"replicas": replicas}});
        example.0.extend(Example(vec![deployment.clone()]).with("MachineDeployment", &fields).0);
    }
    example.apply(&workload).await?;
    workload.built().await?;
    Ok(workload)
}

/// Each object's owners, and whether they control it.
fn owners(objects: &Backup) -> BTreeMap<String, Vec<String>> {
    let entry = |(kind, object): &(&ApiResource, DynamicObject)| {
        let owners = object.owner_references().iter();
        let owners = owners.map(|it| format!("{} {} {:?}", it.kind, it.name, it.controller));
        (format!("{} {}", kind.kind, object.name_any()), owners.collect())
    };
    objects.iter().map(entry).collect()
}

/// Does to the source what `clusterctl move` does: pause, and then mark, delete and release each
/// object. Owners go last, so the garbage collector deletes nothing that is unmarked.
async fn move_away(workload: &Workload) -> Result<Backup> {
    let mut backup = workload.contents().await?;
    workload
        .kubectl(&["patch", "cluster/demo", "--type=merge", r#"-p={"spec":{"paused":true}}"#], "")
        .await?;
    let order = ["Machine", "MachineSet", "MachineDeployment", "KubeadmControlPlane", "Cluster"];
    backup.sort_by_key(|(kind, _)| order.iter().position(|owner| *owner == kind.kind));
    for (kind, object) in &backup {
        let (api, name) = (workload.dynamic(kind), object.name_any());
        let patch = async |metadata: Value| {
            let patch = Patch::Merge(json!({"metadata": metadata}));
            match api.patch(&name, &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
                patched => patched.map(drop),
            }
        };
        patch(json!({"annotations": {annotation::DELETE_FOR_MOVE: ""}})).await?;
        api.delete_opt(&name, &DeleteParams::default()).await?;
        patch(json!({"finalizers": null})).await?;
    }
    workload.only(&[]).await?;
    Ok(backup)
}

/// As Velero does it: unpaused, with no owners and no status.
async fn restore(workload: &Workload, backup: &[(&ApiResource, DynamicObject)]) -> Result<()> {
    for (kind, object) in backup {
        let mut object = object.clone();
        let ObjectMeta { name, labels, annotations, finalizers, .. } = object.metadata;
        object.metadata =
            ObjectMeta { name, labels, annotations, finalizers, ..Default::default() };
        object.types = Some(kube::api::TypeMeta {
            api_version: kind.api_version.clone(),
            kind: kind.kind.clone(),
        });
        match workload.dynamic(kind).create(&PostParams::default(), &object).await {
            // It can be made again from the CA, and may have been.
            Err(_) if object.name_any() == "demo-kubeconfig" => {}
            created => drop(created?),
        }
        tokio::time::sleep(Duration::from_millis(60)).await;
    }
    Ok(())
}

async fn is_as_before(workload: &Workload, backup: &Backup) -> Result<()> {
    let is_whole = async || {
        let (now, before) = (owners(&workload.contents().await?), owners(backup));
        let changed = now.iter().find(|&(name, owners)| before.get(name) != Some(owners));
        ensure!(changed.is_none() && now.len() == before.len(), "{changed:?} of {now:?}");
        workload.complete().await
    };
    eventually(60, is_whole).await?;
    let record = record(workload).await?;
    assert_eq!((record.boots.len(), record.inits.len()), (7, 1));
    for machine in &record.boots {
        assert!(workload.plane.backend().machine(machine).await?.is_some(), "{machine} is gone");
    }
    Ok(())
}

#[tokio::test]
async fn a_move_and_a_restore_in_any_order_touch_no_machine_and_rebuild_every_owner() -> Result<()>
{
    let workload = running("restore").await?;
    for seed in 0..3 {
        let mut backup = move_away(&workload).await?;
        backup.reverse();
        if seed > 0 {
            backup.shuffle(&mut StdRng::seed_from_u64(seed));
        }
        restore(&workload, &backup).await?;
        is_as_before(&workload, &backup).await?;
    }
    workload.delete().await?;
    workload.only(&[]).await
}

#[tokio::test]
async fn a_backup_without_any_record_of_ours_is_not_founded_again() -> Result<()> {
    let workload = running("restore-foreign").await?;
    let mut backup = move_away(&workload).await?;
    for (_, object) in &mut backup {
        object.annotations_mut().retain(|key, _| !key.starts_with("slipway.dev/"));
    }
    let (machines, others): (Backup, Backup) =
        backup.iter().cloned().partition(|(kind, _)| kind.kind == "Machine");
    restore(&workload, &others).await?;
    reports(&workload, "kcp/demo-control-plane", "Settled", "with 3 children, and 0 are back")
        .await?;
    restore(&workload, &machines).await?;
    is_as_before(&workload, &backup).await?;
    assert!(workload.slipctl(&["lock", "show", "demo"]).await?.contains("has been initialized"));
    Ok(())
}
