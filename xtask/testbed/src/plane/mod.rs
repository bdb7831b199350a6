//! One management plane.

mod backend;
mod daemons;
mod folder;
mod kubernetes;
mod tracing;

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
};

use anyhow::ensure;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tools::{ETCD, HELM, JAEGER, KUBECTL, KUBERNETES_SERVER};

use crate::{Process, built};

pub use daemons::DAEMONS;

/// What is chosen when a plane first comes up. Left out later, it stays as it was.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Options {
    /// How many processes of each daemon to run [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=20))]
    pub replicas: Option<u16>,
    /// Starts no back end, so that machines are never made.
    #[arg(skip)]
    pub without_machines: bool,
}

/// Stored in the state folder.
#[derive(Clone, Serialize, Deserialize)]
struct Settings {
    /// Each plane has a loopback address of its own, so that all can use the same ports.
    address: Ipv4Addr,
    replicas: u16,
    machines: bool,
}

#[derive(Clone)]
pub struct Plane {
    pub state: PathBuf,
    /// As the administrator.
    pub kube: kube::Client,
    settings: Settings,
}

impl Plane {
    /// Starts whatever is not running, and returns when all of it is ready.
    pub async fn up(state: &Path, options: Options) -> anyhow::Result<Self> {
        let (state, _lock, settings) = folder::open(state, options)?;
        let image = if settings.machines { Some(backend::prepare(&state).await?) } else { None };
        tools::fetch(&[&KUBERNETES_SERVER, &KUBECTL, &ETCD, &HELM, &JAEGER]).await?;
        let plane = Self { kube: client(&state.join("kubeconfig")).await?, state, settings };
        folder::write_environment(&plane)?;
        let machines = async {
            match &image {
                Some(image) => plane.start_backend(image).await,
                None => Ok(()),
            }
        };
        tokio::try_join!(plane.start_kubernetes(), plane.start_tracing(), machines)?;
        plane.start_daemons().await?;
        Ok(plane)
    }

    /// Whether the folder holds a plane, running or not.
    pub fn exists(state: &Path) -> bool {
        state.join(folder::SETTINGS).exists()
    }

    /// Copies the logs to a place that outlasts the plane, and returns it.
    pub fn save_logs(state: &Path) -> anyhow::Result<PathBuf> {
        let saved = built("failures").join(state.file_name().unwrap_or_default());
        fs::create_dir_all(&saved)?;
        for log in fs::read_dir(state.join("logs"))? {
            let log = log?;
            fs::copy(log.path(), saved.join(log.file_name()))?;
        }
        Ok(saved)
    }

    pub fn process(&self, name: &str) -> Process {
        Process::new(&self.state, name)
    }

    /// One of the programs in `DIR/bin`, as it runs after `source DIR/env`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.state.join("bin").join(program));
        command
            .env("KUBECONFIG", self.state.join("kubeconfig"))
            .env("KUBECACHEDIR", self.state.join("data/kubectl"));
        command
    }

    /// Runs kubectl on the management cluster, with `input` on its standard input.
    pub async fn kubectl(&self, arguments: &[&str], input: &str) -> anyhow::Result<String> {
        tools::output_for(self.command("kubectl").args(arguments), input).await
    }

    pub fn backend(&self) -> hosts::Client {
        hosts::Client(self.state.clone())
    }

    fn at(&self, port: u16) -> String {
        format!("{}:{port}", self.settings.address)
    }
}

pub(crate) async fn client(kubeconfig: &Path) -> anyhow::Result<kube::Client> {
    let config = kube::Config::from_custom_kubeconfig(
        Kubeconfig::read_from(kubeconfig)?,
        &KubeConfigOptions::default(),
    )
    .await?;
    Ok(slipway_apiserver::client(config)?)
}

/// A server's command, which takes nothing from the caller's environment.
fn server(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    command
}

/// A client for the plane's plain HTTP ports.
pub(crate) async fn http_get(url: &str) -> anyhow::Result<String> {
    let response =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?.get(url).send().await?;
    let (status, body) = (response.status(), response.text().await?);
    ensure!(status.is_success(), "{url}: {status}: {}", body.trim());
    Ok(body)
}

/// Ends the plane's processes and machines, and removes its files. Without a plane, does nothing.
pub async fn down(state: &Path) -> anyhow::Result<()> {
    let Some((state, _lock)) = folder::existing(state)? else { return Ok(()) };
    // Their data is about to be removed, so there is nothing for them to finish.
    for process in Process::all(&state).iter().filter(|process| process.name != backend::PROCESS) {
        process.kill().await?;
    }
    backend::stop(&state).await?;
    folder::remove(&state)
}
