//! Creates and deletes clusters, and checks that the daemons keep nothing of them (P3).

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use testbed::{Bed, DAEMONS, Plane, Workload, eventually};
use tokio::time::sleep;

use crate::{
    example::{Example, health_check, record, resource_set},
    inside::own_share,
};

const AT_ONCE: usize = 4;
const LEAST_WARM_UP: usize = 30;
/// Their values come from fixed lists, and a rare one may first be seen late.
const BOUNDED_LABELS: [&str; 4] = ["step=", "outcome=", "method=", "code="];

#[derive(Debug)]
struct Holdings {
    tasks: f64,
    descriptors: f64,
    series: usize,
}

/// The first tenth of the clusters warms the daemons up.
pub async fn turnover(clusters: usize) -> Result<()> {
    let bed = Bed::simulated("turnover").await?;
    let warm_up = (clusters / 10).max(LEAST_WARM_UP);
    ensure!(clusters > warm_up, "it takes more than {warm_up} clusters");
    turn_over(&bed, 0..warm_up).await?;
    sleep(Duration::from_secs(5)).await;
    let mut baselines = BTreeMap::new();
    for daemon in DAEMONS {
        baselines.insert(daemon, (holdings(&bed, daemon).await?, memory(&bed, daemon)?));
    }

    turn_over(&bed, warm_up..clusters).await?;
    let mut grown = Vec::new();
    for (daemon, (before, warm)) in baselines {
        let is_back = async || {
            let now = holdings(&bed, daemon).await?;
            ensure!(
                now.tasks <= before.tasks
                    && now.descriptors <= before.descriptors
                    && now.series <= before.series,
                "{daemon} went from {before:?} to {now:?}"
            );
            Ok(now)
        };
        let (after, last) = (eventually(120, is_back).await?, memory(&bed, daemon)?);
        println!("{daemon}: from {before:?} and {warm:.1} MiB to {after:?} and {last:.1} MiB");
        grown.extend((last > warm * 1.1).then_some(daemon));
    }
    ensure!(grown.is_empty(), "{grown:?} grew by more than 10%");
    Ok(())
}

async fn turn_over(plane: &Plane, numbers: Range<usize>) -> Result<()> {
    let mut example = Example::sized(1, 1)?.with_quick_keys();
    example.0.extend(health_check(json!({})).0);
    let add_on = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "add-on"}});
    example.0.extend(resource_set("ApplyOnce", &add_on.to_string()).0);
    let one = async |number: usize| {
        let workload = Workload::new(plane, &format!("turnover-{number}")).await?;
        example.apply(&workload).await?;
        workload.built().await?;
        workload.delete().await?;
        let sets = workload.api::<slipway_api::ClusterResourceSet>();
        sets.delete("add-ons", &Default::default()).await?;
        let abandoned = record(&workload).await?.abandoned_connections;
        ensure!(abandoned == 0, "{abandoned} connections outlived {}", workload.id());
        if (number + 1).is_multiple_of(100) {
            println!("{} clusters: {:.1} MiB", number + 1, memory(plane, "machine-reconciler")?);
        }
        Ok(())
    };
    stream::iter(numbers).map(one).buffer_unordered(AT_ONCE).try_collect().await
}

async fn holdings(plane: &Plane, daemon: &str) -> Result<Holdings> {
    let metrics = plane.admin(daemon, 0, "/metrics").await?;
    let name = |line: &str| {
        let parts = line.rsplit_once(' ')?.0.split(['{', ',', '}']);
        let is_bounded = |part: &&str| BOUNDED_LABELS.iter().any(|label| part.starts_with(label));
        Some(parts.filter(|part| !is_bounded(part)).collect::<String>())
    };
    let series: BTreeSet<_> =
        metrics.lines().filter(|line| !line.starts_with('#')).filter_map(name).collect();
    let (tasks, descriptors) = own_share(plane, daemon).await.context(daemon.to_owned())?;
    Ok(Holdings { tasks, descriptors, series: series.len() })
}

fn memory(plane: &Plane, daemon: &str) -> Result<f64> {
    Ok(plane.process(&format!("{daemon}-0")).usage()?.mebibytes)
}
