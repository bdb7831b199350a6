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
mod factory;
#[cfg(test)]
mod fixtures;
mod founding;
mod group;
mod health_check;
mod inheritance;
mod machine;
mod naming;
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

use slipway_openstack::Provider;

use crate::{peers::Peers, settings::Settings, term::Member, world::World};

fn main() -> ExitCode {
    let about = env!("CARGO_PKG_DESCRIPTION");
    slipway_daemon::run("machine-reconciler", about, async |daemon, settings: Settings| {
        let world =
            World::open(&daemon.kube, Peers::connect(&settings.peers).await?, daemon.sync_timeout)
                .await?;
        let shared = (world.clusters.clone(), world.machines.clone());
        let openstack =
            Provider::open(&daemon.kube, shared, settings.openstack, daemon.sync_timeout).await?;
        let member = Member::new(daemon, Arc::new(world), openstack, settings);
        daemon.work("the controllers", |stopping| member.run(stopping));
        Ok(())
    })
}
