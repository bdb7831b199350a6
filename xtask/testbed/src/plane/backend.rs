//! The local provider's back end, which is the one process that may need root.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use hosts::Backend;
use nix::unistd::geteuid;
use tokio::process::Command;

use super::{Options, Plane, folder};
use crate::{Process, built, eventually};

pub const PROCESS: &str = "machine-host";

/// Checks that real machines can run here, and returns their image.
pub async fn prepare(state: &Path) -> anyhow::Result<PathBuf> {
    if Process::new(state, PROCESS).pid().is_none() {
        check(state).await?;
    }
    node_image::build().await
}

async fn check(state: &Path) -> anyhow::Result<()> {
    let check = async { tools::output(machine_host().await?.arg("check").arg(state)).await };
    check.await.map(drop).context("real machines cannot run on this host")
}

/// As root: through sudo if need be, which may ask for a password here.
async fn machine_host() -> anyhow::Result<Command> {
    if geteuid().is_root() {
        return Ok(Command::new(built(PROCESS)));
    }
    let prompt = "[sudo] password for %p, to run machines: ";
    let allowed =
        Command::new("sudo").args(["--prompt", prompt, "true"]).kill_on_drop(true).status().await;
    ensure!(
        allowed.context("they need root, and there is no sudo")?.success(),
        "they need root, and sudo refused"
    );
    let mut sudo = Command::new("sudo");
    sudo.arg("--non-interactive").arg(built(PROCESS));
    Ok(sudo)
}

impl Plane {
    /// Says why real machines cannot run in this state folder, if they cannot.
    pub async fn check_machines(state: &Path) -> anyhow::Result<()> {
        let (state, ..) = folder::open(state, Options::default())?;
        check(&state).await
    }

    pub(super) async fn start_backend(&self, image: &Path) -> anyhow::Result<()> {
        let process = self.process(PROCESS);
        if process.pid().is_none() {
            process.ensure(machine_host().await?.arg("serve").arg(&self.state).arg(image))?;
        }
        process.ready(async || self.backend().footprint().await.map(drop)).await
    }
}

/// Asks by the socket, which needs no password. Only a back end that has crashed leaves work for sudo.
pub async fn stop(state: &Path) -> anyhow::Result<()> {
    let (process, backend) = (Process::new(state, PROCESS), hosts::Client(state.into()));
    eventually(30, async || if process.pid().is_some() { backend.stop().await } else { Ok(()) })
        .await?;
    process.exited(120).await?;
    if ["machines", "probe"].iter().any(|folder| state.join(folder).exists()) {
        tools::output(machine_host().await?.arg("clean").arg(state)).await?;
    }
    Ok(())
}
