//! machine-reconciler runs the controllers that build and delete clusters. Its replicas share them.
//!
//! Each controller is a folder: `mod.rs` observes, `plan.rs` decides, `act.rs` takes the steps and
//! `status.rs` reports.

mod adoption;
mod autoscaler;
mod binding;
mod bootstrap;
mod census;
mod cluster;
mod control_plane;
mod credentials;
mod deadline;
mod deployment;
mod events;
mod factory;
#[cfg(test)]
mod fixtures;
mod founding;
mod group;
mod health_check;
mod inheritance;
mod machine;
mod naming;
mod operation;
mod peers;
mod providers;
mod reason;
mod reservation;
mod resource_set;
mod set;
mod settings;
mod sources;
mod stages;
mod term;
mod workloads;
mod world;

use std::{process::ExitCode, sync::Arc};

use slipway_controller::Journal;
use slipway_openstack::Provider;

use crate::{peers::Peers, settings::Settings, term::Member, world::World};

fn main() -> ExitCode {
    let about = env!("CARGO_PKG_DESCRIPTION");
    slipway_daemon::run("machine-reconciler", about, async |daemon, settings: Settings| {
        let (peers, peers_lost) = Peers::connect(daemon, &settings.peers).await?;
        let world = World::open(&daemon.kube, peers, daemon.sync_timeout).await?;
        let shared = (world.clusters.clone(), world.machines.clone());
        let openstack =
            Provider::open(&daemon.kube, shared, settings.openstack, daemon.sync_timeout).await?;
        let ((journal, events), kube) =
            (Journal::open(&mut daemon.metrics.lock()), daemon.kube.clone());
        let member = Member::new(daemon, Arc::new(world), openstack, settings, journal);
        daemon.work("the controllers", async |stopping| {
            let host = term::host();
            tokio::select! {
                biased;
                error = peers_lost => Err(error),
                outcome = member.run(stopping) => outcome,
                never = events.run(kube, "slipway.dev/machine-reconciler", &host) => match never {},
            }
        });
        Ok(())
    })
}
