//! machine-reconciler's replicas share the clusters.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    time::Duration,
};

use anyhow::{Result, ensure};
use e2e::example::Example;
use faults::Wire;
use futures::future::try_join_all;
use hosts::Backend;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{
    Api, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use nix::sys::signal::Signal;
use serde_json::Value;
use slipway_api::names::NAMESPACE;
use slipway_controller::{Key, Pass, Watch};
use slipway_election_rules::shards::{Group, Standing};
use testbed::{Bed, Options, Plane, Workload, eventually};

use crate::workload;

const RECONCILER: &str = "machine-reconciler";

/// Each member's shards, once that many members hold exactly their shares.
async fn table(plane: &Plane, members: usize) -> Result<BTreeMap<String, BTreeSet<u8>>> {
    let leases = Api::<Lease>::namespaced(plane.kube.clone(), NAMESPACE);
    let settled = async || {
        let lease = leases.get(RECONCILER).await?;
        let table: BTreeMap<String, Value> = serde_json::from_str(
            lease.annotations().get("slipway.dev/shards").map_or("{}", |it| it),
        )?;
        let shards = |(member, holding): (String, Value)| {
            (member, serde_json::from_value::<BTreeSet<u8>>(holding["shards"].clone()).unwrap())
        };
        let table: BTreeMap<_, _> = table.into_iter().map(shards).collect();
        let held: Vec<_> = table.values().flatten().collect();
        assert_eq!(held.len(), BTreeSet::from_iter(&held).len(), "a shard is held twice");
        let group = Group {
            members: table.keys().map(|member| (member.clone(), Standing::Live)).collect(),
            ..Group::default()
        };
        ensure!(
            table.len() == members
                && table.iter().all(|(member, shards)| group.offer(member).share == *shards),
            "{table:?}"
        );
        let left = leases.list(&ListParams::default()).await?.items.len() - 1;
        ensure!(left == members, "there are {left} members' Leases");
        Ok(table)
    };
    eventually(90, settled).await
}

async fn build(plane: &Plane, batch: &str) -> Result<()> {
    let one = async |number| {
        let workload = Workload::new(plane, &format!("{batch}-{number}")).await?;
        Example::sized(1, 1)?.apply(&workload).await?;
        workload.built().await?;
        let record = plane.backend().record(&workload.id()).await?;
        ensure!((record.inits.len(), record.boots.len()) == (1, 2), "{record:?}");
        anyhow::Ok(())
    };
    try_join_all((0..12).map(one)).await.map(drop)
}

fn log(plane: &Plane, replica: u16) -> Result<Vec<Value>> {
    let log = fs::read_to_string(plane.process(&format!("{RECONCILER}-{replica}")).log())?;
    Ok(log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}

/// The namespaces in which a replica has taken a step.
fn worked_on(plane: &Plane, replica: u16) -> Result<BTreeSet<String>> {
    Ok(log(plane, replica)?
        .iter()
        .filter_map(|entry| Some(entry["object"].as_str()?.split_once('/')?.0.to_owned()))
        .collect())
}

/// By the replicas' own logs, no shard was taken before it had been given up.
fn no_shard_was_shared(plane: &Plane) -> Result<()> {
    let mut entries = [log(plane, 0)?, log(plane, 1)?, log(plane, 2)?].concat();
    entries.sort_by_key(|entry| entry["timestamp"].to_string());
    let mut in_use = BTreeSet::new();
    for entry in &entries {
        for shard in entry["shards"]
            .as_str()
            .unwrap_or_default()
            .split(|c: char| !c.is_ascii_digit())
            .filter(|it| !it.is_empty())
        {
            ensure!(
                if entry["message"] == "took shards" {
                    in_use.insert(shard)
                } else {
                    in_use.remove(shard)
                },
                "shard {shard}: {entry}"
            );
        }
    }
    ensure!(in_use.len() == 256, "{} shards are in use", in_use.len());
    Ok(())
}

#[tokio::test]
async fn each_cluster_has_one_replica_and_only_a_leavers_or_joiners_share_moves() -> Result<()> {
    let bed =
        Bed::up("shards", Options { simulated: true, replicas: Some(3), openstack: false }).await?;
    let three = table(&bed, 3).await?;
    build(&bed, "calm").await?;
    let work = [worked_on(&bed, 0)?, worked_on(&bed, 1)?, worked_on(&bed, 2)?];
    assert_eq!(work.iter().map(BTreeSet::len).sum::<usize>(), 12, "{work:?}");
    assert!(work.iter().all(|namespaces| namespaces.len() < 12), "{work:?}");

    // With 12 clusters and 256 shards, only the members' Leases and the API server's own are
    // written.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let before = bed.writes().await?;
    tokio::time::sleep(Duration::from_secs(4)).await;
    let after = bed.writes().await?;
    assert!(after.objects == before.objects && after.leases - before.leases <= 3.0 * 3.0 + 1.0);

    bed.process("machine-reconciler-2").signal(Signal::SIGTERM)?;
    let two = table(&bed, 2).await?;
    assert!(two.iter().all(|(member, shards)| shards.is_superset(&three[member])));
    bed.start_daemon(RECONCILER, 2).await?;
    let again = table(&bed, 3).await?;
    assert!(two.iter().all(|(member, shards)| shards.is_superset(&again[member])));

    eventually(30, async || no_shard_was_shared(&bed)).await?;

    // In the middle of the work, one is paused past its term and one dies with its coordinator.
    let trouble = async {
        tokio::time::sleep(Duration::from_millis(700)).await;
        bed.process("machine-reconciler-0").signal(Signal::SIGSTOP)?;
        for name in ["machine-reconciler-1", "leader-coordinator-0", "leader-coordinator-1"] {
            bed.process(name).kill().await?;
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
        bed.process("machine-reconciler-0").signal(Signal::SIGCONT)
    };
    tokio::try_join!(build(&bed, "rough"), trouble)?;
    table(&bed, 2).await?;

    bed.kubectl(&["delete", "leases", "--all", "--namespace", NAMESPACE], "").await?;
    table(&bed, 2).await.map(drop)
}

#[tokio::test]
async fn a_refreshed_cache_shows_what_its_stalled_watch_has_missed() -> Result<()> {
    let workload = workload("refresh").await;
    let wire = Wire::to(workload.plane.api_server().parse()?).await?;
    let file = Kubeconfig::read_from(workload.plane.state.join("kubeconfig"))?;
    let mut config =
        kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.cluster_url = format!("https://{}", wire.address).parse()?;
    let watch =
        Watch::<ConfigMap>::start(&slipway_apiserver::client(config)?, (), Default::default());
    let cache = watch.synced(Duration::from_secs(30)).await?;
    let has = |name| cache.get(&mut Pass::default(), &Key::new("refresh", name)).is_some();
    let write = async |name| {
        workload
            .apply(&format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}"))
            .await
    };
    write("seen").await?;
    eventually(30, async || has("seen").then_some(()).ok_or(anyhow::anyhow!("it is not watching")))
        .await?;

    wire.silence();
    write("missed").await?;
    assert!(!has("missed"));
    cache.refresh().await;
    assert!(has("missed"));
    Ok(())
}
