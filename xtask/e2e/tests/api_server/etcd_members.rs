//! etcd-proxy's changes to simulated members. They have no control-plane object, which would
//! repair them.

use anyhow::{Result, ensure};
use e2e::{
    etcd::Etcd,
    example::{Example, control_plane_machines, reports, set_faults},
};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use local_provider::{LocalCluster, LocalMachine};
use slipway_api::Cluster;
use slipway_proto::etcd::Member;
use testbed::{Workload, eventually};
use tonic::Code;

use crate::workload;

const REMOVALS: &str = "slipway.dev/etcd-removals";

async fn members_once(etcd: &Etcd, voting: usize) -> Result<Vec<Member>> {
    let listed = async || {
        let members = etcd.members(false).await?;
        ensure!(members.iter().filter(|member| member.voting).count() == voting, "{members:?}");
        Ok(members)
    };
    eventually(60, listed).await
}

/// The members come by name.
async fn cluster_of(namespace: &str, names: &[&str]) -> Result<(Workload, Etcd, Vec<Member>)> {
    let workload = workload(namespace).await;
    Example::sized(1, 0)?.without_control_plane_object(names).apply(&workload).await?;
    let etcd = Etcd::of(&workload, 0).await?;
    let members = members_once(&etcd, names.len()).await?;
    Ok((workload, etcd, members))
}

#[tokio::test]
async fn the_leader_is_removed_once_and_the_last_member_never() -> Result<()> {
    let (workload, etcd, members) = cluster_of("etcd-remove", &["a", "b"]).await?;
    let mut changes = etcd.watch().await?;
    assert_eq!(changes.message().await?.unwrap().members, members);
    let leader = members.iter().find(|member| member.leader).unwrap().id;
    for _ in 0..2 {
        etcd.remove(leader).await?;
    }
    let last = loop {
        if let [last] = &changes.message().await?.unwrap().members[..] {
            break last.id;
        }
    };
    let refusal = etcd.remove(last).await.unwrap_err();
    assert!(
        refusal.code() == Code::FailedPrecondition
            && refusal.message().ends_with("the last member")
    );
    assert!(!workload.api::<Cluster>().get("demo").await?.annotations().contains_key(REMOVALS));
    Ok(())
}

