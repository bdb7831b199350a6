//! The local provider's back end. The real one is the only process that needs root.

use std::{
    io::{IsTerminal, stdin},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use hosts::Backend;
use nix::unistd::geteuid;
use tokio::process::Command;

use super::{Options, Plane, folder, server};
use crate::{Process, built, eventually};

pub const REAL: &str = "machine-host";
const SIMULATED: &str = "simulator";

/// Checks that real machines can run here, and returns their image.
pub async fn prepare(state: &Path) -> anyhow::Result<PathBuf> {
    if Process::new(state, REAL).pid().is_none() {
        check(state).await?;
    }
    node_image::build().await
}

async fn check(state: &Path) -> anyhow::Result<()> {
    let check = async { tools::output(machine_host().await?.arg("check").arg(state)).await };
    check.await.map(drop).context("real machines cannot run on this host (--simulated needs none)")
}

/// As root: through sudo if need be, which may ask for a password here.
async fn machine_host() -> anyhow::Result<Command> {
    if geteuid().is_root() {
        return Ok(Command::new(built(REAL)));
    }
    let mut allowed = Command::new("sudo");
    // A guard, being in the background, would be stopped for good if sudo asked it for a password.
    allowed.arg(if stdin().is_terminal() {
        "--prompt=[sudo] password for %p, to run machines: "
    } else {
        "--non-interactive"
    });
    let allowed = allowed.arg("true").kill_on_drop(true).status().await;
    ensure!(
        allowed.context("they need root, and there is no sudo")?.success(),
        "they need root, and sudo refused"
    );
    let mut sudo = Command::new("sudo");
    sudo.arg("--non-interactive").arg(built(REAL));
    Ok(sudo)
}

impl Plane {
    /// Says why real machines cannot run in this state folder, if they cannot.
    pub async fn check_machines(state: &Path) -> anyhow::Result<()> {
        let (state, ..) = folder::open(state, Options::default())?;
        check(&state).await
    }

    /// Without an image, it is the simulator.
    pub(super) async fn start_backend(&self, image: Option<&Path>) -> anyhow::Result<()> {
        let process = self.process(if image.is_some() { REAL } else { SIMULATED });
        match image {
            Some(_) if process.pid().is_some() => {}
            Some(image) => {
                process.ensure(machine_host().await?.arg("serve").arg(&self.state).arg(image))?
            }
            None => process.ensure(server(built(SIMULATED)).arg(&self.state))?,
        }
        process.ready(async || self.backend().footprint().await.map(drop)).await
    }
}

/// Asks by the socket, which needs no password. Only a back end that has crashed leaves work for
/// sudo.
pub async fn stop(state: &Path) -> anyhow::Result<()> {
    let (process, backend) = (Process::new(state, REAL), hosts::Client(state.into()));
    eventually(30, async || if process.pid().is_some() { backend.stop().await } else { Ok(()) })
        .await?;
    process.exited(120).await?;
    if ["machines", "probe"].iter().any(|folder| state.join(folder).exists()) {
        let clean = async { tools::output(machine_host().await?.arg("clean").arg(state)).await };
        clean.await.with_context(|| {
            format!("machines are left: run `cargo xtask down --state {}`", state.display())
        })?;
    }
    Ok(())
}
