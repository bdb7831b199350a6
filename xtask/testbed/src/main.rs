//! The commands behind `cargo xtask`.

mod commands;

use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use clap::Parser;
use testbed::Options;

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask", about = "Runs Slipway on this host")]
enum Command {
    /// Build a cluster from deploy/examples/local.yaml, show it, and delete it
    Demo {
        /// Leave the cluster and the management plane running
        #[arg(long)]
        keep: bool,
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        state: State,
    },
    /// Check the format, lint, and run all tests
    Test,
    /// Start a management plane in the background, or restart what has died of it
    Up {
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        state: State,
    },
    /// End a management plane and its machines, and remove its files
    Down {
        #[command(flatten)]
        state: State,
    },
    /// Print Slipway's CustomResourceDefinitions
    Crds,
    #[command(hide = true)]
    Guard { state: PathBuf },
    #[command(hide = true)]
    Relay { listen: SocketAddr, jaeger: SocketAddr },
}

#[derive(clap::Args)]
struct State {
    /// The plane's folder [default: .testbed/default]
    #[arg(long = "state", value_name = "DIR")]
    folder: Option<PathBuf>,
}

impl State {
    fn or(self, name: &str) -> PathBuf {
        self.folder.unwrap_or_else(|| testbed::workspace().join(".testbed").join(name))
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo { keep, options, state } => {
            let name = if keep { "default".into() } else { format!("demo-{}", std::process::id()) };
            commands::demo(&state.or(&name), options, keep).await
        }
        Command::Test => commands::test().await,
        Command::Up { options, state } => commands::up(&state.or("default"), options).await,
        Command::Down { state } => testbed::down(&state.or("default")).await,
        Command::Crds => commands::crds(),
        Command::Guard { state } => testbed::stand_guard(&state).await,
        Command::Relay { listen, jaeger } => testbed::relay::serve(listen, jaeger).await,
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {}", slipway_apiserver::explain(error.as_ref()));
    if error.is::<commands::Interrupted>() { ExitCode::from(130) } else { ExitCode::FAILURE }
}