#[tokio::test]
async fn of_two_removals_through_two_replicas_that_would_break_quorum_one_is_refused() -> Result<()>
{
    let (workload, etcd, members) = cluster_of("etcd-race", &["a", "b", "c", "d"]).await?;
    set_faults::<LocalMachine>(&workload, "d", "dead").await?;
    members_once(&etcd, 3).await?;
    set_faults::<LocalCluster>(&workload, "demo", "latency=50ms").await?;
    let other = Etcd::of(&workload, 1).await?;
    let (first, second) = tokio::join!(etcd.remove(members[0].id), other.remove(members[1].id));
    let refusal = match (first, second) {
        (Ok(()), Err(refusal)) | (Err(refusal), Ok(())) => refusal,
        outcomes => panic!("{outcomes:?}"),
    };
    // The simulated etcd would refuse too, but as UNAVAILABLE.
    assert_eq!(refusal.code(), Code::FailedPrecondition, "{refusal}");
    assert_eq!(members_once(&etcd, 2).await?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_removal_that_was_begun_and_may_yet_land_is_counted() -> Result<()> {
    let (workload, etcd, members) = cluster_of("etcd-begun", &["a", "b", "c", "d"]).await?;
    set_faults::<LocalMachine>(&workload, "d", "dead").await?;
    members_once(&etcd, 3).await?;
    let begun = format!("{REMOVALS}=[7,{}]", members[0].id);
    workload.kubectl(&["annotate", "cluster/demo", &begun], "").await?;
    let refusal = etcd.remove(members[1].id).await.unwrap_err();
    assert!(
        refusal.message().contains(&format!("the removal of {:x} has begun", members[0].id)),
        "{refusal}"
    );
    etcd.remove(members[3].id).await?;
    let cluster = workload.api::<Cluster>().get("demo").await?;
    assert_eq!(cluster.annotations()[REMOVALS], format!("[{}]", members[0].id));
    Ok(())
}

#[tokio::test]
async fn leadership_goes_to_the_next_candidate_when_the_first_is_down() -> Result<()> {
    let (workload, etcd, members) = cluster_of("etcd-leader", &["a", "b", "c"]).await?;
    let [a, b, c] = [0, 1, 2].map(|index| members[index].id);
    assert_eq!(etcd.move_leader(0, &[a]).await?, a);
    assert_eq!(etcd.move_leader(b, &[]).await?, a);
    set_faults::<LocalMachine>(&workload, "b", "dead").await?;
    members_once(&etcd, 2).await?;
    assert_eq!(etcd.move_leader(a, &[b, c]).await?, c);
    assert!(etcd.members(false).await?[2].leader);
    let refusal = workload.slipctl(&["etcd", "defrag", "demo"]).await.unwrap_err().to_string();
    assert!(refusal.contains(&format!("member {b:x} does not vote")), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_leader_whose_pod_cannot_be_reached_is_removed_through_the_others() -> Result<()> {
    let (workload, etcd, members) = cluster_of("etcd-unreachable", &["a", "b", "c"]).await?;
    let leader = members.iter().find(|member| member.leader).unwrap();
    let pods = Api::<Pod>::namespaced(workload.client().await?, "kube-system");
    pods.delete(&format!("etcd-{}", leader.node), &Default::default()).await?;
    let etcd = etcd.alias(&workload, "fresh", None).await?;
    assert!(members_once(&etcd, 2).await?.iter().any(|it| it.leader && !it.voting));
    etcd.remove(leader.id).await?;
    assert_eq!(members_once(&etcd, 2).await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_defragmentation_waits_its_turn() -> Result<()> {
    let (workload, ..) = cluster_of("etcd-turn", &["a"]).await?;
    let mark = async |year: &str| {
        let until = format!(r#"slipway.dev/etcd-defragmenting-until="{year}-01-01T00:00:00Z""#);
        workload.kubectl(&["annotate", "--overwrite", "cluster/demo", &until], "").await?;
        workload.slipctl(&["etcd", "defrag", "demo"]).await
    };
    assert!(mark("2999").await.unwrap_err().to_string().contains("may run until 2999"));
    mark("1999").await?;
    workload.slipctl(&["etcd", "defrag", "demo"]).await.map(drop)
}

#[tokio::test]
async fn a_full_etcd_is_defragmented_and_disarmed_unless_that_is_switched_off() -> Result<()> {
    const CONTROL_PLANE: &str = "kcp/demo-control-plane";
    let workload = workload("etcd-full").await;
    let off =
        serde_json::json!({"metadata": {"annotations": {"slipway.dev/skip-defragmentation": ""}}});
    Example::sized(3, 0)?
        .with("KubeadmControlPlane", &off)
        .with_faults("no-space,fragmented")
        .apply(&workload)
        .await?;
    reports(&workload, CONTROL_PLANE, "EtcdHasSpace", "takes 100% of etcd's quota").await?;
    reports(&workload, CONTROL_PLANE, "Settled", "has raised NOSPACE").await?;
    assert_eq!(control_plane_machines(&workload).await?.len(), 1);

    workload.kubectl(&["annotate", CONTROL_PLANE, "slipway.dev/skip-defragmentation-"], "").await?;
    let etcd = Etcd::of(&workload, 0).await?;
    let is_well = async || {
        let members = members_once(&etcd, 3).await?;
        ensure!(
            members.iter().all(|it| it.alarms.is_empty() && it.database_bytes < 1 << 30),
            "{members:?}"
        );
        Ok(())
    };
    eventually(60, is_well).await
}
