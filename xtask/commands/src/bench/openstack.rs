//! How long a machine takes beside the bare API calls, and how many calls it costs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cloud::{CINDER, Client, GLANCE, IMAGE, NEUTRON, NOVA, Service};
use e2e::tenant::{Tenant, cluster, machine};
use faults::Proxy;
use futures::future::try_join_all;
use kube::api::ListParams;
use serde_json::json;
use slipway_api::openstack::OpenStackMachine;
use testbed::Bed;
use tokio::time::sleep;

use super::{Figure, percentile};

/// Machines at once, and how often that is timed.
const SIZES: [(usize, usize); 2] = [(1, 7), (25, 1)];
const POLL: Duration = Duration::from_millis(50);
/// Short, so that an idle cluster goes through several audits in little time.
const INTERVAL: Duration = Duration::from_secs(2);
const IDLE_INTERVALS: u32 = 20;
const SCOPE: &str = "bench";

pub async fn run() -> Result<Vec<Figure>> {
    let mut bed = Bed::with_cloud("bench").await?;
    let tenant = Tenant::new(&bed, "bench").await?;
    let mut proxy = Proxy::for_openstack(tenant.cloud.cloud.0)?;
    tenant.detour(&proxy.listen("machine-reconciler").await?, SCOPE).await?;
    tenant.apply([cluster(json!({}))]).await?;
    let network =
        tenant.site().await?.status.and_then(|it| it.network).context("no network")?.named.id;
    bare(&tenant.cloud, &network, 1).await?;

    let (mut figures, mut idle_of_one) = (Vec::new(), None);
    let calls = || proxy.close(SCOPE).history.len() as f64;
    for (size, rounds) in SIZES {
        let names: Vec<_> = (0..size).map(|number| format!("m{number}")).collect();
        let (mut ours, mut floor, mut costs) = (Vec::new(), Vec::new(), [0.0; 2]);
        let mut idle = 0.0;
        for round in 1..=rounds {
            floor.push(bare(&tenant.cloud, &network, size).await?);
            proxy.open(SCOPE, []);
            ours.push(provision(&tenant, &names).await?);
            costs[0] += calls();
            if round == rounds {
                let interval = humantime::format_duration(INTERVAL).to_string();
                bed.reconfigure("machine-reconciler", json!({"openstack": {"interval": interval}}))
                    .await?;
                sleep(3 * INTERVAL).await;
                proxy.open(SCOPE, []);
                sleep(IDLE_INTERVALS * INTERVAL).await;
                idle = calls() / f64::from(IDLE_INTERVALS);
                bed.reconfigure("machine-reconciler", json!({})).await?;
                sleep(3 * INTERVAL).await;
            }
            proxy.open(SCOPE, []);
            try_join_all(names.iter().map(|name| tenant.remove_machine(name))).await?;
            costs[1] += calls();
        }
        let (floor, each) = (percentile(floor, 50), (size * rounds) as f64);
        let idle = Figure::new(format!("idle calls per interval with {size}"), "calls", idle);
        let few = *idle_of_one.get_or_insert(idle.value);
        figures.extend([
            Figure::new(
                format!("time to provision {size}, beside the bare calls"),
                "ms",
                percentile(ours, 50),
            )
            .beside(floor)
            .at_most(1.5 * floor),
            Figure::new(format!("calls to create one of {size}"), "calls", costs[0] / each),
            Figure::new(format!("calls to delete one of {size}"), "calls", costs[1] / each),
            if size == 1 { idle } else { idle.beside(few).at_most(1.25 * few) },
        ]);
    }
    tenant.finish().await?;
    Ok(figures)
}

/// From applying Machines that have their bootstrap data, until all are provisioned.
async fn provision(tenant: &Tenant, names: &[String]) -> Result<Duration> {
    let (start, hosts) = (Instant::now(), tenant.workload.api::<OpenStackMachine>());
    tenant
        .apply(names.iter().map(|name| machine(name, json!({"rootVolume": {"sizeGiB": 1}}))))
        .await?;
    let is_done =
        |it: &OpenStackMachine| it.status.as_ref().is_some_and(|it| it.initialization.is_some());
    while !hosts.list(&ListParams::default()).await?.iter().all(is_done) {
        ensure!(start.elapsed() < Duration::from_secs(600), "the machines are not provisioned");
        sleep(POLL * names.len().isqrt() as u32).await;
    }
    Ok(start.elapsed())
}

/// The fewest calls that make the same servers: ids are known, and one list polls for all.
async fn bare(cloud: &Client, network: &str, size: usize) -> Result<Duration> {
    let image = cloud.find(GLANCE, &format!("images?name={IMAGE}")).await?;
    let flavor = cloud.find(NOVA, "flavors").await?;
    let until = async |service: Service, path: &str, count: usize| {
        let start = Instant::now();
        while cloud.list(service, path).await?.len() != count {
            ensure!(start.elapsed() < Duration::from_secs(600), "there are not {count} of {path}");
            sleep(POLL * size.isqrt() as u32).await;
        }
        Ok(())
    };
    let start = Instant::now();
    let parts = (0..size).map(async |_| {
        tokio::try_join!(
            cloud.create(NEUTRON, "ports", json!({"network_id": network})),
            cloud.create(CINDER, "volumes", json!({"size": 1, "imageRef": image})),
        )
    });
    let parts = try_join_all(parts).await?;
    until(CINDER, "volumes?status=available", size).await?;
    let servers = parts.iter().map(|(port, volume)| {
        let disk = json!({
            "uuid": volume, "boot_index": 0, "delete_on_termination": true,
            "source_type": "volume", "destination_type": "volume",
        });
        let server = json!({
            "name": "bare",
            "flavorRef": flavor,
            "networks": [{"port": port}],
            "block_device_mapping_v2": [disk],
        });
        cloud.create(NOVA, "servers", server)
    });
    let servers = try_join_all(servers).await?;
    until(NOVA, "servers?status=ACTIVE", size).await?;
    let time = start.elapsed();

    try_join_all(servers.iter().map(async |id| cloud.delete(NOVA, &format!("servers/{id}")).await))
        .await?;
    until(NOVA, "servers", 0).await?;
    try_join_all(
        parts.iter().map(async |(id, _)| cloud.delete(NEUTRON, &format!("ports/{id}")).await),
    )
    .await?;
    until(CINDER, "volumes", 0).await.map(|()| time)
}
