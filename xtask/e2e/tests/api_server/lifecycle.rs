//! Daemons and planes start, stop and come back.

use std::{fs, process::Stdio};

use anyhow::{Result, ensure};
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use testbed::{Bed, DAEMONS, Options, Plane, Process, Workload, built, eventually, scratch_state};
use tokio::process::Command;

use crate::shared;

/// Runs a second copy of the shared plane's first replica, and returns its exit code and last words.
async fn failure(daemon: &str, overrides: &[(&str, &str)]) -> Result<(Option<i32>, String)> {
    let config = shared().await.state.join(format!("config/{daemon}-0.toml"));
    let output = Command::new(built(daemon))
        .arg("--config")
        .arg(config)
        .envs(overrides.iter().copied())
        .output()
        .await?;
    Ok((
        output.status.code(),
        String::from_utf8(output.stderr)?.lines().last().unwrap_or_default().into(),
    ))
}

#[tokio::test]
async fn a_daemon_that_cannot_start_exits_with_the_reason() -> Result<()> {
    for (daemon, overrides, code, words) in [
        (
            "leader-coordinator",
            &[("SLIPWAY_ELECTION__RENEW_DEADLINE", "20s")][..],
            2,
            "election.renew_deadline (20s) must be less than election.lease_duration (15s)",
        ),
        ("etcd-proxy", &[("SLIPWAY_GRPC__LISEN", "x")], 2, "lisen"),
        ("lock-service", &[("SLIPWAY_GRPC__KEY", "/nonexistent")], 1, "grpc.key (/nonexistent)"),
        ("machine-reconciler", &[], 1, "Address already in use"),
    ] {
        let (actual, said) = failure(daemon, overrides).await?;
        assert!(actual == Some(code) && said.contains(words), "{actual:?}: {said}");
    }
    Ok(())
}

#[tokio::test]
async fn daemons_stop_on_sigterm_and_up_restarts_what_has_died() -> Result<()> {
    let (bed, _second_plane) = (Bed::simulated("restart").await?, shared().await);
    let api_server = bed.process("kube-apiserver").pid();
    for daemon in DAEMONS.into_iter().rev() {
        assert!(bed.admin(daemon, 0, "/metrics").await?.ends_with("# EOF\n"));
        let process = bed.process(&format!("{daemon}-0"));
        process.signal(Signal::SIGTERM)?;
        process.exited(15).await?;
        let last: serde_json::Value =
            serde_json::from_str(fs::read_to_string(process.log())?.lines().last().unwrap())?;
        assert_eq!(last["message"], "stopping");
    }
    bed.process("local-provider").kill().await?;
    Plane::up(&bed.state, Options::default()).await?;
    assert_eq!(bed.process("kube-apiserver").pid(), api_server);
    let workload = Workload::new(&bed, "default").await?;
    workload.apply(&Workload::example()?).await?;
    workload.built().await.map(drop)
}

#[tokio::test]
async fn a_demo_that_is_interrupted_or_killed_leaves_nothing() -> Result<()> {
    for (signal, after) in
        [(Signal::SIGINT, "kube-apiserver"), (Signal::SIGKILL, "machine-reconciler-0")]
    {
        let state = scratch_state("interrupted");
        let mut demo = Command::new(built("testbed"));
        let mut demo = demo
            .args(["demo", "--simulated", "--state"])
            .arg(&state)
            .process_group(0)
            .stdout(Stdio::null())
            .spawn()?;
        eventually(120, async || {
            Process::new(&state, after).pid().ok_or(anyhow::anyhow!("{after} has not started"))
        })
        .await?;
        let started: Vec<_> = Process::all(&state).iter().filter_map(Process::pid).collect();
        killpg(Pid::from_raw(demo.id().unwrap().cast_signed()), signal)?;
        assert_eq!(demo.wait().await?.code(), (signal == Signal::SIGINT).then_some(130));

        let is_running = |pid: &&Pid| {
            kill(**pid, None).is_ok() && fs::read_link(format!("/proc/{pid}/exe")).is_ok()
        };
        let gone = async || {
            ensure!(
                !state.exists() && started.iter().find(is_running).is_none(),
                "something is left"
            );
            Ok(())
        };
        // After Ctrl-C it has all gone by the time the prompt is back.
        if signal == Signal::SIGINT { gone().await? } else { eventually(60, gone).await? }
    }
    Ok(())
}

#[tokio::test]
async fn a_folder_of_the_users_is_neither_used_nor_emptied() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("data"))?;
    let refusal =
        Plane::up(folder.path(), Options { simulated: true, replicas: None }).await.err().unwrap();
    assert!(refusal.to_string().ends_with("has its own data"));
    testbed::down(folder.path()).await?;
    assert!(folder.path().join("data").exists());
    Ok(())
}
