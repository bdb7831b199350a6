//! How long Slipway takes over each step of a Machine's life.
//!
//! A simulated machine takes no time, and the Machines here change one after the other. So each
//! milestone is possible as soon as the one before it, or the user's change, has been stored.

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::Result;
use e2e::example::{Example, health_check, machines, set_faults, settled};
use futures::TryStreamExt;
use kube::{
    ResourceExt,
    runtime::watcher::{Event, watcher},
};
use local_provider::LocalMachine;
use serde_json::json;
use slipway_api::{Machine, names::annotation};
use testbed::{Bed, Workload};
use tokio::time::sleep;

use super::{Figure, percentile};

const CLUSTERS: usize = 20;
/// With no event for this long, and nothing left to do, a change is over.
const OVER: Duration = Duration::from_millis(1500);

pub async fn run() -> Result<Vec<Figure>> {
    let (bed, mut steps, mut deaths) = (Bed::simulated("bench").await?, Vec::new(), Vec::new());
    for number in 0..CLUSTERS {
        let workload = Workload::new(&bed, &format!("steps-{number}")).await?;
        let quick = json!({"type": "Ready", "status": "Unknown", "timeoutSeconds": 0});
        health_check(json!({"checks": {"unhealthyNodeConditions": [quick]}}))
            .apply(&workload)
            .await?;
        for (control_plane, workers, version) in
            [(3, 0, "v1.34.3"), (3, 1, "v1.34.3"), (3, 1, "v1.35.0"), (1, 1, "v1.35.0")]
        {
            let example =
                Example::sized(control_plane, workers)?.with_quick_keys().at_version(version);
            let size = (control_plane.try_into()?, workers.try_into()?);
            steps.extend(measure(&workload, example.apply(&workload), size).await?);
            if size == (3, 0) {
                let leader = machines(&workload).await?[0].name_any();
                let death = set_faults::<LocalMachine>(&workload, &leader, "dead");
                let mut repair = measure(&workload, death, size).await?;
                deaths.push(repair.remove(0).1);
                steps.extend(repair);
            }
        }
        workload.delete().await?;
    }
    let mut times = BTreeMap::<_, Vec<_>>::new();
    steps.iter().for_each(|&(name, time)| times.entry(name).or_default().push(time));
    let all: Vec<_> = steps.into_iter().map(|(_, time)| time).collect();
    let mut figures = vec![
        Figure::new(format!("all {} steps, median", all.len()), "ms", percentile(all.clone(), 50)),
        Figure::new("all steps, p99", "ms", percentile(all.clone(), 99)).at_most(200.0),
        Figure::new("all steps, longest", "ms", percentile(all, 100)),
        // This one includes waiting for the member's answer.
        Figure::new(
            "from a member's death until its Machine is deleted, longest",
            "ms",
            percentile(deaths, 100),
        )
        .at_most(200.0),
    ];
    for (name, times) in times {
        let median = percentile(times.clone(), 50);
        let name = format!("until a Machine {name}: p99 beside the median");
        figures.push(Figure::new(name, "ms", percentile(times, 99)).beside(median));
    }
    Ok(figures)
}

/// Each milestone that the change leads to, with the time since the one before.
async fn measure(
    workload: &Workload,
    change: impl Future<Output = Result<()>>,
    (control_plane, workers): (usize, usize),
) -> Result<Vec<(&'static str, Duration)>> {
    let mut events = pin!(watcher(workload.api::<Machine>(), Default::default()));
    let mut seen = HashSet::new();
    while let Some(event @ (Event::Init | Event::InitApply(_))) = events.try_next().await? {
        seen.extend(milestones(event));
    }
    change.await?;
    let (mut latest, mut steps) = (Instant::now(), Vec::new());
    loop {
        let is_over = async {
            sleep(OVER).await;
            settled(workload, control_plane, workers).await
        };
        let event = tokio::select! {
            event = events.try_next() => event,
            settled = is_over, if !steps.is_empty() => return settled.map(|_| steps),
        };
        let reached = event?.into_iter().flat_map(milestones);
        if let Some((_, name)) = reached.filter(|it| seen.insert(it.clone())).last() {
            steps.push((name, latest.elapsed()));
            latest = Instant::now();
        }
    }
}

fn milestones(event: Event<Machine>) -> Vec<(String, &'static str)> {
    let machine = match event {
        Event::Apply(machine) | Event::InitApply(machine) => machine,
        Event::Delete(machine) => return vec![(machine.name_any(), "is gone")],
        Event::Init | Event::InitDone => return Vec::new(),
    };
    let has = |key| machine.annotations().contains_key(key);
    let is_deleting = machine.metadata.deletion_timestamp.is_some();
    let all = [
        ("is created", true),
        ("has bootstrap data", machine.spec.bootstrap.data_secret_name.is_some()),
        ("has a host", machine.spec.provider_id.is_some()),
        ("has a Node", machine.node_name().is_some()),
        ("is deleted", is_deleting),
        ("is drained", has(annotation::DRAINED)),
        ("has left etcd", machine.is_control_plane() && !has(annotation::ETCD_CLEANUP_HOOK)),
    ];
    all.into_iter()
        .filter(|&(_, is_so)| is_so)
        .map(|(name, _)| (machine.name_any(), name))
        .collect()
}
