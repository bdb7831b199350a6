//! A machine's mounts. Paths are relative to the machine's folder until it has entered its root.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::symlink,
    path::Path,
};

use anyhow::Context;
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
    unistd::pivot_root,
};

use crate::cgroups;

/// The kubelet insists on these values. They are the host's to set, so it is shown plain files.
const GLOBAL_SETTINGS: [(&str, u32); 6] = [
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/keys/root_maxbytes", 25_000_000),
];

/// Whether the state folder's file system can be the writable layer of an overlay.
pub fn check(state: &Path) -> anyhow::Result<()> {
    leave_host()?;
    let probe = state.join("probe");
    fs::create_dir_all(&probe)?;
    env::set_current_dir(&probe)?;
    let mounted = overlay("/usr", "usr").and_then(|()| Ok(umount2("usr", MntFlags::empty())?));
    fs::remove_dir_all(probe)?;
    mounted.context(
        "the state folder must be on a file system that overlays can write to, such as ext4",
    )
}

pub fn enter_root() -> anyhow::Result<()> {
    leave_host()?;
    bind("root", "root")?;
    // Writable, as the kubelet creates /usr/libexec/kubernetes.
    overlay("image/usr:/usr", "root/usr")?;
    bind_read_only("release/bin", "root/opt/bin")?;
    bind_read_only("image/images", "root/opt/images/all")?;
    bind_read_only("release/images", "root/opt/images/control-plane")?;
    if Path::new("/etc/alternatives").exists() {
        bind_read_only("/etc/alternatives", "root/etc/alternatives")?;
    }
    fresh("tmpfs", "root/run", "")?;
    devices()?;
    system()?;
    processes()?;

    env::set_current_dir("root")?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    env::set_current_dir("/")?;
    change("/", MsFlags::MS_REC | MsFlags::MS_SHARED)
}

/// From here on, no mount reaches the host.
fn leave_host() -> anyhow::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    change("/", MsFlags::MS_REC | MsFlags::MS_PRIVATE)
}

fn devices() -> anyhow::Result<()> {
    fresh("tmpfs", "root/dev", "mode=755")?;
    for device in ["null", "zero", "full", "random", "urandom", "tty"] {
        bind(&format!("/dev/{device}"), &format!("root/dev/{device}"))?;
    }
    fresh("devpts", "root/dev/pts", "newinstance,ptmxmode=666")?;
    fresh("tmpfs", "root/dev/shm", "")?;
    // The kubelet insists on opening the kernel's log, which is the host's.
    for (target, link) in [("null", "kmsg"), ("/proc/self/fd", "fd"), ("pts/ptmx", "ptmx")] {
        symlink(target, Path::new("root/dev").join(link))?;
    }
    Ok(())
}

fn system() -> anyhow::Result<()> {
    fresh("sysfs", "root/sys", "")?;
    read_only("root/sys")?;
    let hierarchies = cgroups::hierarchies()?;
    if hierarchies.iter().any(|hierarchy| !hierarchy.folder.is_empty()) {
        fresh("tmpfs", &format!("root{}", cgroups::ROOT), "")?;
    }
    for hierarchy in hierarchies {
        let target = format!("root{}/{}", cgroups::ROOT, hierarchy.folder);
        match hierarchy.controllers.as_str() {
            "" => fresh("cgroup2", &target, "")?,
            named if named.starts_with("name=") => {
                fresh("cgroup", &target, &format!("none,{named}"))?
            }
            controllers => fresh("cgroup", &target, controllers)?,
        }
    }
    Ok(())
}

/// Only `/proc/sys/net`, which belongs to the network namespace, stays writable.
fn processes() -> anyhow::Result<()> {
    fresh("proc", "root/proc", "")?;
    bind("root/proc/sys", "root/proc/sys")?;
    bind("root/proc/sys/net", "root/proc/sys/net")?;
    read_only("root/proc/sys")?;
    for (setting, value) in GLOBAL_SETTINGS {
        let file = format!("root/run/{}", setting.replace('/', "."));
        fs::write(&file, format!("{value}\n"))?;
        bind(&file, &format!("root/proc/sys/{setting}"))?;
    }
    Ok(())
}

fn fresh(kind: &str, target: &str, options: &str) -> anyhow::Result<()> {
    fs::create_dir_all(target)?;
    mount(Some(kind), target, Some(kind), MsFlags::empty(), Some(options))
        .with_context(|| format!("cannot mount {kind} on {target}"))
}

fn overlay(layers: &str, target: &str) -> anyhow::Result<()> {
    ["upper", "work"].iter().try_for_each(fs::create_dir_all)?;
    fresh("overlay", target, &format!("lowerdir={layers},upperdir=upper,workdir=work"))
}

fn bind(source: &str, target: &str) -> anyhow::Result<()> {
    if Path::new(source).is_dir() {
        fs::create_dir_all(target)?;
    } else if !Path::new(target).exists() {
        File::create(target)?;
    }
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("cannot bind {source} on {target}"))
}

fn bind_read_only(source: &str, target: &str) -> anyhow::Result<()> {
    bind(source, target)?;
    read_only(target)
}

fn read_only(target: &str) -> anyhow::Result<()> {
    change(target, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY)
}

fn change(target: &str, flags: MsFlags) -> anyhow::Result<()> {
    mount(None::<&str>, target, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("cannot make {target} {flags:?}"))
}
