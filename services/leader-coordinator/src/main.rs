//! leader-coordinator runs elections over ordinary Leases on behalf of its clients.
//!
//! A client keeps a short session alive with cheap heartbeats, while the coordinator renews the
//! Lease slowly. So a dead leader is replaced quickly, at no more cost to the API server.

mod election;
mod group;
mod lease;
mod service;
mod session;
mod settings;

use std::process::ExitCode;

use slipway_controller::{Options, Watch};
use slipway_daemon::REQUEST_BYTES;
use slipway_proto::leader::leader_service_server::LeaderServiceServer;

use crate::{service::Service, settings::Settings};

fn main() -> ExitCode {
    let about = env!("CARGO_PKG_DESCRIPTION");
    slipway_daemon::run("leader-coordinator", about, async |daemon, settings: Settings| {
        let leases =
            Watch::start(&daemon.kube, (), Options::grouped_by(|lease| Some(lease::group(lease))));
        let leases = leases.synced(daemon.sync_timeout).await?;
        let watched = leases.clone();
        daemon.serve_until(async move { watched.broken().await });
        let service = LeaderServiceServer::new(Service {
            leases,
            sightings: Default::default(),
            access: daemon.access.clone(),
            streams: daemon.streams(),
            stopping: daemon.stopping.clone(),
            timings: settings.election.timings(),
            replica: format!("{:016x}", rand::random::<u64>()),
        });
        daemon.routes.add_service(service.max_decoding_message_size(REQUEST_BYTES));
        Ok(())
    })
}
