//! Slipway's command line. It needs nothing but the user's kubeconfig.

mod convert;
mod daemons;
mod etcd;
mod exit;
mod leader;
mod lock;
mod management;
mod status;
mod table;
mod tree;
mod wait;
mod why;

use std::{
    io::{self, ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;

use crate::{daemons::Daemons, management::Management};

/// Inspects the clusters that Slipway manages.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Arguments {
    /// The cluster's namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = management::name)]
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
    /// Show the clusters as a table, or one of them as a tree
    Status {
        #[arg(value_parser = management::name)]
        cluster: Option<String>,
        /// List the clusters of all namespaces
        #[arg(short = 'A', long, conflicts_with = "cluster")]
        all_namespaces: bool,
    },
    /// Show a cluster's progress until it is available
    Wait(wait::Arguments),
    /// Say what a cluster is waiting for, and what to do about it
    Why {
        #[arg(value_parser = management::name)]
        cluster: String,
    },
    /// Look at, maintain and back up a cluster's etcd
    #[command(subcommand)]
    Etcd(etcd::Command),
    /// Look at elections
    #[command(subcommand)]
    Leader(Leader),
    /// Look at init locks, which decide who runs `kubeadm init`
    #[command(subcommand)]
    Lock(lock::Command),
    /// Print a manifest with its v1beta1 objects rewritten to v1beta2
    Convert {
        /// `-` is the standard input
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Print a script that completes slipctl's arguments in a shell
    Completion { shell: Shell },
}

#[derive(Subcommand)]
enum Leader {
    /// List who leads, and who holds how many shards [default namespace: Slipway's own]
    List,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let print = |text| match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    };
    let Err(error) = run(Arguments::parse()).await.and_then(print) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("slipctl: {}", slipway_apiserver::explain(error.as_ref()));
    exit::code(&error)
}

async fn run(arguments: Arguments) -> anyhow::Result<String> {
    let Arguments { namespace, kubeconfig, context, output, command } = arguments;
    let open = async || Management::open(kubeconfig, context, namespace.clone()).await;
    match command {
        Command::Status { cluster: Some(cluster), .. } => {
            status::cluster(&open().await?, &cluster, output).await
        }
        Command::Status { all_namespaces, .. } => {
            status::fleet(&open().await?, all_namespaces, output).await
        }
        Command::Wait(arguments) => wait::run(&open().await?, arguments, output).await,
        Command::Why { cluster } => why::run(&open().await?, &cluster, output).await,
        Command::Etcd(command) => {
            let management = open().await?;
            let proxy = Daemons::find(&management).await?.connect(etcd::DAEMON).await?;
            etcd::run(proxy, management.namespace, command, output).await
        }
        Command::Lock(command) => {
            let management = open().await?;
            let service = Daemons::find(&management).await?.connect(lock::DAEMON).await?;
            lock::run(service, management.namespace, command, output).await
        }
        Command::Leader(Leader::List) => {
            let daemons = Daemons::find(&open().await?).await?;
            let namespace = namespace.as_deref().map_or(daemons.home(), Ok)?;
            leader::list(&daemons, namespace.into(), output).await
        }
        Command::Convert { file } => convert::run(&file, output),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "slipctl", &mut script);
            Ok(String::from_utf8(script)?)
        }
    }
}
