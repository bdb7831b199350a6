//! The distribution's cloud-init, for checking bootstrap data. It is never run as a service.

use std::path::PathBuf;

use tokio::process::Command;

use crate::apt;

pub struct CloudInit(PathBuf);

impl CloudInit {
    pub async fn fetch() -> anyhow::Result<Self> {
        apt::fetch("cloud-init").await.map(Self)
    }

    /// The distribution's Python, with cloud-init and the libraries that it uses.
    pub fn python(&self) -> Command {
        let own = self.0.join("usr/bin/python3");
        let mut python = Command::new(if own.exists() { own } else { "/usr/bin/python3".into() });
        python
            .env("PYTHONPATH", self.0.join("usr/lib/python3/dist-packages"))
            .env("PYTHONUTF8", "1");
        python
    }

    pub fn command(&self) -> Command {
        let mut command = self.python();
        command.args(["-m", "cloudinit.cmd.main"]);
        command
    }
}
