//! lock-service's records on the real API server. The Clusters are paused, so only the test acts.

use std::time::Duration;

use anyhow::{Context, Result};
use e2e::{contest::Contest, example::Example};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::DeleteParams};
use serde_json::{Value, json};
use slipway_api::Cluster;
use slipway_proto::lock::*;
use testbed::Workload;
use tokio::time::timeout;
use tonic::{Code, Streaming};

use crate::{as_reconciler, connect, workload};

/// With the Cluster `demo`, and its Machines `a` and `b`.
async fn contest(namespace: &str) -> Result<(Workload, Contest, Holder, Holder)> {
    let workload = workload(namespace).await;
    let service = connect(&workload.plane, "lock-service", as_reconciler(&workload.plane).await);
    let contest = Contest::new(&workload, service, "demo");
    contest.create_cluster(json!({})).await?;
    let (a, b) = tokio::try_join!(contest.create_machine("a"), contest.create_machine("b"))?;
    Ok((workload, contest, a, b))
}

/// Sooner than a waiter would look again by itself.
async fn next(answers: &mut Streaming<AwaitAcquireResponse>) -> Result<AwaitAcquireResponse> {
    timeout(Duration::from_secs(20), answers.message()).await??.context("the stream has ended")
}

async fn patch(workload: &Workload, object: &str, flags: &[&str], patch: Value) -> Result<()> {
    let patch = format!("--patch={patch}");
    workload
        .kubectl(&[&["patch", object, "--type=merge", &patch], flags].concat(), "")
        .await
        .map(drop)
}

