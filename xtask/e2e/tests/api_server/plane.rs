//! Planes start, stop and come back.

use std::fs;

use anyhow::Result;
use nix::sys::signal::Signal;
use testbed::{Bed, DAEMONS, Options, Plane, Workload};

use crate::shared;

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
        assert!(last["message"] == "stopped" && last["part"] == "the admin server");
    }
    bed.process("local-provider-0").kill().await?;
    Plane::up(&bed.state, Options::default()).await?;
    assert_eq!(bed.process("kube-apiserver").pid(), api_server);
    let workload = Workload::new(&bed, "default").await?;
    workload.apply(&Workload::example()?).await?;
    workload.built().await.map(drop)
}

#[tokio::test]
async fn a_folder_of_the_users_is_neither_used_nor_emptied() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("data"))?;
    let refusal = Plane::up(folder.path(), Options { simulated: true, ..Options::default() })
        .await
        .err()
        .unwrap();
    assert!(refusal.to_string().ends_with("has its own data"));
    testbed::down(folder.path()).await?;
    assert!(folder.path().join("data").exists());
    Ok(())
}
