//! The local provider's simulated back end: machines that read their bootstrap data, and clusters
//! that speak the real protocols. It needs no root, and a cluster costs it well under a megabyte.

mod api;
mod backend;
mod cluster;
mod etcd;
mod kubeadm;
mod link;
mod machine;
mod network;
mod objects;
mod tls;

use std::{path::PathBuf, sync::Arc};

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    /// The folder for its socket
    state: PathBuf,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().json().flatten_event(true).init();
    rlimit::increase_nofile_limit(u64::MAX)?;
    hosts::serve(&Arguments::parse().state, Arc::new(backend::Simulator::default())).await
}
