//! Elections on real Leases.

use std::{future::pending, time::Duration};

use anyhow::{Result, ensure};
use e2e::{scheduler, singletons::Election};
use faults::Wire;
use futures::TryStreamExt;
use nix::sys::signal::Signal::*;
use serde_json::Value;
use slipway_election::{Campaign, Term};
use slipway_peer::Dialer;
use slipway_proto::leader::{self as proto, leader_service_client::LeaderServiceClient};
use testbed::{Bed, Options, Plane, eventually};
use tokio::time::{sleep, timeout};

use crate::{as_person, shared};

/// Longer than a session, so that a term which outlasts it has been extended.
const A_WHILE: Duration = Duration::from_secs(4);

fn dialer(plane: &Plane, addresses: &str) -> Result<Dialer> {
    let admin = as_person(plane, "admin", Some("system:masters"));
    Ok(Dialer::new(addresses, plane.authority()?.certificate.as_bytes(), admin)?)
}

async fn win(plane: &Plane, election: &str, candidate: &str) -> Result<Term> {
    let coordinators = dialer(plane, &plane.addresses("leader-coordinator"))?;
    Campaign::enter(&coordinators, "default", election, candidate)
        .win(|_| ())
        .await
        .map_err(anyhow::Error::msg)
}

async fn first_term(plane: &Plane, election: &str) -> Result<Term> {
    Election::open(plane, election).await?;
    win(plane, election, "first").await
}

#[tokio::test]
async fn a_rival_leads_only_after_the_leaders_work_has_finished() -> Result<()> {
    let plane = shared().await;
    let first = first_term(&plane, "resign").await?;
    let mut client =
        LeaderServiceClient::new(dialer(&plane, &plane.addresses("leader-coordinator"))?.any());
    let election = Some(proto::Election {
        namespace: "default".into(),
        name: "resign".into(),
        member: String::new(),
    });
    let seen = client.observe(proto::ObserveRequest { election }).await?.into_inner();

    let (mandate, mut rival) = (first.mandate(), Box::pin(win(&plane, "resign", "second")));
    assert!(first.lead(timeout(A_WHILE, &mut rival)).await?.is_err());
    let second = rival.await?.mandate().token();
    assert!(second > mandate.token() && !mandate.confirm().await?);

    let tokens = seen
        .map_ok(|change| change.leader.unwrap().token)
        .try_take_while(|&token| std::future::ready(Ok(token != second)));
    assert!(timeout(A_WHILE, tokens.try_collect::<Vec<_>>()).await??.contains(&mandate.token()));
    Ok(())
}

#[tokio::test]
async fn a_late_resignation_does_not_end_a_later_term() -> Result<()> {
    let plane = shared().await;
    let term = first_term(&plane, "late").await?;
    let election = Some(proto::Election {
        namespace: "default".into(),
        name: "late".into(),
        member: String::new(),
    });
    let (identity, token) = (scheduler::holder(&plane, "late").await?, term.mandate().token() - 1);
    let mut client =
        LeaderServiceClient::new(dialer(&plane, &plane.addresses("leader-coordinator"))?.any());
    client.resign(proto::ResignRequest { election, identity, token }).await?;
    assert!(term.mandate().confirm().await?);
    Ok(())
}

