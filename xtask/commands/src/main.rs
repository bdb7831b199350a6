//! The commands behind `cargo xtask`.

mod bench;
mod demo;
mod interrupt;
mod progress;
mod relay;
mod test;

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
};

use clap::Parser;
use serde_json::json;
use testbed::{Guard, Options, Plane};

use crate::interrupt::{Interrupted, interruptible};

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
    /// Create and delete a simulated cluster with each fault at each write
    Sweep(faults::Selection),
    /// Check that no two terms overlap while leaders, connections and servers fail
    Soak {
        #[arg(long, default_value_t = 500)]
        handovers: usize,
        /// Settles the order of the faults
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Measure, with optimised builds
    Bench(bench::Arguments),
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
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

impl State {
    fn folder(self) -> PathBuf {
        self.state.unwrap_or_else(|| testbed::workspace().join(".testbed/default"))
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run(Command::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {}", slipway_apiserver::explain(error.as_ref()));
    if error.is::<Interrupted>() { ExitCode::from(130) } else { ExitCode::FAILURE }
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo { keep: false, options, state: State { state: None } } => {
            demo::demo(&testbed::scratch_state("demo"), options, false).await
        }
        Command::Demo { keep, options, state } => demo::demo(&state.folder(), options, keep).await,
        Command::Test => interruptible(test::test()).await,
        Command::Up { options, state } => {
            // A first start that fails leaves nothing behind. A later one leaves the plane as it
            // is.
            let state = state.folder();
            let guard = (!Plane::exists(&state)).then(|| Guard::post(&state)).transpose()?;
            let plane = interruptible(Plane::up(&state, options)).await?;
            guard.map(Guard::dismiss).transpose()?;
            println!(
                "The management plane is up. To use it:\n\n    source {}/env",
                plane.state.display()
            );
            Ok(())
        }
        Command::Down { state } => testbed::down(&state.folder()).await,
        Command::Sweep(selection) => interruptible(e2e::sweep_create_and_delete(selection)).await,
        Command::Soak { handovers, seed } => {
            interruptible(e2e::handovers::soak(handovers, seed)).await
        }
        Command::Bench(arguments) => interruptible(bench::run(arguments)).await,
        Command::Crds => {
            let list =
                json!({"apiVersion": "v1", "kind": "List", "items": slipway_api::crds::all()});
            Ok(writeln!(io::stdout(), "{list:#}")?)
        }
        Command::Guard { state } => testbed::stand_guard(&state).await,
        Command::Relay { listen, jaeger } => relay::serve(listen, jaeger).await,
    }
}
