//! Benchmarks, and the figures that they report.

mod leader;
mod simulator;

use std::{fs, path::PathBuf};

use serde::Serialize;

#[derive(clap::Args)]
pub struct Arguments {
    name: Name,
    /// Also write the figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    /// Failover, beside kube-scheduler's; 1,000 elections; and ten minutes under load
    Leader,
    /// What 1,000 idle clusters cost the simulator
    Simulator,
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

pub async fn run(Arguments { name, json }: Arguments) -> anyhow::Result<()> {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let figures = match name {
        Name::Leader => leader::run().await?,
        Name::Simulator => simulator::run().await?,
    };
    let number = |value: Option<f64>| value.map(|value| format!("{value:.3}")).unwrap_or_default();
    println!("\n{:58} {:>10} {:8} {:>10} {:>10}", "", "value", "", "baseline", "target");
    for Figure { name, unit, value, baseline, target, met } in &figures {
        let verdict = met.map_or("", |met| if met { "met" } else { "MISSED" });
        println!(
            "{name:58} {value:10.3} {unit:8} {:>10} {:>10}  {verdict}",
            number(*baseline),
            number(*target)
        );
    }
    if let Some(file) = json {
        fs::write(file, serde_json::to_vec_pretty(&figures)?)?;
    }
    Ok(())
}
