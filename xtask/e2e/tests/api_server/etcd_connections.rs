//! The lifetimes of etcd-proxy's connections and streams, each on a plane of its own.

use anyhow::{Result, ensure};
use e2e::{
    etcd::Etcd,
    example::{Example, set_faults},
};
use faults::Wire;
use futures::{TryStreamExt, future::try_join_all};
use local_provider::LocalCluster;
use serde_json::json;
use slipway_peer::Dialer;
use slipway_proto::etcd::etcd_service_client::EtcdServiceClient;
use testbed::{Bed, Workload, eventually};
use tonic::Code;

use crate::as_person;

async fn holds(bed: &Bed, connections: u8, streams: u8) -> Result<()> {
    let is_so = async || {
        let gauge = async |name| bed.metric("etcd-proxy", 0, &format!("slipway_etcd_{name}")).await;
        let now = (gauge("connections").await?, gauge("streams").await?);
        ensure!(now == (connections.into(), streams.into()), "it holds {now:?}");
        Ok(())
    };
    eventually(40, is_so).await
}

async fn built(bed: &Bed) -> Result<(Workload, Etcd)> {
    let workload = Workload::new(bed, "default").await?;
    Example::sized(3, 0)?.apply(&workload).await?;
    workload.built().await?;
    let etcd = Etcd::of(&workload, 0).await?;
    Ok((workload, etcd))
}

#[tokio::test]
async fn connections_are_shared_and_end_with_idleness_credentials_and_their_cluster() -> Result<()>
{
    let mut bed = Bed::simulated("etcd-shared").await?;
    // A fourth would be refused, so no member is dialled twice.
    let limits = json!({"connections_per_cluster": 3, "streams_per_cluster": 2});
    bed.reconfigure("etcd-proxy", json!({"limits": limits})).await?;
    let (workload, etcd) = built(&bed).await?;
    holds(&bed, 1, 0).await?;
    try_join_all((0..50).map(|_| etcd.members(false))).await?;
    holds(&bed, 1, 0).await?;
    assert_eq!(etcd.members(true).await?.len(), 3);
    assert_eq!(bed.metric("etcd-proxy", 0, "slipway_etcd_connections").await?, 1.0);

    let (tunnel, _watch) = (etcd.tunnel(b"").await?, etcd.watch().await?);
    let refusal = etcd.watch().await.unwrap_err();
    assert_eq!(
        (refusal.code(), refusal.message()),
        (Code::ResourceExhausted, "limits.streams_per_cluster (2) is reached")
    );
    workload.kubectl(&["annotate", "secret/demo-kubeconfig", "harmless=change"], "").await?;
    holds(&bed, 3, 2).await?;
    workload.kubectl(&["delete", "secret/demo-kubeconfig"], "").await?;
    let cause = tunnel.try_collect::<()>().await.unwrap_err();
    assert!(
        ["credentials have changed", "no Secret"].iter().any(|it| cause.message().contains(it)),
        "{cause}"
    );

    eventually(30, async || Ok(etcd.members(false).await?)).await?;
    holds(&bed, 1, 0).await?;
    workload.delete().await?;
    holds(&bed, 0, 0).await
}

#[tokio::test]
async fn a_caller_that_falls_silent_loses_its_streams() -> Result<()> {
    let bed = Bed::simulated("etcd-silent").await?;
    let (_, etcd) = built(&bed).await?;
    let wire = Wire::to(bed.addresses("etcd-proxy").parse()?).await?;
    let ca = bed.authority()?.certificate;
    let dialer = Dialer::new(
        &wire.address.to_string(),
        ca.as_bytes(),
        as_person(&bed, "admin", Some("system:masters")),
    )?;
    let _tunnel = Etcd { proxy: EtcdServiceClient::new(dialer.any()), ..etcd }.tunnel(b"").await?;
    holds(&bed, 2, 1).await?;
    wire.silence();
    holds(&bed, 1, 0).await
}

#[tokio::test]
async fn a_far_away_cluster_is_healthy_and_another_clusters_member_is_not_trusted() -> Result<()> {
    let workload = crate::workload("etcd-far").await;
    Example::sized(1, 0)?.apply(&workload).await?;
    workload.built().await?;
    set_faults::<LocalCluster>(&workload, "demo", "latency=250ms").await?;
    let etcd = Etcd::of(&workload, 0).await?.alias(&workload, "far", None).await?;
    assert!(etcd.members(false).await?[0].voting);

    let other = workload.kubectl(&["get", "secret/demo-proxy", "-ojsonpath={.data}"], "").await?;
    workload
        .kubectl(&["patch", "secret/far-etcd", &format!(r#"-p={{"data":{other}}}"#)], "")
        .await?;
    let is_refused = async || match etcd.members(false).await {
        Err(status) if status.message().contains("invalid peer certificate") => Ok(()),
        other => anyhow::bail!("{other:?}"),
    };
    eventually(30, is_refused).await
}
