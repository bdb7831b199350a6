//! What an idle fleet costs the simulator, with the real daemons watching it.

use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use hosts::Backend;
use testbed::{Bed, DAEMONS, Workload};

use super::Figure;

const CLUSTERS: usize = 1000;
const AT_ONCE: usize = 16;
/// Two rounds of the control planes' questions to etcd.
const IDLE: Duration = Duration::from_secs(120);

pub async fn run() -> anyhow::Result<Vec<Figure>> {
    let bed = Bed::simulated("bench").await?;
    let manifest = Workload::example()?.replace("replicas: 1", "replicas: 3");
    let (start, writes_before) = (Instant::now(), bed.writes().await?);
    let build = async |number: usize| {
        let workload = Workload::new(&bed, &format!("fleet-{number}")).await?;
        workload.apply(&manifest).await?;
        workload.built().await?;
        if number.is_multiple_of(100) {
            eprintln!("{number} clusters after {:.0?}", start.elapsed());
        }
        anyhow::Ok(())
    };
    stream::iter(1..=CLUSTERS).map(build).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    let machines = bed.backend().footprint().await?["machines"];
    ensure!(machines == 6 * CLUSTERS, "{machines} machines are running");
    let mut figures =
        vec![Figure::new("time to build the fleet", "s", start.elapsed().as_secs_f64())];

    tokio::time::sleep(Duration::from_secs(5)).await;
    let writes = bed.writes().await?;
    figures.push(Figure::new(
        "API writes per Machine",
        "writes",
        (writes.objects - writes_before.objects) / machines as f64,
    ));
    let names = ["simulator".into()].into_iter().chain(DAEMONS.map(|daemon| format!("{daemon}-0")));
    let processes: Vec<_> = names.map(|name| bed.process(&name)).collect();
    let before =
        processes.iter().map(|process| process.usage()).collect::<anyhow::Result<Vec<_>>>()?;
    tokio::time::sleep(IDLE).await;
    for (process, before) in processes.iter().zip(before) {
        let after = process.usage()?;
        let memory = Figure::new(format!("{}: memory, idle", process.name), "MiB", after.mebibytes);
        let cpu = Figure::new(
            format!("{}: CPU, idle", process.name),
            "cores",
            (after.cpu - before.cpu).div_duration_f64(IDLE),
        );
        figures.extend(if process.name == "simulator" {
            [memory.at_most(1024.0), cpu.at_most(0.1)]
        } else {
            [memory, cpu]
        });
    }
    figures.push(Figure::new(
        "API writes while idle, but for Leases and reviews",
        "writes",
        bed.writes().await?.objects - writes.objects,
    ));
    Ok(figures)
}
