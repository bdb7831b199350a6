//! The inside of a machine. `launch` makes the namespaces, `init` is process 1 in them, and `agent`
//! stands in for systemd and cloud-init.

mod agent;
mod cloud_init;
mod files;
mod kubelet;
mod mounts;

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use hosts::Order;
use nix::{
    sched::{CloneFlags, unshare},
    sys::wait::wait,
    unistd::{Pid, getpid, sethostname},
};
use serde::{Deserialize, Serialize};

use crate::cgroups;

pub use agent::agent;

/// Files at the top of the machine's root, by which it and the host talk.
pub const SPEC: &str = "machine.json";
pub const OUTCOME: &str = "outcome.json";

const PATH: &str = "/opt/bin:/usr/sbin:/usr/bin:/usr/local/sbin:/usr/local/bin";
const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUTS
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWCGROUP);

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub order: Order,
    pub instance_id: String,
    pub provider_id: String,
    pub address: Ipv4Addr,
    pub endpoint: SocketAddr,
    pub cgroups: Vec<PathBuf>,
}

impl Spec {
    pub fn read(root: &Path) -> anyhow::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(root.join(SPEC))?)?)
    }
}

/// Tries each thing that a machine needs of the host.
pub fn check(state: &Path) -> anyhow::Result<()> {
    ensure!(Path::new("/bin").is_symlink(), "the host's /bin is not a link into /usr");
    cgroups::check()?;
    unshare(NAMESPACES | CloneFlags::CLONE_NEWNET)
        .context("cannot create namespaces, as in an unprivileged container")?;
    mounts::check(state)
}

/// Starts in the machine's folder and network namespace.
pub fn launch() -> anyhow::Result<()> {
    let spec = Spec::read("root".as_ref())?;
    spec.cgroups.iter().try_for_each(|cgroup| cgroups::join(cgroup))?;
    unshare(NAMESPACES)?;
    spec.cgroups.iter().try_for_each(|cgroup| cgroups::delegate(cgroup))?;
    let status = Command::new("/proc/self/exe").arg("init").status()?;
    ensure!(status.success(), "init: {status}");
    Ok(())
}

/// When this returns, the kernel ends every other process of the machine.
pub fn init() -> anyhow::Result<()> {
    ensure!(getpid() == Pid::from_raw(1), "this is not a new machine");
    let spec = Spec::read("root".as_ref())?;
    sethostname(&spec.order.hostname)?;
    files::write(&spec)?;
    mounts::enter_root()?;
    fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
    let mut agent = Command::new("/proc/self/exe");
    let agent = agent.arg("agent").env_clear().env("PATH", PATH).env("HOME", "/root").spawn()?;
    // Also reaps the orphans, such as containerd's shims.
    while wait()?.pid() != Some(Pid::from_raw(agent.id().cast_signed())) {}
    Ok(())
}
