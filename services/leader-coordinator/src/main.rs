//! leader-coordinator runs elections over ordinary Leases on behalf of its clients.
//!
//! A client keeps a short session alive with cheap heartbeats, while the coordinator renews the
//! Lease slowly. So a dead leader is replaced quickly, at no more cost to the API server.

mod candidacy;
mod lease;
mod service;
mod session;
mod settings;

use std::process::ExitCode;

use slipway_proto::leader::leader_service_server::LeaderServiceServer;

use crate::{service::Service, settings::Settings};

fn main() -> ExitCode {
    let about = env!("CARGO_PKG_DESCRIPTION");
    slipway_daemon::run("leader-coordinator", about, |daemon, settings: Settings| {
        daemon.routes.add_service(LeaderServiceServer::new(Service {
            kube: daemon.kube.clone(),
            access: daemon.access.clone(),
            stopping: daemon.stopping.clone(),
            timings: settings.election,
            replica: format!("{:016x}", rand::random::<u64>()),
        }));
        Ok(())
    })
}
