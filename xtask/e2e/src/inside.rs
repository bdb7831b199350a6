//! What processes hold. Those inside a real machine are found by its cgroups.

use std::{fs, net::SocketAddrV4, path::Path, time::Duration};

use anyhow::{Context, Result};
use nix::unistd::{Pid, geteuid};
use slipway_api::Machine;
use testbed::Plane;
use tokio::{process::Command, time::sleep};

pub fn process(machine: &Machine, program: &str) -> Result<Pid> {
    let id = machine.spec.provider_id.as_deref().and_then(|id| id.rsplit('/').next());
    let id = id.context("the Machine has no host")?;
    let is_it = |pid: &i32| {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        read("comm").trim() == program && read("cgroup").contains(id)
    };
    let mut pids =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.find(is_it).map(Pid::from_raw).with_context(|| format!("no {program} runs in {id}"))
}

pub async fn descriptors(pid: Pid) -> Result<usize> {
    Ok(as_root(&["ls", &format!("/proc/{pid}/fd")]).await?.lines().count())
}

/// A daemon's tasks and descriptors, but for its connections to the management API. Each of those
/// is one of both, and they come and go in a pool.
pub async fn own_share(plane: &Plane, daemon: &str) -> Result<(f64, f64)> {
    let pid = plane.process(&format!("{daemon}-0")).pid().context("it has exited")?;
    // The connection of a request for its metrics outlasts the answer by a moment.
    sleep(Duration::from_millis(250)).await;
    let pooled = sockets_to(pid, plane.api_server().parse()?)? as f64;
    let open = fs::read_dir(format!("/proc/{pid}/fd"))?.count() as f64;
    Ok((plane.metric(daemon, 0, "slipway_tasks").await? - pooled, open - pooled))
}

/// How many TCP connections one of our own processes has to that address.
fn sockets_to(pid: Pid, peer: SocketAddrV4) -> Result<usize> {
    let remote = format!("{:08X}:{:04X}", u32::from_ne_bytes(peer.ip().octets()), peer.port());
    let table = fs::read_to_string(format!("/proc/{pid}/net/tcp"))?;
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let sockets: Vec<_> =
        rows.filter(|row| row[2] == remote).map(|row| format!("socket:[{}]", row[9])).collect();
    let open = fs::read_dir(format!("/proc/{pid}/fd"))?
        .filter_map(|it| fs::read_link(it.ok()?.path()).ok());
    Ok(open.filter(|target| sockets.iter().any(|socket| target == socket)).count())
}

/// `name` is such as `KILL`.
pub async fn signal(pid: Pid, name: &str) -> Result<()> {
    as_root(&["sh", "-c", r#"kill -s "$0" "$1""#, name, &pid.to_string()]).await.map(drop)
}

/// Gives the machine's containerd the images in an archive.
pub async fn import_images(machine: &Machine, archive: &Path) -> Result<()> {
    let script =
        r#"nsenter --target "$0" --mount --pid ctr --namespace k8s.io images import - <"$1""#;
    let containerd = process(machine, "containerd")?.to_string();
    as_root(&["sh", "-c", script, &containerd, &archive.to_string_lossy()]).await.map(drop)
}

async fn as_root(words: &[&str]) -> Result<String> {
    let sudo: &[_] = if geteuid().is_root() { &[] } else { &["sudo", "--non-interactive"] };
    let words = [sudo, words].concat();
    tools::output(Command::new(words[0]).args(&words[1..])).await
}
