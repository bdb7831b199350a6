//! Unpacks the distribution's packages into a folder. Nothing is installed on the host.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tokio::process::Command;

use crate::{Draft, cache, output};

/// The folder in the cache with one package, and what the host lacks of its dependencies.
pub async fn fetch(package: &str) -> anyhow::Result<PathBuf> {
    let root = cache().join(package);
    if !root.exists() {
        let draft = Draft::new()?;
        fs::create_dir(draft.path().join("root"))?;
        unpack(&[package], &draft.path().join("root"), &draft.path().join("apt")).await?;
        draft.publish("root", &root)?;
    }
    Ok(root)
}

/// apt works in folders of ours, so it needs no root. It checks the distribution's signatures.
pub async fn unpack(packages: &[&str], root: &Path, scratch: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(scratch.join("lists/partial"))?;
    fs::create_dir_all(scratch.join("archives/partial"))?;
    // The host's hooks are for its own package lists, and must not run for ours.
    let settings = scratch.join("apt.conf");
    fs::write(
        &settings,
        "#clear APT::Update;\n#clear DPkg;\nDebug::NoLocking true;\nAPT::Sandbox::User root;\n",
    )?;
    let apt = || {
        let mut apt = Command::new("apt-get");
        apt.arg("--config-file").arg(&settings).arg("--quiet").arg("--yes");
        apt.arg(format!("--option=Dir::State::Lists={}", scratch.join("lists").display()));
        apt.arg(format!("--option=Dir::Cache={}", scratch.display()));
        apt
    };
    // One of the host's sources may fail. If it is a needed one, the next command says so.
    let updated = output(apt().arg("update")).await;
    let download = output(
        apt()
            .args(["install", "--reinstall", "--download-only", "--no-install-recommends"])
            .args(packages),
    )
    .await;
    download.map_err(|error| updated.err().unwrap_or(error))?;

    for archive in fs::read_dir(scratch.join("archives"))? {
        let archive = archive?.path();
        if archive.extension().is_some_and(|extension| extension == "deb") {
            let script = r#"dpkg-deb --fsys-tarfile "$1" | tar --extract --keep-directory-symlink --directory "$2""#;
            output(Command::new("sh").args(["-c", script, "sh"]).arg(&archive).arg(root)).await?;
        }
    }
    Ok(())
}
