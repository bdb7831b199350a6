//! lock-service alone decides which Machine of a cluster runs `kubeadm init`.

mod lock;
mod records;
mod service;

use std::process::ExitCode;

use slipway_daemon::NoSettings;
use slipway_proto::lock::lock_service_server::LockServiceServer;

fn main() -> ExitCode {
    slipway_daemon::run(
        "lock-service",
        env!("CARGO_PKG_DESCRIPTION"),
        async |daemon, NoSettings {}| {
            let service =
                service::Service { kube: daemon.kube.clone(), access: daemon.access.clone() };
            daemon.routes.add_service(LockServiceServer::new(service));
            Ok(())
        },
    )
}
