//! Takes a plane down when its user ends, however that happens.

use std::{
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::ensure;

use crate::{built, down};

/// A process that waits on a pipe from ours, which closes even if we are killed.
pub struct Guard(Child);

impl Guard {
    pub fn post(state: &Path) -> io::Result<Self> {
        let mut guard = Command::new(built("testbed"));
        guard.arg("guard").arg(state).process_group(0).stdin(Stdio::piped()).spawn().map(Self)
    }

    /// Takes the plane down now.
    pub fn finish(mut self) -> anyhow::Result<()> {
        ensure!(self.0.wait()?.success(), "the plane could not be taken down");
        Ok(())
    }

    /// Leaves the plane running.
    pub fn dismiss(mut self) -> io::Result<()> {
        self.0.stdin.as_mut().map_or(Ok(()), |pipe| pipe.write_all(b"keep"))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        self.0.wait().ok();
    }
}

/// The guard's own side.
pub async fn stand_guard(state: &Path) -> anyhow::Result<()> {
    let dismissed = io::stdin().read(&mut [0; 4])? > 0;
    if dismissed { Ok(()) } else { down(state).await }
}
