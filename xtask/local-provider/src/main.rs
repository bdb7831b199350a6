//! The test bed's infrastructure provider. Slipway knows it only through the provider contract.

mod cluster;
mod machine;
mod reason;

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::Parser;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use local_provider::{LocalCluster, LocalMachine};
use slipway_api::{Cluster, Machine};
use slipway_controller::{Cache, Gate, Journal, Kind, Options, Watch, run};

#[derive(Parser)]
struct Arguments {
    kubeconfig: PathBuf,
    /// The folder of the back end's socket
    backend: PathBuf,
    /// The back end's cluster in which Slipway runs, if it does not run on the host
    #[arg(long, value_name = "NAMESPACE/NAME")]
    manager: Option<String>,
}

pub struct World {
    kube: kube::Client,
    backend: hosts::Client,
    manager: Option<String>,
    clusters: Cache<Cluster>,
    machines: Cache<Machine>,
    local_clusters: Cache<LocalCluster>,
    local_machines: Cache<LocalMachine>,
}

async fn cache<K: Kind<DynamicType = ()>>(
    kube: &kube::Client,
    options: Options<K>,
) -> anyhow::Result<Cache<K>> {
    Watch::start(kube, (), options).synced(Duration::from_secs(20)).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().json().flatten_event(true).init();
    let arguments = Arguments::parse();
    let kubeconfig = Kubeconfig::read_from(arguments.kubeconfig)?;
    let kube = slipway_apiserver::client(
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?,
    )?;
    let (clusters, machines, local_clusters, local_machines) = tokio::try_join!(
        cache(&kube, Options { is_detail: Cluster::is_alike, ..Options::default() }),
        cache(&kube, Options::default()),
        cache(&kube, Options::default()),
        cache(&kube, Options::default())
    )?;
    let (backend, manager) = (hosts::Client(arguments.backend), arguments.manager);
    let world = Arc::new(World {
        kube,
        backend,
        manager,
        clusters,
        machines,
        local_clusters,
        local_machines,
    });
    let (never, _) = tokio::join!(
        run(cluster::Networks(world.clone()), Gate::always_open(), Journal::default()),
        run(machine::Machines(world), Gate::always_open(), Journal::default()),
    );
    match never {}
}
