//! The local provider's real back end: a machine is a set of Linux namespaces that runs its
//! bootstrap data with the real kubeadm. This is the only part of the test bed that runs as root.
//!
//! No namespace has a name and no mount is visible on the host, so they all end with their
//! processes. Only cgroups and files have to be removed.

mod backend;
mod balancer;
mod cgroups;
mod footprint;
mod guest;
mod machine;
mod namespace;
mod network;

use std::{path::PathBuf, sync::Arc};

use clap::Parser;
use nix::sys::stat::{Mode, umask};

use crate::backend::Host;

#[derive(Parser)]
enum Command {
    /// Say why machines cannot run in this state folder, if they cannot
    Check { state: PathBuf },
    /// Run machines for the local provider
    Serve { state: PathBuf, image: PathBuf },
    /// Remove what a machine-host that crashed has left
    Clean { state: PathBuf },
    /// The three processes at the top of a machine
    #[command(hide = true)]
    Launch,
    #[command(hide = true)]
    Init,
    #[command(hide = true)]
    Agent,
}

fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().json().flatten_event(true).init();
    // sudo keeps a stricter one, under which the user could not read a machine's log.
    umask(Mode::from_bits_truncate(0o022));
    // The guest's processes start no runtime: some namespaces can be entered only by a lone thread.
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    match Command::parse() {
        Command::Check { state } => guest::check(&state),
        Command::Serve { state, image } => runtime()?.block_on(async {
            backend::clean(&state).await?;
            let host = Arc::new(Host::new(&state, image)?);
            let served =
                hosts::serve(&state, host.clone()).await.and(host.destroy_machines().await);
            backend::clean(&state).await.and(served)
        }),
        Command::Clean { state } => runtime()?.block_on(backend::clean(&state)),
        Command::Launch => guest::launch(),
        Command::Init => guest::init(),
        Command::Agent => runtime()?.block_on(guest::agent()),
    }
}
