//! What operators do with a real etcd through slipctl.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use e2e::{
    etcd::{Etcd, Forward},
    example::Example,
    inside,
};
use futures::TryStreamExt;
use nix::unistd::Pid;
use tempfile::TempDir;
use testbed::{Workload, eventually};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};
use tools::ETCD;

pub async fn etcd_can_be_read_saved_and_shrunk_and_no_use_leaks(workload: &Workload) -> Result<()> {
    Example::sized(3, 0)?.apply(workload).await?;
    workload.built().await?;
    e2e::churn::run(workload, 300, 1).await?;

    let (etcd, mut forward) = (Etcd::of(workload, 0).await?, Forward::start(workload).await?);
    etcdctl_works(&forward.url()).await?;
    forward.fill(20).await?;
    a_snapshot_restores(workload, &forward.url()).await?;
    a_slow_reader_delays_nobody_and_learns_why_its_stream_ended(workload, &etcd).await?;
    defragmentation_frees_space(workload, &etcd, &forward.url()).await?;

    assert_eq!(mode(&forward.socket)?, 0o600);
    inside::signal(Pid::from_raw(forward.slipctl.id().unwrap().cast_signed()), "INT").await?;
    assert!(forward.slipctl.wait().await?.success() && !forward.socket.exists());
    Ok(())
}

fn mode(path: &Path) -> Result<u32> {
    Ok(fs::metadata(path)?.permissions().mode() & 0o777)
}

fn command(endpoint: &str, arguments: &str) -> Command {
    let mut etcdctl = Command::new(ETCD.program("etcdctl"));
    etcdctl.args(["--endpoints", endpoint]).args(arguments.split(' ')).kill_on_drop(true);
    etcdctl
}

async fn etcdctl(endpoint: &str, arguments: &str) -> Result<String> {
    tools::output(&mut command(endpoint, arguments)).await
}

async fn etcdctl_works(socket: &str) -> Result<()> {
    assert_eq!(etcdctl(socket, "member list").await?.lines().count(), 3);
    let mut watch = command(socket, "watch /mine").stdout(Stdio::piped()).spawn()?;
    let mut events = BufReader::new(watch.stdout.take().unwrap()).lines();
    let is_seen = async || {
        etcdctl(socket, "put /mine value").await?;
        Ok(timeout(Duration::from_secs(1), events.next_line()).await??)
    };
    assert_eq!(eventually(30, is_seen).await?.as_deref(), Some("PUT"));
    assert_eq!(etcdctl(socket, "get /mine").await?, "/mine\nvalue\n");
    Ok(())
}

/// By the steps in docs/etcd.md.
async fn a_snapshot_restores(workload: &Workload, socket: &str) -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("demo.db");
    workload.slipctl(&["etcd", "snapshot", "absent", file.to_str().unwrap()]).await.unwrap_err();
    assert_eq!(fs::read_dir(&folder)?.count(), 0);
    workload.slipctl(&["etcd", "snapshot", "demo", file.to_str().unwrap()]).await?;
    assert_eq!((mode(&file)?, fs::read_dir(&folder)?.count()), (0o600, 1));

    tools::output(command("", "snapshot restore demo.db --data-dir restored").current_dir(&folder))
        .await?;
    let mut server = Command::new(ETCD.program("etcd"));
    server.args(["--data-dir=restored", "--listen-peer-urls=unix://peer:0"]);
    server
        .args(["--listen-client-urls=unix://client:0", "--advertise-client-urls=unix://client:0"]);
    let _server = server.current_dir(&folder).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let restored = format!("unix://{}/client:0", folder.path().display());
    let status =
        eventually(30, async || etcdctl(&restored, "get / --write-out=json").await).await?;
    let revision = &serde_json::from_str::<serde_json::Value>(&status)?["header"]["revision"];
    let keys = format!("get / --prefix --keys-only --rev={revision}");
    let (saved, live) = (etcdctl(&restored, &keys).await?, etcdctl(socket, &keys).await?);
    assert!(saved == live && saved.contains("/mine") && saved.contains("/registry/"));
    Ok(())
}

async fn a_slow_reader_delays_nobody_and_learns_why_its_stream_ended(
    workload: &Workload,
    etcd: &Etcd,
) -> Result<()> {
    let endpoint = workload.built().await?.endpoint().context("it has no endpoint")?;
    let wire = faults::Wire::to(endpoint.parse()?).await?;
    let wired = etcd.alias(workload, "wired", Some(&wire)).await?;
    let mut stalled = wired.snapshot().await?;
    stalled.message().await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(wired.members(false).await?.iter().all(|member| member.problem.is_empty()));
    wire.cut();
    let cause = stalled.map_ok(drop).try_collect::<()>().await.unwrap_err();
    assert!(cause.message().contains("the port-forward was cut"), "{cause}");
    let alias = ["delete", "cluster/wired", "secret/wired-etcd", "secret/wired-kubeconfig"];
    workload.kubectl(&alias, "").await.map(drop)
}

async fn defragmentation_frees_space(workload: &Workload, etcd: &Etcd, socket: &str) -> Result<()> {
    let deleted = etcdctl(socket, "del /filler/ --prefix --write-out=json").await?;
    let revision = &serde_json::from_str::<serde_json::Value>(&deleted)?["header"]["revision"];
    etcdctl(socket, &format!("compact --physical {revision}")).await?;
    let is_mostly_free = async || {
        let members = etcd.members(false).await?;
        ensure!(
            members.iter().all(|it| it.database_bytes > it.in_use_bytes + 15_000_000),
            "{members:?}"
        );
        Ok(())
    };
    eventually(60, is_mostly_free).await?;
    let done: serde_json::Value =
        serde_json::from_str(&workload.slipctl(&["etcd", "defrag", "demo", "-ojson"]).await?)?;
    let done = done["members"].as_array().unwrap();
    assert_eq!(
        done.iter().map(|it| &it["role"]).collect::<Vec<_>>(),
        ["follower", "follower", "leader"]
    );
    assert!(done.iter().all(|it| it["databaseBytes"].as_u64() < Some(10_000_000)), "{done:?}");
    Ok(())
}
