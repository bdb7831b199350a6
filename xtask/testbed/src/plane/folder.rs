//! The state folder.

use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    net::Ipv4Addr,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use tools::{ETCD, HELM, KUBECTL};

use super::{Options, Plane, Settings, kubernetes};
use crate::built;

pub const SETTINGS: &str = "plane.json";
const FOLDERS: [&str; 7] = ["bin", "config", "data", "logs", "pids", "pki", "started"];
const FILES: [&str; 3] = ["env", "kubeconfig", "hosts.sock"];

/// Creates the folder if it holds no plane. The file keeps other commands out until it is dropped.
pub fn open(state: &Path, options: Options) -> anyhow::Result<(PathBuf, File, Settings)> {
    fs::create_dir_all(state).with_context(|| format!("cannot create {}", state.display()))?;
    let (state, lock) = lock(state)?;
    if !state.join(SETTINGS).exists() {
        let taken = FOLDERS
            .iter()
            .chain(&FILES)
            .chain(&["machines", "probe"])
            .find(|name| state.join(name).exists());
        ensure!(
            taken.is_none(),
            "{} is no state folder, and has its own {}",
            state.display(),
            taken.unwrap_or(&"")
        );
        let address = Ipv4Addr::new(
            127,
            rand::random_range(1..=254),
            rand::random(),
            rand::random_range(1..=254),
        );
        let settings = Settings {
            address,
            replicas: options.replicas.unwrap_or(1),
            simulated: options.simulated,
            openstack: options.openstack,
        };
        fs::write(state.join(SETTINGS), serde_json::to_vec_pretty(&settings)?)?;
    }
    let settings = settings(&state)?;
    ensure!(
        settings.simulated || !options.simulated,
        "the plane is up with real machines: take it down to change that"
    );
    ensure!(
        settings.openstack || !options.openstack,
        "the plane is up without OpenStack: take it down to change that"
    );
    ensure!(
        options.replicas.is_none_or(|replicas| replicas == settings.replicas),
        "the plane is up with --replicas {}: take it down to change that",
        settings.replicas
    );
    FOLDERS.iter().try_for_each(|folder| {
        DirBuilder::new().recursive(true).mode(0o700).create(state.join(folder))
    })?;
    kubernetes::write_credentials(&state, settings.address)?;
    Ok((state, lock, settings))
}

pub fn settings(state: &Path) -> anyhow::Result<Settings> {
    Ok(serde_json::from_slice(&fs::read(state.join(SETTINGS))?)?)
}

pub fn existing(state: &Path) -> anyhow::Result<Option<(PathBuf, File)>> {
    state.join(SETTINGS).exists().then(|| lock(state)).transpose()
}

fn lock(state: &Path) -> anyhow::Result<(PathBuf, File)> {
    let (state, folder) = (state.canonicalize()?, File::open(state)?);
    folder.lock()?;
    Ok((state, folder))
}

/// Removes only what a plane puts there, and the folder if that was all.
pub fn remove(state: &Path) -> anyhow::Result<()> {
    for path in FOLDERS
        .iter()
        .chain(&FILES)
        .chain(&[SETTINGS])
        .map(|name| state.join(name))
        .filter(|path| path.exists())
    {
        let removed =
            if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        removed.with_context(|| format!("cannot remove {}", path.display()))?;
    }
    fs::remove_dir(state).ok();
    Ok(())
}

pub fn write_private(path: &Path, content: &str) -> anyhow::Result<()> {
    let mut file =
        File::options().create(true).write(true).truncate(true).mode(0o600).open(path)?;
    Ok(file.write_all(content.as_bytes())?)
}

/// As one word for a shell.
pub fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

pub fn write_environment(plane: &Plane) -> anyhow::Result<()> {
    let programs = [
        KUBECTL.program("kubectl"),
        ETCD.program("etcdctl"),
        HELM.program("helm"),
        built("slipctl"),
    ];
    for program in programs {
        let link =
            plane.state.join("bin").join(program.file_name().context("a program without a name")?);
        fs::remove_file(&link).ok();
        symlink(program, link)?;
    }
    let quoted = |name| quoted(&plane.state.join(name));
    let script = format!(
        "export KUBECONFIG={}\nexport KUBECACHEDIR={}\nexport JAEGER_URL={}\nexport PATH={}:\"$PATH\"\n",
        quoted("kubeconfig"),
        quoted("data/kubectl"),
        plane.jaeger_url(),
        quoted("bin"),
    );
    Ok(fs::write(plane.state.join("env"), script)?)
}
