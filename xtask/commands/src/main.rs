//! The commands behind `cargo xtask`.

mod bench;
mod demo;
mod dist;
mod hypervisor;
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
use testbed::{Bed, Guard, Options, Plane};

use crate::interrupt::{Interrupted, interruptible};

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask", about = "Runs Slipway on this host")]
enum Command {
    /// Build a cluster from a manifest in deploy/examples, show it, and delete it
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
    /// Work on a simulated cluster with each fault at each write
    Sweep {
        #[arg(default_values = ["create-and-delete", "upgrade", "remediate"])]
        work: Vec<e2e::sweeps::Work>,
        #[command(flatten)]
        selection: faults::Selection,
    },
    /// Build and delete a cluster on OpenStack with each fault at each call to the cloud
    SweepCloud {
        #[arg(default_values = ["balanced", "direct"])]
        layout: Vec<e2e::cloud_sweeps::Layout>,
        /// Leave out the calls that change nothing
        #[arg(long)]
        skip_reads: bool,
        #[command(flatten)]
        selection: faults::Selection,
    },
    /// Check that the daemons keep nothing of the simulated clusters that have come and gone
    Turnover {
        #[arg(long, default_value_t = 1000)]
        clusters: usize,
    },
    /// Check that no two terms overlap while leaders, connections and servers fail
    Soak {
        #[arg(long, default_value_t = 500)]
        handovers: usize,
        /// Settles the order of the faults
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Check that five Machines never init twice while lock-service's replicas fail
    Race {
        #[arg(long, default_value_t = 1000)]
        races: u64,
        /// Settles the faults and what each Machine does
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Check that etcd-proxy leaks nothing, however its uses end. Needs real machines
    Churn {
        #[arg(long, default_value_t = 10_000)]
        uses: usize,
        /// Settles the uses, and when they are cancelled
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Measure, with optimised builds
    Bench(bench::Arguments),
    /// Build the container image, as an OCI archive in target/dist
    Image {
        /// Put its files into this folder instead
        #[arg(long, value_name = "DIR")]
        unpack: Option<PathBuf>,
    },
    /// Make the chart's package and an archive of the binaries, in target/dist
    Dist,
    /// Print Slipway's CustomResourceDefinitions
    Crds {
        /// Write them into the chart instead
        #[arg(long)]
        write: bool,
    },
    #[command(hide = true)]
    Guard { state: PathBuf },
    #[command(hide = true)]
    Hypervisor { state: PathBuf },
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
        Command::Sweep { work, selection } => {
            interruptible(e2e::sweeps::sweep(&work, selection)).await
        }
        Command::SweepCloud { layout, skip_reads, selection } => {
            let sweep = async {
                let bed = Bed::with_cloud("sweep-cloud").await?;
                e2e::cloud_sweeps::sweep(&bed, &layout, skip_reads, selection).await
            };
            interruptible(sweep).await
        }
        Command::Turnover { clusters } => interruptible(e2e::turnover::turnover(clusters)).await,
        Command::Soak { handovers, seed } => {
            interruptible(e2e::handovers::soak(handovers, seed)).await
        }
        Command::Race { races, seed } => interruptible(e2e::races::race(races, seed)).await,
        Command::Churn { uses, seed } => interruptible(e2e::churn::churn(uses, seed)).await,
        Command::Bench(arguments) => interruptible(bench::run(arguments)).await,
        Command::Image { unpack } => dist::image(unpack.as_deref()).await,
        Command::Dist => dist::dist().await,
        Command::Crds { write: true } => release::write_crds(&testbed::chart()),
        Command::Crds { write: false } => {
            let list =
                json!({"apiVersion": "v1", "kind": "List", "items": slipway_api::crds::all()});
            Ok(writeln!(io::stdout(), "{list:#}")?)
        }
        Command::Guard { state } => testbed::stand_guard(&state).await,
        Command::Hypervisor { state } => hypervisor::run(&state).await,
        Command::Relay { listen, jaeger } => relay::serve(listen, jaeger).await,
    }
}
