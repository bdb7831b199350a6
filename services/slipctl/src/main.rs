//! Slipway's command line. It needs nothing but the user's kubeconfig.

mod daemons;
mod etcd;
mod leader;
mod lock;
mod table;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Parser, Subcommand, ValueEnum};

use slipway_api::names::NAMESPACE;

use crate::daemons::Daemons;

/// Inspects the clusters that Slipway manages.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The cluster's namespace [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// The management cluster's kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true)]
    context: Option<String>,
    /// How to print the answer
    #[arg(short, long, global = true, default_value = "table")]
    output: Output,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Table,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Look at, maintain and back up a cluster's etcd
    #[command(subcommand)]
    Etcd(etcd::Command),
    /// Look at elections
    #[command(subcommand)]
    Leader(Leader),
    /// Look at init locks, which decide who runs `kubeadm init`
    #[command(subcommand)]
    Lock(lock::Command),
}

#[derive(Subcommand)]
enum Leader {
    /// List who leads, and who holds how many shards [default namespace: slipway-system]
    List,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("slipctl: {}", slipway_apiserver::explain(error.as_ref()));
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let daemons = Daemons::find(arguments.kubeconfig, arguments.context).await?;
    let namespace = |default: &str| arguments.namespace.unwrap_or_else(|| default.into());
    let text = match arguments.command {
        Command::Etcd(command) => {
            let namespace = namespace(daemons.default_namespace());
            etcd::run(daemons.connect(etcd::DAEMON)?, namespace, command, arguments.output).await?
        }
        Command::Lock(command) => {
            let namespace = namespace(daemons.default_namespace());
            lock::run(daemons.connect(lock::DAEMON)?, namespace, command, arguments.output).await?
        }
        Command::Leader(Leader::List) => {
            leader::list(&daemons, namespace(NAMESPACE), arguments.output).await?
        }
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}
