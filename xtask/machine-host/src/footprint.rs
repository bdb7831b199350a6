//! What machines take up, as the kernel reports it and not as we remember it.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use hosts::Footprint;

use crate::{backend::machines_folder, cgroups};

pub fn measure(state: &Path, prefix: &str) -> anyhow::Result<Footprint> {
    let text = |path: PathBuf| fs::read_to_string(path).unwrap_or_default();
    let processes: Vec<_> =
        entries("/proc").filter(|process| text(process.join("cgroup")).contains(prefix)).collect();

    let links = |folder: PathBuf| entries(folder).filter_map(|link| fs::read_link(link).ok());
    let held =
        links("/proc/self/fd".into()).filter(|target| target.to_string_lossy().starts_with("net:"));
    let mut namespaces: HashSet<_> =
        processes.iter().flat_map(|process| links(process.join("ns"))).chain(held).collect();
    links("/proc/self/ns".into()).for_each(|ours| _ = namespaces.remove(&ours));

    let mount_ids = |table: String| {
        table
            .lines()
            .filter_map(|line| Some(line.split_once(' ')?.0.to_owned()))
            .collect::<Vec<_>>()
    };
    let inside: HashSet<_> =
        processes.iter().flat_map(|process| mount_ids(text(process.join("mountinfo")))).collect();
    let folder = machines_folder(state);
    let on_host = text("/proc/self/mountinfo".into()).matches(&*folder.to_string_lossy()).count();

    let is_ours = |cgroup: &PathBuf| {
        cgroup.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
    };
    let cgroups = cgroups::parents()?
        .into_iter()
        .flat_map(entries)
        .filter(is_ours)
        .flat_map(|top| cgroups::tree(&top));
    let counts = [
        ("processes", processes.len()),
        ("namespaces", namespaces.len()),
        ("mounts", inside.len() + on_host),
        ("cgroups", cgroups.count()),
        ("disks", entries(folder).count()),
    ];
    Ok(counts.map(|(kind, count)| (kind.into(), count)).into())
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
