//! Runs a cloud-config, in cloud-init's order.

use std::{
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Stdio,
};

use anyhow::{Context, ensure};
use hosts::{CloudConfig, WriteFile};
use slipway_kubeadm::SUCCESS_FILE;
use tokio::process::Command;
use tracing::info;

use super::Spec;

const OUTPUT: &str = "/var/log/cloud-init-output.log";
/// How much of the output's end is given as the cause of a failure.
const CAUSE_LINES: usize = 6;

pub async fn run(spec: &Spec) -> anyhow::Result<()> {
    let config = CloudConfig::of(&spec.order, &spec.instance_id)?;
    shell(&config.bootcmd).await?;
    for file in &config.write_files {
        write(file).await.with_context(|| format!("cannot write {}", file.path))?;
    }
    for (verb, path) in config.kubeadm_calls() {
        info!(command = format!("kubeadm {verb} --config {path}"), "running the bootstrap data");
    }
    shell(&config.runcmd).await?;

    let output = String::from_utf8_lossy(&fs::read(OUTPUT)?).into_owned();
    let lines: Vec<_> = output.lines().collect();
    let cause = lines[lines.len().saturating_sub(CAUSE_LINES)..].join("\n");
    ensure!(Path::new(SUCCESS_FILE).exists(), "kubeadm did not succeed: {cause}");
    Ok(())
}

/// As in cloud-init, the commands are one script, which goes on after one of them has failed.
async fn shell(commands: &[String]) -> anyhow::Result<()> {
    let script = "/var/lib/cloud-init-script";
    fs::write(script, commands.join("\n"))?;
    let output = File::options().create(true).append(true).open(OUTPUT)?;
    Command::new("sh")
        .arg(script)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output)
        .status()
        .await?;
    Ok(())
}

async fn write(file: &WriteFile) -> anyhow::Result<()> {
    let path = Path::new(&file.path);
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut opened = File::options()
        .create(true)
        .write(true)
        .append(file.append)
        .truncate(!file.append)
        .open(path)?;
    let mode = u32::from_str_radix(file.permissions.as_deref().unwrap_or("0644"), 8)
        .context("permissions")?;
    opened.set_permissions(Permissions::from_mode(mode))?;
    opened.write_all(&file.bytes()?)?;
    if let Some(owner) = &file.owner {
        ensure!(
            Command::new("chown").arg("--").arg(owner).arg(path).status().await?.success(),
            "no owner {owner}"
        );
    }
    Ok(())
}
