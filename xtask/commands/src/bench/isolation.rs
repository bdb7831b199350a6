//! What clusters that have gone silent cost a healthy one.

use std::time::{Duration, Instant};

use anyhow::Result;
use e2e::example::{Example, reports, set_faults};
use futures::future::try_join_all;
use local_provider::LocalCluster;
use testbed::{Bed, Workload};
use tokio::time::sleep;

use super::{Figure, percentile, until_available};

const OTHERS: usize = 50;
/// Long enough for the silence to be noticed, and for a round of questions to etcd.
const PHASE: Duration = Duration::from_secs(75);

pub async fn run() -> Result<Vec<Figure>> {
    let (bed, example) = (Bed::simulated("bench").await?, Example::sized(3, 1)?.with_quick_keys());
    let mut others = Vec::new();
    for number in 0..OTHERS {
        let workload = Workload::new(&bed, &format!("other-{number}")).await?;
        example.apply(&workload).await?;
        workload.built().await?;
        others.push(workload);
    }
    let builds = async |phase: &str| {
        let (start, mut times) = (Instant::now(), Vec::new());
        while start.elapsed() < PHASE {
            sleep(Duration::from_secs(1)).await;
            let workload = Workload::new(&bed, &format!("{phase}-{}", times.len())).await?;
            times.push(until_available(&workload, &example, 4).await?);
            workload.delete().await?;
        }
        anyhow::Ok(times)
    };
    let fault = async |faults| {
        try_join_all(others.iter().map(|it| set_faults::<LocalCluster>(it, "demo", faults))).await
    };

    let before = percentile(builds("before").await?, 50);
    fault("black-hole").await?;
    let silent = builds("silent").await?;
    let (count, longest) = (silent.len(), percentile(silent.clone(), 100));

    let witness = Workload::new(&bed, "witness").await?;
    until_available(&witness, &example, 4).await?;
    let start = Instant::now();
    set_faults::<LocalCluster>(&witness, "demo", "black-hole").await?;
    reports(&witness, "cluster/demo", "RemoteConnectionProbe", "cannot reach").await?;
    Ok(vec![
        Figure::new(
            format!("a build beside {OTHERS} black holes, median of {count}"),
            "ms",
            percentile(silent, 50),
        )
        .beside(before)
        .at_most(1.1 * before),
        Figure::new("the longest of them", "ms", longest),
        Figure::new("until a black hole is reported", "s", start.elapsed().as_secs_f64())
            .at_most(30.0),
    ])
}
