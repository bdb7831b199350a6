//! What all four daemons share: configuration, telemetry, TLS, authorization, health, start and
//! stop. A daemon's `main` is one call to [`run`].

mod access;
mod admin;
mod calls;
mod certificates;
mod grpc;
mod identity;
mod lifecycle;
mod management;
mod parts;
mod quotas;
mod recent;
mod settings;
mod streams;
mod telemetry;
mod tls;

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use clap::{Command, arg, value_parser};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::service::RoutesBuilder;

pub use access::{Access, Permission, Permit};
pub use admin::Readiness;
pub use settings::{NoSettings, Settings};
pub use streams::{Outlet, Stream, Streams};
pub use telemetry::AUDIT;

/// For `max_decoding_message_size`. A request is decoded before RBAC can be asked about it.
pub const REQUEST_BYTES: usize = 256 * 1024;
/// The exit code for a wrong command line or configuration.
const USAGE: u8 = 2;

type Start = Box<dyn FnOnce(&mut parts::Parts)>;

/// What a daemon is assembled from.
pub struct Daemon {
    /// The management cluster.
    pub kube: kube::Client,
    pub access: Access,
    pub metrics: Arc<Mutex<Registry>>,
    pub readiness: Readiness,
    /// The gRPC services. Callers are authenticated before they reach one.
    pub routes: RoutesBuilder,
    /// Cancelled when the gRPC server stops. Streams end with it.
    pub stopping: CancellationToken,
    /// The authority of its own certificate in PEM, if that comes from `tls.secret`.
    pub authority: watch::Receiver<Option<String>>,
    /// How long a cache may take to fill.
    pub sync_timeout: Duration,
    work: Option<Start>,
}

impl Daemon {
    pub fn streams(&self) -> Streams {
        Streams(self.stopping.clone())
    }

    /// For a daemon that only answers calls: it is ready, and ends if its caches break.
    pub fn serve_until(&mut self, broken: impl Future<Output = anyhow::Error> + Send + 'static) {
        let readiness = self.readiness.clone();
        self.work("the caches", async move |stopping| {
            readiness.ready();
            stopping.run_until_cancelled(broken).await.map_or(Ok(()), Err)
        });
    }

    /// Sets the work that starts last and stops first, when the token that it is given is
    /// cancelled. If it ends sooner, so does the daemon. It is up to the work to declare the daemon
    /// ready.
    pub fn work<F>(
        &mut self,
        name: &'static str,
        work: impl FnOnce(CancellationToken) -> F + 'static,
    ) where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        self.work = Some(Box::new(move |parts| parts.start(name, work)));
    }
}

/// Reads the configuration, lets `assemble` add the daemon's own parts, and runs them until
/// SIGTERM or SIGINT. Any failure ends the process, with its cause on standard error.
pub fn run<S: Settings>(
    name: &'static str,
    about: &'static str,
    assemble: impl AsyncFnOnce(&mut Daemon, S) -> anyhow::Result<()>,
) -> ExitCode {
    let help = "A TOML file. SLIPWAY_<SECTION>__<KEY> overrides its keys";
    let arguments = Command::new(name)
        .about(about)
        .version(env!("CARGO_PKG_VERSION"))
        .arg(arg!(--config <FILE>).help(help).value_parser(value_parser!(PathBuf)))
        .get_matches();
    let file = arguments.get_one::<PathBuf>("config");
    let (shared, own) = match settings::load(file.map(AsRef::as_ref), std::env::vars_os()) {
        Ok(settings) => settings,
        Err(error) => {
            eprintln!("{name}: bad configuration: {error:#}");
            return USAGE.into();
        }
    };
    match lifecycle::run(name, &shared, async |daemon| assemble(daemon, own).await) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{name}: {}", slipway_apiserver::explain(error.as_ref()));
            ExitCode::FAILURE
        }
    }
}
