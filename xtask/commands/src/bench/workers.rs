//! Whether the cost of a MachineDeployment grows with its size, and no faster.

use std::time::Instant;

use anyhow::Result;
use e2e::example::Example;
use serde_json::json;
use testbed::{Bed, Workload};

use super::{Figure, until_available};

const SIZES: [u32; 2] = [50, 500];
/// How much more a Machine may cost in the larger one.
const LEEWAY: f64 = 1.25;

pub async fn run() -> Result<Vec<Figure>> {
    let bed = Bed::simulated("bench").await?;
    let cpu = || anyhow::Ok(bed.process("machine-reconciler-0").usage()?.cpu);
    let mut costs = Vec::new();
    for size in SIZES {
        let workload = Workload::new(&bed, &format!("workers-{size}")).await?;
        until_available(&workload, &Example::sized(1, 0)?, 1).await?;
        let mut cost = Vec::new();
        for (work, wanted, version) in
            [("create", size, "v1.34.3"), ("replace", size, "v1.34.2"), ("delete", 0, "v1.34.2")]
        {
            let (start, cpu_before, writes) = (Instant::now(), cpu()?, bed.writes().await?.objects);
            let spec = json!({"spec": {"template": {"spec": {"version": version}}}});
            let example = Example::sized(1, wanted)?.with("MachineDeployment", &spec);
            until_available(&workload, &example, 1 + wanted).await?;
            let totals = [
                ("time", "ms", start.elapsed().as_secs_f64() * 1000.0),
                ("CPU", "ms", (cpu()? - cpu_before).as_secs_f64() * 1000.0),
                ("API writes", "writes", bed.writes().await?.objects - writes),
            ];
            cost.extend(totals.map(|(what, unit, total)| {
                let name =
                    format!("{what} to {work} one of {}, beside one of {}", SIZES[1], SIZES[0]);
                Figure::new(name, unit, total / f64::from(size))
            }));
        }
        workload.delete().await?;
        costs.push(cost);
    }
    let pairs = costs.remove(1).into_iter().zip(costs.remove(0));
    Ok(pairs
        .map(|(large, small)| large.beside(small.value).at_most(LEEWAY * small.value))
        .collect())
}
