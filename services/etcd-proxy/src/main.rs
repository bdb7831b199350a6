//! etcd-proxy is the only code that talks to a workload cluster's etcd.

mod cluster;
mod connection;
mod members;
mod service;

use std::process::ExitCode;

use slipway_daemon::NoSettings;
use slipway_proto::etcd::etcd_service_server::EtcdServiceServer;

fn main() -> ExitCode {
    slipway_daemon::run(
        "etcd-proxy",
        env!("CARGO_PKG_DESCRIPTION"),
        async |daemon, NoSettings {}| {
            let service =
                service::Service { kube: daemon.kube.clone(), access: daemon.access.clone() };
            daemon.routes.add_service(EtcdServiceServer::new(service));
            Ok(())
        },
    )
}
