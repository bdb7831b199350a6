//! One machine, as the host sees it.

use std::{
    fs::{self, File},
    io,
    net::Ipv4Addr,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use hosts::{Order, State};
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    time::timeout,
};

use crate::{
    backend::{Host, machines_folder},
    balancer::{API_SERVER_PORT, Listener},
    cgroups,
    guest::{OUTCOME, SPEC, Spec},
    namespace::Namespace,
    network::Network,
};

const CGROUPS: &str = "cgroups.json";
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Machine {
    pub cluster: String,
    pub address: Ipv4Addr,
    provider_id: String,
    folder: PathBuf,
    /// Holds the machine's standard input. The machine ends when that closes, so also if we crash.
    launcher: Child,
    _endpoint: Listener,
}

impl Machine {
    pub async fn boot(host: &Host, network: &mut Network, order: Order) -> anyhow::Result<Self> {
        let (instance_id, provider_id) = order.identify();
        let folder = machines_folder(&host.state).join(&instance_id);
        let namespace = Namespace::create()?;
        let address = network.attach(&namespace)?;
        let name = format!("{}{instance_id}", host.prefix);
        let cgroups = cgroups::parents()?.iter().map(|parent| parent.join(&name)).collect();
        let spec = Spec {
            order,
            instance_id,
            provider_id,
            address,
            endpoint: network.balancer.address,
            cgroups,
        };

        let started = launch(host, &folder, &spec, &namespace)
            .and_then(|launcher| Ok((launcher, network.balancer.listen_in(&namespace)?)));
        let (launcher, _endpoint) = match started {
            Ok(started) => started,
            Err(error) => {
                remove(&folder).await?;
                network.detach(address);
                return Err(error.into());
            }
        };
        if spec.order.control_plane {
            network.balancer.add((address, API_SERVER_PORT).into());
        }
        Ok(Self {
            provider_id: spec.provider_id,
            cluster: spec.order.cluster,
            address,
            folder,
            launcher,
            _endpoint,
        })
    }

    pub fn describe(&mut self) -> hosts::Machine {
        let outcome = fs::read(self.folder.join("root").join(OUTCOME)).ok();
        let state = match self.launcher.try_wait() {
            Ok(None) => outcome
                .and_then(|json| serde_json::from_slice(&json).ok())
                .unwrap_or(State::Booting),
            _ => State::Failed("the machine has stopped; its log says why".into()),
        };
        hosts::Machine { provider_id: self.provider_id.clone(), address: self.address, state }
    }

    pub async fn destroy(&mut self) -> anyhow::Result<()> {
        // Waiting closes its input, so that it ends from the inside and leaves no orphan to be
        // reaped.
        if timeout(STOP_TIMEOUT, self.launcher.wait()).await.is_err() {
            self.launcher.kill().await?;
        }
        remove(&self.folder).await
    }
}

fn launch(host: &Host, folder: &Path, spec: &Spec, namespace: &Namespace) -> io::Result<Child> {
    fs::create_dir_all(folder.join("root"))?;
    fs::write(folder.join("root").join(SPEC), serde_json::to_vec(spec)?)?;
    // Stored before the cgroups exist, and out of the machine's reach, so that none is lost track
    // of.
    fs::write(folder.join(CGROUPS), serde_json::to_vec(&spec.cgroups)?)?;
    spec.cgroups.iter().try_for_each(|cgroup| cgroups::create(cgroup))?;
    symlink(&host.image, folder.join("image"))?;
    symlink(host.image.join(&spec.order.version), folder.join("release"))?;

    let log = host.state.join(format!("logs/machine-{}.log", spec.order.id.replace('/', "-")));
    let log = File::options().create(true).append(true).open(log)?;
    let mut launcher = Command::new("/proc/self/exe");
    launcher
        .arg("launch")
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(log.try_clone()?)
        .stderr(log);
    let runtime = Handle::current();
    namespace.enter(|| {
        let _runtime = runtime.enter();
        launcher.spawn()
    })
}

/// Ends the machine that has this folder, and removes its cgroups and files.
pub async fn remove(folder: &Path) -> anyhow::Result<()> {
    let listed = fs::read(folder.join(CGROUPS)).unwrap_or_default();
    for cgroup in serde_json::from_slice::<Vec<PathBuf>>(&listed).unwrap_or_default() {
        cgroups::destroy(&cgroup).await?;
    }
    if folder.exists() {
        tokio::fs::remove_dir_all(folder).await?;
    }
    Ok(())
}