#[tokio::test]
async fn of_five_machines_that_race_through_two_replicas_one_may_init() -> Result<()> {
    let (_, contest, a, b) = contest("lock-race").await?;
    let mut machines =
        try_join_all(["c", "d", "e"].map(|name| contest.create_machine(name))).await?;
    machines.extend([a, b]);
    let mut last_token = 0;
    // Each winner then goes, and the rest race for its place.
    while !machines.is_empty() {
        let tokens = try_join_all(machines.iter().map(|machine| contest.take(machine))).await?;
        let winners: Vec<_> = tokens
            .iter()
            .enumerate()
            .filter_map(|(index, token)| Some((index, (*token)?)))
            .collect();
        let [(winner, token)] = winners[..] else { panic!("the winners are {winners:?}") };
        assert!(token > std::mem::replace(&mut last_token, token));
        contest.delete_machine(&machines.remove(winner)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_claim_is_cluster_apis_config_map_and_only_its_holder_releases_it() -> Result<()> {
    let (workload, contest, a, b) = contest("lock-claim").await?;
    let held = contest.acquire(&a).await?.lock.unwrap();
    let claim = workload.api::<ConfigMap>().get("demo-lock").await?;
    let content: Value = serde_json::from_str(&claim.data.as_ref().unwrap()["lock-information"])?;
    assert_eq!(content["machineName"], "a");
    assert_eq!(claim.owner_references()[0].kind, "Cluster");

    let refused = contest.release(&b, held.token).await?;
    assert_eq!((refused.refusal(), refused.lock.as_ref()), (Refusal::Taken, Some(&held)));
    assert_eq!(
        (held.state(), held.since.is_some(), &held.holder),
        (State::Held, true, &Some(a.clone()))
    );
    assert_eq!(contest.release(&a, held.token).await?.lock.unwrap().state(), State::Free);
    Ok(())
}

#[tokio::test]
async fn a_waiter_is_woken_by_a_release_by_the_holders_going_and_by_initialization() -> Result<()> {
    let (_, contest, a, b) = contest("lock-wait").await?;
    let token = contest.acquire(&a).await?.lock.unwrap().token;
    let mut answers = contest.wait(&b).await?;
    assert_eq!(next(&mut answers).await?.refusal(), Refusal::Taken);
    contest.release(&a, token).await?;
    assert!(next(&mut answers).await?.granted);
    contest.take(&b).await?;

    let mut answers = contest.wait(&a).await?;
    assert_eq!(next(&mut answers).await?.lock.unwrap().state(), State::Issued);
    contest.delete_machine(&b).await?;
    assert!(next(&mut answers).await?.granted);
    let token = contest.take(&a).await?.unwrap();

    let mut answers = contest.wait(&contest.create_machine("c").await?).await?;
    next(&mut answers).await?;
    contest.mark(token).await?;
    assert_eq!(next(&mut answers).await?.refusal(), Refusal::Initialized);
    assert_eq!(answers.message().await?, None);
    Ok(())
}

#[tokio::test]
async fn a_waiter_takes_over_a_claim_when_it_expires() -> Result<()> {
    let (workload, contest, a, b) = contest("lock-expiry").await?;
    contest.acquire(&a).await?;
    let mut answers = contest.wait(&b).await?;
    assert!(next(&mut answers).await?.lock.unwrap().expires.is_some());
    let soon = k8s_openapi::jiff::Timestamp::now() + Duration::from_secs(3);
    let claim =
        json!({"machineName": "a", "machineUid": a.uid, "machineId": a.id, "expires": soon});
    let data = json!({"data": {"lock-information": claim.to_string()}});
    patch(&workload, "configmap/demo-lock", &[], data).await?;
    while !next(&mut answers).await?.granted {}
    assert!(k8s_openapi::jiff::Timestamp::now() >= soon);
    Ok(())
}

#[tokio::test]
async fn a_new_cluster_starts_free_though_the_old_ones_claim_is_still_there() -> Result<()> {
    let (workload, contest, a, b) = contest("lock-reborn").await?;
    assert!(contest.acquire(&a).await?.granted);
    // The finalizer stands in for a garbage collector that has not come round yet.
    let slow = json!({"metadata": {"finalizers": ["example.com/slow"]}});
    patch(&workload, "configmap/demo-lock", &[], slow).await?;
    workload.api::<Cluster>().delete("demo", &DeleteParams::default()).await?;
    let collected = ["wait", "configmap/demo-lock", "--for=jsonpath={.metadata.deletionTimestamp}"];
    workload.kubectl(&collected, "").await?;
    contest.create_cluster(json!({})).await?;
    assert!(contest.take(&b).await?.is_some());
    Ok(())
}

#[tokio::test]
async fn what_cluster_api_holds_or_has_founded_is_not_founded_again() -> Result<()> {
    let (workload, contest, _, b) = contest("lock-upstream").await?;
    let data = json!({"lock-information": r#"{"machineName":"a"}"#});
    let claim = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "demo-lock"}, "data": data,
    });
    Example(vec![claim]).apply(&workload).await?;
    let refused = contest.acquire(&b).await?;
    assert_eq!((refused.refusal(), refused.lock.unwrap().expires), (Refusal::Taken, None));

    patch(&workload, "machine/a", &[], json!({"spec": {"providerID": "x://a"}})).await?;
    workload.kubectl(&["delete", "configmap/demo-lock"], "").await?;
    assert_eq!(contest.take(&b).await?, None);
    assert_eq!(contest.commit(&b, 0).await?.refusal(), Refusal::Unrecorded);

    let status = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
    patch(&workload, "cluster/demo", &["--subresource=status"], status).await?;
    workload.kubectl(&["delete", "machine/a"], "").await?;
    assert_eq!(contest.acquire(&b).await?.refusal(), Refusal::Initialized);
    Ok(())
}

#[tokio::test]
async fn a_damaged_record_is_reported_and_not_guessed_at() -> Result<()> {
    let (workload, contest, a, _) = contest("lock-damaged").await?;
    workload.kubectl(&["annotate", "cluster/demo", "slipway.dev/init-lock={"], "").await?;
    let refusal = contest.acquire(&a).await.unwrap_err();
    assert_eq!(refusal.code(), Code::DataLoss);
    let words = "annotation slipway.dev/init-lock of Cluster demo is damaged";
    assert!(refusal.message().starts_with(words));
    assert!(workload.slipctl(&["lock", "list", "-o", "json"]).await?.contains(words));
    Ok(())
}

#[tokio::test]
async fn an_operator_frees_the_lock_of_a_holder_that_a_restore_has_lost() -> Result<()> {
    let (workload, contest, a, b) = contest("lock-break").await?;
    let token = contest.take(&a).await?.unwrap().to_string();
    let clusters = workload.api::<Cluster>();
    let backup = clusters.get("demo").await?;
    clusters.delete("demo", &DeleteParams::default()).await?;
    contest.delete_machine(&a).await?;
    contest.create_cluster(json!(backup.annotations())).await?;
    assert_eq!(contest.acquire(&b).await?.lock.unwrap().presence(), Presence::Awaited);

    let shown = workload.slipctl(&["lock", "show", "demo"]).await?;
    assert!(shown.contains("is issued to Machine a"), "{shown}");
    for (holder, token) in [("b", &*token), ("a", "1")] {
        let wrong = ["lock", "break", "demo", "--dead-holder", holder, "--token", token];
        let error = workload.slipctl(&wrong).await.unwrap_err().to_string();
        assert!(error.contains("nothing was changed"), "{error}");
    }
    let events =
        async || workload.kubectl(&["events", "--for=cluster/demo", "--no-headers"], "").await;
    assert_eq!(events().await?, "");

    let advice = shown.split_once("slipctl lock").unwrap().1.replace("-n lock-break", "");
    let advice: Vec<_> = ["lock"].into_iter().chain(advice.split_whitespace()).collect();
    assert!(workload.slipctl(&advice).await?.contains("is free"));
    let events = events().await?;
    assert!(
        events.contains("admin is breaking the init lock, which is issued to Machine a"),
        "{events}"
    );
    assert!(contest.take(&b).await?.is_some());
    Ok(())
}
