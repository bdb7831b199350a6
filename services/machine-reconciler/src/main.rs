//! machine-reconciler runs the controllers that build and delete clusters, while it leads.
//!
//! Each controller is a folder: `mod.rs` observes, `plan.rs` decides, `act.rs` takes the steps and
//! `status.rs` reports.

mod bootstrap;
mod cluster;
mod control_plane;
mod deployment;
mod factory;
#[cfg(test)]
mod fixtures;
mod machine;
mod peers;
mod providers;
mod reason;
mod reservation;
mod set;
mod settings;
mod stages;
mod term;
mod workloads;
mod world;

use std::process::ExitCode;

use slipway_controller::Metrics;

use crate::{peers::Peers, settings::Settings, term::Candidate};

fn main() -> ExitCode {
    let about = env!("CARGO_PKG_DESCRIPTION");
    slipway_daemon::run("machine-reconciler", about, |daemon, settings: Settings| {
        daemon.readiness.not_ready("has not reached leader-coordinator yet");
        let candidate = Candidate {
            kube: daemon.kube.clone(),
            peers: Peers::connect(&settings.peers)?,
            election: settings.election,
            metrics: Metrics::register(&mut daemon.metrics),
            readiness: daemon.readiness.clone(),
            stopping: daemon.stopping.clone(),
        };
        daemon.add("the controllers", candidate.run());
        Ok(())
    })
}
