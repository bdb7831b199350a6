//! Benchmarks, and the figures that they report.

mod etcd;
mod isolation;
mod leader;
mod lock;
mod openstack;
mod simulator;
mod steps;
mod workers;

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    pin::pin,
    time::{Duration, Instant},
};

use e2e::example::Example;
use futures::TryStreamExt;
use kube::{
    ResourceExt,
    runtime::watcher::{Event, watcher},
};
use serde::Serialize;
use slipway_api::{Machine, conditions::AVAILABLE};
use testbed::Workload;
use tokio::time::timeout;

#[derive(clap::Args)]
pub struct Arguments {
    name: Name,
    /// Also write the figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    /// A health call beside a dial, snapshots beside etcdctl's, and an idle connection's memory
    Etcd,
    /// How long a cluster takes to build while 50 others are black-holed
    Isolation,
    /// Failover, beside kube-scheduler's; 1,000 elections; and ten minutes under load
    Leader,
    /// An acquire beside a bare write, and a waiter's delay, without and with 10,000 locks
    Lock,
    /// A machine on OpenStack beside the bare API calls, and the calls that it costs
    Openstack,
    /// What 1,000 idle clusters cost the simulator
    Simulator,
    /// The delay before each step of building, upgrading, repairing and shrinking a cluster
    Steps,
    /// What a MachineDeployment of 50 and of 500 costs
    Workers,
}

#[derive(Serialize)]
struct Figure {
    name: String,
    unit: &'static str,
    value: f64,
    /// What it is compared with, from the same run.
    baseline: Option<f64>,
    /// The highest value that is good enough.
    target: Option<f64>,
    met: Option<bool>,
}

impl Figure {
    fn new(name: impl Into<String>, unit: &'static str, value: f64) -> Self {
        Self { name: name.into(), unit, value, baseline: None, target: None, met: None }
    }

    fn beside(self, baseline: f64) -> Self {
        Self { baseline: Some(baseline), ..self }
    }

    fn at_most(self, target: f64) -> Self {
        Self { target: Some(target), met: Some(self.value <= target), ..self }
    }
}

/// In milliseconds, the time that this percentage of the others does not exceed.
fn percentile(mut times: Vec<Duration>, percent: usize) -> f64 {
    times.sort();
    times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
}

/// Applies the example, and times it until it has just so many Machines, all of them available
/// and the workers at their deployment's version.
async fn until_available(
    workload: &Workload,
    example: &Example,
    machines: u32,
) -> anyhow::Result<Duration> {
    let (start, mut states) = (Instant::now(), HashMap::new());
    let mut events = pin!(watcher(workload.api::<Machine>(), Default::default()));
    example.apply(workload).await?;
    let mut is_listed = false;
    let version =
        example.0.iter().find_map(|it| it["spec"]["template"]["spec"]["version"].as_str());
    while !is_listed || states.len() != machines as usize || states.values().any(|is_up| !is_up) {
        match timeout(Duration::from_secs(120), events.try_next()).await?? {
            Some(Event::Apply(it) | Event::InitApply(it)) => {
                states.insert(
                    it.name_any(),
                    it.holds(AVAILABLE)
                        && (it.is_control_plane() || it.spec.version.as_deref() == version),
                );
            }
            Some(Event::Delete(it)) => _ = states.remove(&it.name_any()),
            event => is_listed |= matches!(event, Some(Event::InitDone)),
        }
    }
    Ok(start.elapsed())
}

pub async fn run(Arguments { name, json }: Arguments) -> anyhow::Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let figures = match name {
        Name::Etcd => etcd::run().await?,
        Name::Isolation => isolation::run().await?,
        Name::Leader => leader::run().await?,
        Name::Lock => lock::run().await?,
        Name::Openstack => openstack::run().await?,
        Name::Simulator => simulator::run().await?,
        Name::Steps => steps::run().await?,
        Name::Workers => workers::run().await?,
    };
    let number = |value: Option<f64>| value.map(|value| format!("{value:.3}")).unwrap_or_default();
    println!("\n{:66} {:>10} {:8} {:>10} {:>10}", "", "value", "", "baseline", "target");
    for Figure { name, unit, value, baseline, target, met } in &figures {
        let verdict = met.map_or("", |met| if met { "met" } else { "MISSED" });
        println!(
            "{name:66} {value:10.3} {unit:8} {:>10} {:>10}  {verdict}",
            number(*baseline),
            number(*target)
        );
    }
    if let Some(file) = json {
        fs::write(file, serde_json::to_vec_pretty(&figures)?)?;
    }
    Ok(())
}
