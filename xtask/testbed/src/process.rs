//! A process in the background, which a later command finds again by its file in `pids/`.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::process::Command;

use crate::eventually;

/// How many lines of its log explain why a process has exited.
const LAST_WORDS: usize = 8;

pub struct Process {
    state: PathBuf,
    pub name: String,
}

pub struct Usage {
    /// Since it started.
    pub cpu: Duration,
    /// Resident now.
    pub mebibytes: f64,
}

impl Process {
    pub fn new(state: &Path, name: &str) -> Self {
        Self { state: state.into(), name: name.into() }
    }

    /// Every process that has been started in the state folder.
    pub fn all(state: &Path) -> Vec<Self> {
        let files = fs::read_dir(state.join("pids")).into_iter().flatten().flatten();
        files.map(|file| Self::new(state, &file.file_name().to_string_lossy())).collect()
    }

    pub fn log(&self) -> PathBuf {
        self.state.join(format!("logs/{}.log", self.name))
    }

    /// Starts it unless it is running. It is in a process group of its own, out of reach of Ctrl-C.
    pub fn ensure(&self, command: &mut Command) -> anyhow::Result<()> {
        if self.pid().is_some() {
            return Ok(());
        }
        let log = File::options().create(true).append(true).open(self.log())?;
        if command.as_std().get_current_dir().is_none() {
            command.current_dir(&self.state);
        }
        command.process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("cannot start {}", self.name))?;
        let pid = child.id().context("it has not been waited for")?;
        fs::write(self.file("started"), start_time(&pid.to_string()).unwrap_or_default())?;
        Ok(fs::write(self.file("pids"), format!("{pid}\n"))?)
    }

    /// Its id, if it is running. The start time tells it from a stranger that got the id later.
    pub fn pid(&self) -> Option<Pid> {
        let pid = fs::read_to_string(self.file("pids")).ok()?;
        let is_it = start_time(pid.trim())? == fs::read_to_string(self.file("started")).ok()?;
        is_it.then_some(Pid::from_raw(pid.trim().parse().ok()?))
    }

    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        Ok(self.pid().map_or(Ok(()), |pid| kill(pid, signal))?)
    }

    pub async fn kill(&self) -> anyhow::Result<()> {
        self.signal(Signal::SIGKILL)?;
        self.exited(10).await
    }

    pub async fn exited(&self, seconds: u64) -> anyhow::Result<()> {
        let exited = async || {
            ensure!(self.pid().is_none(), "{} is still running", self.name);
            Ok(())
        };
        eventually(seconds, exited).await
    }

    /// Waits until `probe` succeeds. If the process exits first, fails at once with its last words.
    pub async fn ready(
        &self,
        mut probe: impl AsyncFnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let settled =
            async || if self.pid().is_some() { probe().await.map(|()| true) } else { Ok(false) };
        if eventually(90, settled).await.with_context(|| format!("{} is not ready", self.name))? {
            return Ok(());
        }
        let log = fs::read_to_string(self.log()).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        bail!(
            "{} has exited:\n{}",
            self.name,
            lines[lines.len().saturating_sub(LAST_WORDS)..].join("\n")
        )
    }

    pub fn usage(&self) -> anyhow::Result<Usage> {
        let fields = self
            .pid()
            .and_then(|pid| stat(&pid.to_string()))
            .with_context(|| format!("{} is not running", self.name))?;
        let number = |index: usize| fields[index].parse::<u64>();
        // Linux reports time in hundredths of a second, and memory in pages of 4 KiB.
        Ok(Usage {
            cpu: Duration::from_millis((number(11)? + number(12)?) * 10),
            mebibytes: number(21)? as f64 / 256.0,
        })
    }

    fn file(&self, folder: &str) -> PathBuf {
        self.state.join(folder).join(&self.name)
    }
}

/// The fields of `/proc/PID/stat` that follow the program's name.
fn stat(pid: &str) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(") ")?.1.split(' ').map(Into::into).collect())
}

/// None for a process that is gone, or dead and not yet reaped.
fn start_time(pid: &str) -> Option<String> {
    let fields = stat(pid)?;
    // The first thread of a dying process is a zombie while the others still hold its ports.
    let (state, threads, started) = (&fields[0], &fields[17], &fields[19]);
    (state != "Z" || threads != "1").then(|| started.clone())
}
