//! What happens to a cluster whose first Machine is deleted, at each point of its life.

use anyhow::{Context, Result, ensure};
use e2e::example::{Example, control_plane_machines, lone_machine, record, reports};
use hosts::Backend;
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::names::annotation;
use testbed::{Workload, eventually};

use crate::workload;

async fn lock_once(workload: &Workload, state: &str) -> Result<Value> {
    let is_in_state = async || {
        let lock: Value =
            serde_json::from_str(&workload.slipctl(&["lock", "show", "demo", "-ojson"]).await?)?;
        ensure!(lock["state"] == state, "{lock}");
        Ok(lock)
    };
    eventually(60, is_in_state).await
}

async fn delete(workload: &Workload, machine: &str) -> Result<()> {
    let no_drain = format!("{}=", annotation::EXCLUDE_NODE_DRAINING);
    workload.kubectl(&["annotate", "machine", machine, &no_drain], "").await?;
    workload.kubectl(&["delete", "machine", machine, "--wait=false"], "").await.map(drop)
}

fn slow(example: Example, time: &str) -> Example {
    let faults = json!({local_provider::FAULTS: format!("slow-boot={time}")});
    example.with("LocalMachine", &json!({"metadata": {"annotations": faults}}))
}

async fn booted(workload: &Workload) -> Result<()> {
    eventually(60, async || record(workload).await?.inits.pop().context("nothing has booted"))
        .await
        .map(drop)
}

#[tokio::test]
async fn an_init_that_finishes_on_a_machine_in_deletion_founds_nothing() -> Result<()> {
    let workload = workload("late-init").await;
    let hook = format!("{}/test", annotation::PRE_TERMINATE_HOOK);
    slow(Example::sized(1, 1)?.without_control_plane_object(&["first"]), "8s")
        .with("Machine", &json!({"metadata": {"annotations": {&hook: ""}}}))
        .apply(&workload)
        .await?;
    booted(&workload).await?;
    delete(&workload, "first").await?;
    Example(["second", "third"].map(|name| lone_machine(name, true, json!({}))).concat())
        .apply(&workload)
        .await?;
    reports(&workload, "kubeadmconfig/second", "Ready", "issued to Machine first").await?;

    let has_finished = async || {
        let host = workload.plane.backend().machine("late-init/first").await?;
        ensure!(host.is_some_and(|host| host.state == hosts::State::Running), "it is booting");
        Ok(())
    };
    eventually(60, has_finished).await?;
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(lock_once(&workload, "Issued").await?["holder"]["presence"], "Deleting");
    assert_eq!(record(&workload).await?.boots.len(), 1);

    workload.kubectl(&["annotate", "machine/first", &format!("{hook}-")], "").await?;
    workload.built().await?;
    assert_eq!(record(&workload).await?.inits.len(), 2);
    assert_eq!(workload.ready_nodes().await?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn the_founders_replacement_joins_even_under_its_name() -> Result<()> {
    let workload = workload("replace-joins").await;
    Example::sized(1, 0)?.without_control_plane_object(&["a", "b", "c"]).apply(&workload).await?;
    workload.built().await?;
    let lock = lock_once(&workload, "Initialized").await?;
    let founder = lock["holder"]["name"].as_str().unwrap();
    delete(&workload, founder).await?;
    workload
        .kubectl(
            &["wait", "--for=delete", &format!("machine/{founder}"), &format!("secret/{founder}")],
            "",
        )
        .await?;
    Example(lone_machine(founder, true, json!({}))).apply(&workload).await?;
    let has_booted = async || {
        let record = record(&workload).await?;
        ensure!(record.boots.len() == 4, "{record:?}");
        Ok(record)
    };
    assert_eq!(eventually(60, has_booted).await?.inits.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_holder_whose_lock_is_revoked_is_deleted_and_replaced() -> Result<()> {
    let workload = workload("revoked").await;
    Example::sized(1, 0)?.with_faults("slow-boot=1h").apply(&workload).await?;
    booted(&workload).await?;
    let lock = lock_once(&workload, "Issued").await?;
    Example::sized(1, 0)?.apply(&workload).await?;
    let (holder, token) = (lock["holder"]["name"].as_str().unwrap(), lock["token"].to_string());
    let broken = workload
        .slipctl(&["lock", "break", "demo", "--dead-holder", holder, "--token", &token])
        .await?;
    assert!(broken.contains("is revoked from Machine"), "{broken}");
    workload.built().await?;
    assert_ne!(control_plane_machines(&workload).await?[0].name_any(), holder);
    Ok(())
}

#[tokio::test]
async fn a_holder_that_is_revoked_before_it_has_data_is_deleted_too() -> Result<()> {
    let workload = workload("revoked-early").await;
    let mut example = Example::sized(1, 0)?.without_control_plane_object(&[]);
    // It takes the lock to generate the keys, and then its data cannot be made.
    let file = json!({"path": "/a", "contentFrom": {"secret": {"name": "absent", "key": "a"}}});
    example.0.extend(lone_machine("a", true, json!({"files": [file]})));
    example.apply(&workload).await?;
    let token = lock_once(&workload, "Held").await?["token"].to_string();
    workload.slipctl(&["lock", "break", "demo", "--dead-holder", "a", "--token", &token]).await?;
    Example(lone_machine("b", true, json!({}))).apply(&workload).await?;
    workload.built().await?;
    assert_eq!(record(&workload).await?.inits, ["revoked-early/b"]);
    Ok(())
}
