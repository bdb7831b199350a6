//! machine-reconciler runs the controllers that build and delete clusters. Its replicas share them.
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

use std::{process::ExitCode, sync::Arc};

use crate::{peers::Peers, settings::Settings, term::Member, world::World};

fn main() -> ExitCode {
    let about = env!("CARGO_PKG_DESCRIPTION");
    slipway_daemon::run("machine-reconciler", about, async |daemon, settings: Settings| {
        let world =
            World::open(&daemon.kube, Peers::connect(&settings.peers).await?, daemon.sync_timeout)
                .await?;
        let member = Member::new(daemon, Arc::new(world), settings.election);
        daemon.work("the controllers", |stopping| member.run(stopping));
        Ok(())
    })
}
