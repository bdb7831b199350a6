//! etcd-proxy is the only code that talks to a workload cluster's etcd.

mod cluster;
mod connection;
mod data;
mod ending;
mod fleet;
mod limits;
mod maintenance;
mod members;
mod membership;
mod note;
mod quorum;
mod route;
mod service;
mod settings;
mod survey;

use std::process::ExitCode;

use slipway_daemon::REQUEST_BYTES;
use slipway_proto::etcd::etcd_service_server::EtcdServiceServer;

use crate::{fleet::Fleet, service::Service, settings::Settings};

fn main() -> ExitCode {
    let about = env!("CARGO_PKG_DESCRIPTION");
    slipway_daemon::run("etcd-proxy", about, async |daemon, settings: Settings| {
        let fleet = Fleet::open(daemon, settings).await?;
        let (access, streams) = (daemon.access.clone(), daemon.streams());
        let service = EtcdServiceServer::new(Service { fleet: fleet.clone(), access, streams });
        daemon.routes.add_service(service.max_decoding_message_size(REQUEST_BYTES));
        daemon.serve_until(async move { fleet.broken().await });
        Ok(())
    })
}
