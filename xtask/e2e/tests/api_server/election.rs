//! Elections on real Leases.

use std::{future::pending, time::Duration};

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use slipway_election::{Campaign, Term};
use testbed::Workload;
use tokio::time::timeout;

use crate::{as_person, connect, workload};

async fn election(namespace: &str) -> Result<Workload> {
    let workload = workload(namespace).await;
    workload
        .apply("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: it}}")
        .await?;
    Ok(workload)
}

async fn win(workload: &Workload, candidate: &str) -> Result<Term> {
    let coordinator = connect(
        &workload.plane,
        "leader-coordinator",
        as_person(&workload.plane, "admin", Some("system:masters")),
    );
    Ok(Campaign::enter(coordinator, &workload.namespace, "it", candidate).await?.win().await?)
}

#[tokio::test]
async fn a_rival_leads_only_after_the_leader_has_finished() -> Result<()> {
    let workload = election("election-resign").await?;
    let first = win(&workload, "first").await?;
    let token = first.token();
    let lease = workload.api::<Lease>().get("it").await?.spec.unwrap();
    assert!(lease.holder_identity.unwrap().starts_with("first_"));
    assert_eq!(lease.lease_duration_seconds, Some(15));

    let mut rival = Box::pin(win(&workload, "second"));
    // Longer than a session, so the term has had to be extended.
    assert!(first.lead(timeout(Duration::from_secs(5), &mut rival)).await?.is_err());
    assert!(rival.await?.token() > token);
    Ok(())
}

#[tokio::test]
async fn a_silent_leader_is_replaced_and_then_does_no_more_work() -> Result<()> {
    let workload = election("election-silent").await?;
    let silent = win(&workload, "first").await?;
    win(&workload, "second").await?;
    assert!(silent.lead(async { panic!("the work was started") }).await.is_err());
    Ok(())
}

#[tokio::test]
async fn work_is_cancelled_when_the_lease_is_taken_away() -> Result<()> {
    let workload = election("election-deposed").await?;
    let term = win(&workload, "first").await?;
    workload
        .kubectl(&["patch", "lease/it", r#"--patch={"spec":{"holderIdentity":"another"}}"#], "")
        .await?;
    assert!(term.lead(pending::<()>()).await.is_err());
    Ok(())
}