#[tokio::test]
async fn work_is_dropped_with_no_graceful_phase_when_the_lease_is_taken_away() -> Result<()> {
    let plane = shared().await;
    let term = first_term(&plane, "deposed").await?;
    plane
        .kubectl(
            &["patch", "lease/deposed", r#"--patch={"spec":{"holderIdentity":"another"}}"#],
            "",
        )
        .await?;
    assert!(timeout(A_WHILE, term.lead(pending::<()>())).await?.is_err());
    Ok(())
}

#[tokio::test]
async fn a_term_outlasts_a_cut_and_a_black_holed_connection() -> Result<()> {
    let plane = shared().await;
    Election::open(&plane, "wire").await?;
    let wire =
        Wire::to(plane.addresses("leader-coordinator").split(',').next().unwrap().parse()?).await?;
    let campaign =
        Campaign::enter(&dialer(&plane, &wire.address.to_string())?, "default", "wire", "it");
    let term = campaign.win(|_| ()).await.map_err(anyhow::Error::msg)?;
    let trouble = async {
        for fault in [Wire::cut, Wire::silence] {
            fault(&wire);
            sleep(A_WHILE).await;
        }
    };
    Ok(term.lead(trouble).await?)
}

#[tokio::test]
async fn a_term_outlasts_each_coordinator_and_a_short_api_gap_but_not_a_long_one() -> Result<()> {
    let bed =
        Bed::up("coordinators", Options { simulated: true, replicas: Some(2), openstack: false })
            .await?;
    let api_server = bed.process("kube-apiserver");
    let trouble = async {
        for (replica, signal) in [(0, SIGKILL), (1, SIGTERM), (0, SIGSTOP)] {
            let coordinator = bed.process(&format!("leader-coordinator-{replica}"));
            coordinator.signal(signal)?;
            sleep(A_WHILE).await;
            coordinator.signal(SIGCONT)?;
            bed.start_daemon("leader-coordinator", replica).await?;
        }
        api_server.signal(SIGSTOP)?;
        sleep(A_WHILE).await;
        api_server.signal(SIGCONT)?;
        sleep(A_WHILE).await;
        anyhow::Ok(())
    };
    first_term(&bed, "short").await?.lead(trouble).await??;

    // The coordinator's write hangs, and the client's own clock ends the term.
    let (term, reconciler) =
        (first_term(&bed, "long").await?, bed.process("machine-reconciler-0").pid());
    api_server.signal(SIGSTOP)?;
    // It ends before the Lease does, 15 seconds after its last renewal.
    assert!(timeout(Duration::from_secs(12), term.lead(pending::<()>())).await?.is_err());
    sleep(Duration::from_secs(2)).await;
    assert!(bed.admin("machine-reconciler", 0, "/readyz").await.is_err());
    api_server.signal(SIGCONT)?;
    let workload = testbed::Workload::new(&bed, "default").await?;
    workload.apply(&testbed::Workload::example()?).await?;
    workload.built().await?;
    assert_eq!(bed.process("machine-reconciler-0").pid(), reconciler);
    Ok(())
}

#[tokio::test]
async fn kube_scheduler_and_a_client_never_lead_together() -> Result<()> {
    let plane = shared().await;
    let term = first_term(&plane, "contended").await?;
    let timings = [
        "--leader-elect-lease-duration=4s",
        "--leader-elect-renew-deadline=3s",
        "--leader-elect-retry-period=500ms",
    ];
    let mut rival = scheduler::start(&plane, "contended", &timings)?;
    let ours = scheduler::holder(&plane, "contended").await?;
    let still_ours = term.lead(async {
        eventually(60, async || scheduler::is_contending(&plane, "contended")).await?;
        // Longer than it would wait for a Lease that is not renewed.
        sleep(Duration::from_secs(17)).await;
        scheduler::holder(&plane, "contended").await
    });
    assert_eq!(still_ours.await??, ours);

    let theirs = eventually(60, async || scheduler::holder(&plane, "contended").await).await?;
    assert_ne!(theirs, ours);
    let mut again = Box::pin(win(&plane, "contended", "second"));
    assert!(timeout(2 * A_WHILE, &mut again).await.is_err());
    // It exits when it loses its Lease.
    assert!(rival.try_wait()?.is_none());
    rival.kill().await?;
    // Were it merely cut off, it could go on until its renew deadline.
    assert!(timeout(Duration::from_secs(3), &mut again).await.is_err());
    again.await.map(drop)
}

#[tokio::test]
async fn a_candidate_is_told_when_its_lease_cannot_be_written() -> Result<()> {
    let plane = shared().await;
    let coordinators = dialer(&plane, &plane.addresses("leader-coordinator"))?;
    let refusal =
        Campaign::enter(&coordinators, "nowhere", "it", "it").win(|_| ()).await.err().unwrap();
    assert!(refusal.ends_with(r#"namespaces "nowhere" not found"#), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn slipctl_lists_the_reconcilers_and_their_shards() -> Result<()> {
    let plane = shared().await;
    let both_work = async || {
        let answer: Value = serde_json::from_str(
            &tools::output(plane.command("slipctl").args(["leader", "list", "-ojson"])).await?,
        )?;
        let shards: Vec<_> = answer["elections"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|it| it["shards"].as_u64())
            .collect();
        ensure!(
            shards.len() == 2
                && shards.iter().sum::<u64>() == 256
                && shards.iter().all(|&count| count > 64),
            "{answer}"
        );
        Ok(())
    };
    eventually(30, both_work).await
}
