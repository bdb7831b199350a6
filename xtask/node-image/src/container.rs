//! Container images of one uncompressed layer, as archives that containerd imports.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde_json::json;
use tar::{Builder, EntryType, Header};
use tokio::process::Command;

use crate::distribution::Usr;

const LOADER: &str = "lib64/ld-linux-x86-64.so.2";
const ENVIRONMENT: [&str; 3] = ["PATH=/bin", "LD_LIBRARY_PATH=/lib", "XTABLES_LIBDIR=/lib/xtables"];

enum Entry {
    Copy(PathBuf),
    Text(&'static str),
    Link(&'static str),
}

pub struct Container<'a> {
    pub entrypoint: Vec<&'static str>,
    entries: BTreeMap<PathBuf, Entry>,
    usr: &'a Usr,
}

impl<'a> Container<'a> {
    pub fn new(usr: &'a Usr) -> Self {
        // Kubernetes' programs need the loader, even those that `ldd` calls static.
        let entries = [(LOADER.into(), Entry::Copy(Path::new("/").join(LOADER)))].into();
        Self { entrypoint: Vec::new(), entries, usr }
    }

    /// Adds a program to `/bin`.
    pub async fn program(&mut self, source: &Path) -> anyhow::Result<()> {
        self.executable("bin", source).await
    }

    /// Adds a program or a plugin to `folder`, and its shared libraries to `/lib`.
    pub async fn executable(&mut self, folder: &str, source: &Path) -> anyhow::Result<()> {
        let listing =
            Command::new("ldd").arg(source).env("LD_LIBRARY_PATH", self.usr.libraries()).output();
        let listing = String::from_utf8(listing.await.context("cannot run ldd")?.stdout)?;
        let libraries = listing
            .lines()
            .filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (0x")?.0));
        for (folder, file) in
            libraries.map(|library| ("lib", Path::new(library))).chain([(folder, source)])
        {
            let name = file.file_name().context("a file without a name")?;
            self.entries.insert(Path::new(folder).join(name), Entry::Copy(file.into()));
        }
        Ok(())
    }

    /// Adds a shell script, with the shell and sed.
    pub async fn script(&mut self, path: &str, text: &'static str) -> anyhow::Result<()> {
        self.text(path, text);
        self.program(Path::new("/bin/sh")).await?;
        self.program(Path::new("/bin/sed")).await
    }

    pub fn text(&mut self, path: &str, text: &'static str) {
        self.entries.insert(path.into(), Entry::Text(text));
    }

    pub fn link(&mut self, path: &str, target: &'static str) {
        self.entries.insert(path.into(), Entry::Link(target));
    }

    pub fn save(&self, references: &[String], destination: &Path) -> anyhow::Result<()> {
        let mut layer = Builder::new(Vec::new());
        for (path, entry) in &self.entries {
            match entry {
                Entry::Copy(source) => append(
                    &mut layer,
                    path,
                    &fs::read(source).with_context(|| source.display().to_string())?,
                )?,
                Entry::Text(text) => append(&mut layer, path, text.as_bytes())?,
                Entry::Link(target) => {
                    layer.append_link(&mut header(EntryType::Symlink, 0), path, target)?
                }
            }
        }
        let layer = layer.into_inner()?;
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": {"Env": ENVIRONMENT, "Entrypoint": self.entrypoint},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", tools::sha256(&layer))]},
        });
        let manifest =
            json!([{"Config": "config.json", "RepoTags": references, "Layers": ["layer.tar"]}]);
        let mut archive = Builder::new(File::create(destination)?);
        append(&mut archive, "manifest.json".as_ref(), manifest.to_string().as_bytes())?;
        append(&mut archive, "config.json".as_ref(), config.to_string().as_bytes())?;
        append(&mut archive, "layer.tar".as_ref(), &layer)?;
        Ok(archive.finish()?)
    }
}

fn append(archive: &mut Builder<impl Write>, path: &Path, content: &[u8]) -> io::Result<()> {
    archive.append_data(&mut header(EntryType::Regular, content.len()), path, content)
}

fn header(kind: EntryType, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o755);
    header
}
