//! One management plane.

mod backend;
mod daemons;
mod folder;
mod kubernetes;
mod openstack;
mod tracing;

use std::{
    collections::HashMap,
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

pub use daemons::{DAEMONS, PROVIDER, sum_of};
pub use kubernetes::Writes;

/// What is chosen when a plane first comes up. Left out later, it stays as it was.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Options {
    /// How many processes of each daemon to run [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=20))]
    pub replicas: Option<u16>,
    /// Simulate the machines, which takes seconds and needs no root
    #[arg(long)]
    pub simulated: bool,
    /// Also start real OpenStack services, whose servers boot as local machines
    #[arg(long)]
    pub openstack: bool,
}

/// Stored in the state folder.
#[derive(Clone, Serialize, Deserialize)]
struct Settings {
    /// Each plane has a loopback address of its own, so that all can use the same ports.
    address: Ipv4Addr,
    replicas: u16,
    simulated: bool,
    #[serde(default)]
    openstack: bool,
}

#[derive(Clone)]
pub struct Plane {
    pub state: PathBuf,
    /// As the administrator.
    pub kube: kube::Client,
    kubeconfig: PathBuf,
    settings: Settings,
    /// For a daemon, the URL by which it is to reach the API server instead.
    detours: HashMap<&'static str, String>,
    /// For a daemon, more sections of its configuration.
    sections: HashMap<&'static str, serde_json::Value>,
}

impl Plane {
    /// Starts whatever is not running, and returns when all of it is ready.
    pub async fn up(state: &Path, options: Options) -> anyhow::Result<Self> {
        let (state, _lock, settings) = folder::open(state, options)?;
        let image = if settings.simulated { None } else { Some(backend::prepare(&state).await?) };
        tools::fetch(&[&KUBERNETES_SERVER, &KUBECTL, &ETCD, &HELM, &JAEGER]).await?;
        let plane = Self::attach(&state).await?;
        folder::write_environment(&plane)?;
        tokio::try_join!(
            plane.start_kubernetes(),
            plane.start_tracing(),
            plane.start_backend(image.as_deref())
        )?;
        tokio::try_join!(plane.start_daemons(), plane.confine_endpoints(), plane.start_cloud())?;
        Ok(plane)
    }

    /// A plane that is up already.
    pub async fn attach(state: &Path) -> anyhow::Result<Self> {
        let (kube, settings) = (client(&state.join("kubeconfig")).await?, folder::settings(state)?);
        Ok(Self {
            state: state.canonicalize()?,
            kubeconfig: state.canonicalize()?.join("kubeconfig"),
            kube,
            settings,
            detours: HashMap::new(),
            sections: HashMap::new(),
        })
    }

    /// The same machines and programs, with another management cluster or as another user.
    pub async fn through(&self, kubeconfig: PathBuf) -> anyhow::Result<Self> {
        Ok(Self { kube: client(&kubeconfig).await?, kubeconfig, ..self.clone() })
    }

    pub fn is_simulated(&self) -> bool {
        self.settings.simulated
    }

    /// Whether the folder holds a plane, running or not.
    pub fn exists(state: &Path) -> bool {
        state.join(folder::SETTINGS).exists()
    }

    /// Has a plane that is about to come up write its logs to a place that outlasts it.
    pub(crate) fn keep_logs(state: &Path, options: Options, place: &Path) -> anyhow::Result<()> {
        let logs = folder::open(state, options)?.0.join("logs");
        fs::remove_dir_all(place).ok();
        fs::create_dir_all(place)?;
        fs::remove_dir(&logs)?;
        Ok(std::os::unix::fs::symlink(place, logs)?)
    }

    /// Copies the logs to a place that outlasts the plane, and says where.
    pub fn save_logs(state: &Path) {
        let saved = built("logs").join("demo");
        let copy = |log: fs::DirEntry| fs::copy(log.path(), saved.join(log.file_name())).map(drop);
        let logs = fs::read_dir(state.join("logs")).into_iter().flatten().flatten();
        match fs::create_dir_all(&saved).and_then(|()| logs.into_iter().try_for_each(copy)) {
            Ok(()) => eprintln!("The logs are in {}", saved.display()),
            Err(error) => eprintln!("The logs could not be saved: {error}"),
        }
    }

    pub fn process(&self, name: &str) -> Process {
        Process::new(&self.state, name)
    }

    /// One of the programs in `DIR/bin`, as it runs after `source DIR/env`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.state.join("bin").join(program));
        command
            .env("KUBECONFIG", &self.kubeconfig)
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
pub async fn http_get(url: &str) -> anyhow::Result<String> {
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
    for process in Process::all(&state).iter().filter(|process| process.name != backend::REAL) {
        process.kill().await?;
    }
    backend::stop(&state).await?;
    folder::remove(&state)
}
