//! lock-service alone decides which Machine of a cluster runs `kubeadm init`.

mod changes;
mod format;
mod lock;
mod messages;
mod service;

use std::process::ExitCode;

use slipway_daemon::{NoSettings, REQUEST_BYTES};
use slipway_proto::lock::lock_service_server::LockServiceServer;

fn main() -> ExitCode {
    slipway_daemon::run(
        "lock-service",
        env!("CARGO_PKG_DESCRIPTION"),
        async |daemon, NoSettings {}| {
            let cache = lock::watch_bootstrapped(&daemon.kube).synced(daemon.sync_timeout).await?;
            let service = service::Service::new(daemon, cache.clone());
            daemon.routes.add_service(
                LockServiceServer::new(service).max_decoding_message_size(REQUEST_BYTES),
            );
            daemon.serve_until(async move { cache.broken().await });
            Ok(())
        },
    )
}
