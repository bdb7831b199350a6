//! Network namespaces without a name.

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    path::Path,
    process::{self, Command},
    thread,
};

use anyhow::{Context, ensure};
use nix::sched::{CloneFlags, setns, unshare};

/// It lives for as long as this value, a process or a socket is in it.
pub struct Namespace(File);

impl Namespace {
    pub fn create() -> io::Result<Self> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net").map(Self)
        })
    }

    /// Sockets and processes that `work` creates are in the namespace, and stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_own_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    /// A path by which `ip` finds it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }

    /// Runs `ip` once for each line: the image's if it has one, and otherwise the host's.
    pub fn ip(&self, image: &Path, lines: &str) -> anyhow::Result<()> {
        for line in lines.lines().map(str::trim) {
            let mut ip = Command::new("ip");
            ip.args(line.split(' '));
            ip.env("PATH", format!("{0}/usr/bin:{0}/usr/sbin:/usr/bin:/usr/sbin", image.display()));
            ip.env("LD_LIBRARY_PATH", image.join("usr/lib/x86_64-linux-gnu"));
            let output = self.enter(|| ip.output()).context("cannot run ip")?;
            ensure!(
                output.status.success(),
                "ip {line}: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            );
        }
        Ok(())
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
