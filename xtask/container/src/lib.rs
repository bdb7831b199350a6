//! Container images of one uncompressed layer, as archives in the OCI layout.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};
use tokio::process::Command;

const LOADER: &str = "lib64/ld-linux-x86-64.so.2";

enum Entry {
    Copy(PathBuf),
    Text(String),
    Link(&'static str),
}

pub struct Container {
    /// How it is run: an OCI image's `config`.
    pub config: Value,
    entries: BTreeMap<PathBuf, Entry>,
    libraries: PathBuf,
}

impl Container {
    /// Shared libraries are looked for in `libraries`, and then where the host has them.
    pub fn new(libraries: PathBuf) -> Self {
        // Kubernetes' programs need the loader, even those that `ldd` calls static.
        let entries = [(LOADER.into(), Entry::Copy(Path::new("/").join(LOADER)))].into();
        Self { config: json!({"Env": ["PATH=/bin", "LD_LIBRARY_PATH=/lib"]}), entries, libraries }
    }

    pub fn variable(&mut self, assignment: &str) {
        self.config["Env"].as_array_mut().expect("it starts as a list").push(assignment.into());
    }

    /// Adds a program to `/bin`.
    pub async fn program(&mut self, source: &Path) -> anyhow::Result<()> {
        self.executable("bin", source).await
    }

    /// Adds a program or a plugin to `folder`, and its shared libraries to `/lib`.
    pub async fn executable(&mut self, folder: &str, source: &Path) -> anyhow::Result<()> {
        let listing =
            Command::new("ldd").arg(source).env("LD_LIBRARY_PATH", &self.libraries).output();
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
    pub async fn script(&mut self, path: &str, text: &str) -> anyhow::Result<()> {
        self.text(path, text);
        self.program(Path::new("/bin/sh")).await?;
        self.program(Path::new("/bin/sed")).await
    }

    pub fn text(&mut self, path: &str, text: &str) {
        self.entries.insert(path.into(), Entry::Text(text.into()));
    }

    pub fn link(&mut self, path: &str, target: &'static str) {
        self.entries.insert(path.into(), Entry::Link(target));
    }

    /// All its files, as a tar archive. The same files give the same bytes.
    pub fn layer(&self) -> anyhow::Result<Vec<u8>> {
        let mut layer = Builder::new(Vec::new());
        for (path, entry) in &self.entries {
            match entry {
                Entry::Copy(source) => {
                    let content = fs::read(source).with_context(|| source.display().to_string())?;
                    append(&mut layer, path, &content)?
                }
                Entry::Text(text) => append(&mut layer, path, text.as_bytes())?,
                Entry::Link(target) => {
                    layer.append_link(&mut header(EntryType::Symlink, 0), path, target)?
                }
            }
        }
        Ok(layer.into_inner()?)
    }

    pub fn save(&self, references: &[String], destination: &Path) -> anyhow::Result<()> {
        let mut archive = Builder::new(File::create(destination)?);
        let mut blob = |kind: &str, content: &[u8]| {
            let digest = tools::sha256(content);
            append(&mut archive, format!("blobs/sha256/{digest}"), content)?;
            io::Result::Ok(json!({
                "mediaType": format!("application/vnd.oci.image.{kind}"),
                "digest": format!("sha256:{digest}"),
                "size": content.len(),
            }))
        };
        let layer = blob("layer.v1.tar", &self.layer()?)?;
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": blob("config.v1+json", config.to_string().as_bytes())?,
            "layers": [layer],
        });
        let manifest = blob("manifest.v1+json", manifest.to_string().as_bytes())?;
        let named = |reference: &String| {
            let mut manifest = manifest.clone();
            manifest["annotations"] = json!({
                "io.containerd.image.name": reference,
                "org.opencontainers.image.ref.name": reference,
            });
            manifest
        };
        let manifests: Value = references.iter().map(named).collect();
        let index = json!({"schemaVersion": 2, "manifests": manifests});
        append(&mut archive, "index.json", index.to_string().as_bytes())?;
        append(&mut archive, "oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#)?;
        Ok(archive.finish()?)
    }
}

fn append(
    archive: &mut Builder<impl Write>,
    path: impl AsRef<Path>,
    content: &[u8],
) -> io::Result<()> {
    archive.append_data(&mut header(EntryType::Regular, content.len()), path, content)
}

fn header(kind: EntryType, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
