//! A machine's cgroups, which it sees as the root of each hierarchy. Versions 1 and 2.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

pub const ROOT: &str = "/sys/fs/cgroup";
/// The kubelet refuses to start without these.
const NEEDED: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

/// A line of `/proc/self/cgroup`.
pub struct Hierarchy {
    /// Such as `cpu,cpuacct` or `name=systemd`. Empty for version 2.
    pub controllers: String,
    /// Where it is mounted below [`ROOT`]. Empty on a host with only version 2.
    pub folder: String,
    own: String,
}

pub fn hierarchies() -> io::Result<Vec<Hierarchy>> {
    let only_v2 = Path::new(ROOT).join("cgroup.controllers").exists();
    let parse = |line: &str| {
        let (controllers, own) = line.split_once(':')?.1.split_once(':')?;
        let (folder, own) = match (only_v2, controllers) {
            // A version 2 cgroup with processes in it, as ours is, cannot hand controllers down.
            (true, "") => ("", ""),
            (true, _) => return None,
            (false, "") => ("unified", own),
            (false, _) => (controllers.trim_start_matches("name="), own),
        };
        let (controllers, folder, own) =
            (controllers.into(), folder.into(), own.trim_start_matches('/').into());
        Some(Hierarchy { controllers, folder, own })
    };
    let all = fs::read_to_string("/proc/self/cgroup")?;
    Ok(all
        .lines()
        .filter_map(parse)
        .filter(|hierarchy| Path::new(ROOT).join(&hierarchy.folder).exists())
        .collect())
}

/// The cgroups below which machines get theirs.
pub fn parents() -> io::Result<Vec<PathBuf>> {
    Ok(hierarchies()?
        .iter()
        .map(|hierarchy| Path::new(ROOT).join(&hierarchy.folder).join(&hierarchy.own))
        .collect())
}

pub fn check() -> anyhow::Result<()> {
    let version_1: Vec<_> =
        hierarchies()?.into_iter().map(|hierarchy| hierarchy.controllers).collect();
    let version_2 =
        fs::read_to_string(Path::new(ROOT).join("cgroup.subtree_control")).unwrap_or_default();
    let enabled = format!("{} {version_2}", version_1.join(" "));
    for controller in NEEDED {
        let is_enabled = enabled.split([' ', ',', '\n']).any(|name| name == controller);
        ensure!(
            is_enabled,
            "the cgroup controller {controller} is not enabled at the top of {ROOT}"
        );
    }
    for parent in parents()? {
        let probe = parent.join(format!("slipway-probe-{}", process::id()));
        fs::create_dir(&probe)
            .and_then(|()| fs::remove_dir(&probe))
            .with_context(|| format!("cannot create {}", probe.display()))?;
    }
    Ok(())
}

pub fn create(cgroup: &Path) -> io::Result<()> {
    fs::create_dir(cgroup)?;
    // In version 1 a new cpuset is empty, and takes no process.
    if cgroup.join("tasks").exists() && cgroup.join("cpuset.cpus").exists() {
        for file in ["cpuset.cpus", "cpuset.mems"] {
            fs::write(cgroup.join(file), fs::read(cgroup.with_file_name(file))?)?;
        }
    }
    Ok(())
}

pub fn join(cgroup: &Path) -> io::Result<()> {
    fs::write(cgroup.join("cgroup.procs"), "0")
}

/// In version 2, steps aside into a leaf, so that the machine's root can hand its controllers down.
pub fn delegate(cgroup: &Path) -> io::Result<()> {
    let controllers = fs::read_to_string(cgroup.join("cgroup.controllers")).unwrap_or_default();
    if controllers.split_whitespace().any(|name| name == NEEDED[0]) {
        fs::create_dir(cgroup.join("init"))?;
        join(&cgroup.join("init"))?;
        let all: Vec<_> = controllers.split_whitespace().map(|name| format!("+{name}")).collect();
        fs::write(cgroup.join("cgroup.subtree_control"), all.join(" "))?;
    }
    Ok(())
}

/// Kills what runs in the cgroup and below, and removes them.
pub async fn destroy(cgroup: &Path) -> anyhow::Result<()> {
    for _ in 0..1500 {
        for folder in tree(cgroup) {
            let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            // A process that we cannot see is listed as 0, which `kill` reads as our own group.
            for pid in members.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid > 0) {
                kill(Pid::from_raw(pid), Signal::SIGKILL).ok();
            }
            fs::remove_dir(folder).ok();
        }
        if !cgroup.exists() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    bail!("{} is still busy", cgroup.display())
}

/// The cgroup and all below it, children first.
pub fn tree(cgroup: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|child| tree(&child.path())).chain([cgroup.into()]).collect()
}
