//! Fetches pinned programs from conda-forge into a cache, and runs programs.

pub mod apt;
mod cloud_init;
mod command;
mod packages;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use tempfile::TempDir;

pub use cloud_init::CloudInit;
pub use command::{output, output_for};
pub use packages::*;

const READ_TIMEOUT: Duration = Duration::from_secs(60);
const ATTEMPTS: u32 = 3;

/// `$XDG_CACHE_HOME/slipway`, or `~/.cache/slipway`.
pub fn cache() -> PathBuf {
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    env::var_os("XDG_CACHE_HOME")
        .filter(|set| !set.is_empty())
        .map_or_else(home, PathBuf::from)
        .join("slipway")
}

/// A folder in the cache that is being filled. It is removed unless it is published.
pub struct Draft(TempDir);

impl Draft {
    pub fn new() -> io::Result<Self> {
        fs::create_dir_all(cache())?;
        Ok(Self(TempDir::with_prefix_in(".draft-", cache())?))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Makes its folder `part` appear at `destination`, whole. Another process may have been
    /// faster.
    pub fn publish(self, part: &str, destination: &Path) -> io::Result<()> {
        fs::rename(self.path().join(part), destination)
            .or_else(|error| if destination.exists() { Ok(()) } else { Err(error) })
    }
}

/// One file of conda-forge's `linux-64` channel.
pub struct Package {
    pub file: &'static str,
    sha256: &'static str,
}

impl Package {
    /// Where one of its programs is, once it has been fetched.
    pub fn program(&self, name: &str) -> PathBuf {
        self.folder().join("bin").join(name)
    }

    fn folder(&self) -> PathBuf {
        cache().join(self.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2"))
    }

    async fn fetch(&self) -> anyhow::Result<()> {
        eprintln!("fetching {}", self.file);
        let mut archive = self.download().await;
        for _ in 1..ATTEMPTS {
            if archive
                .as_ref()
                .is_err_and(|error| error.downcast_ref().and_then(reqwest::Error::status).is_none())
            {
                archive = self.download().await;
            }
        }
        let archive = archive?;
        self.verify(&archive)?;
        let (file, folder) = (self.file, self.folder());
        let unpack = move || {
            let draft = Draft::new()?;
            fs::write(draft.path().join(file), archive)?;
            rattler_package_streaming::fs::extract(
                &draft.path().join(file),
                &draft.path().join("unpacked"),
            )?;
            Ok(draft.publish("unpacked", &folder)?)
        };
        tokio::task::spawn_blocking(unpack).await?
    }

    async fn download(&self) -> anyhow::Result<Vec<u8>> {
        let channel =
            Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(cache()))?;
        let url = channel.platform_url(Subdir::Linux64).join(self.file)?;
        let client = reqwest::Client::builder()
            .connect_timeout(READ_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .build()?;
        Ok(client.get(url).send().await?.error_for_status()?.bytes().await?.into())
    }

    fn verify(&self, archive: &[u8]) -> anyhow::Result<()> {
        let actual = sha256(archive);
        ensure!(actual == self.sha256, "its SHA-256 is {actual} instead of {}", self.sha256);
        Ok(())
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// Fetches those of the packages that the cache lacks.
pub async fn fetch(packages: &[&Package]) -> anyhow::Result<()> {
    ensure!(
        (env::consts::OS, env::consts::ARCH) == ("linux", "x86_64"),
        "the test bed needs Linux on x86-64"
    );
    let missing = packages.iter().filter(|package| !package.folder().exists());
    let fetches = missing.map(async |package| {
        package.fetch().await.with_context(|| format!("cannot fetch {}", package.file))
    });
    futures::future::try_join_all(fetches).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_with_another_checksum_is_refused() {
        let error = ETCD.verify(b"something else").unwrap_err();
        assert!(error.to_string().ends_with(ETCD.sha256));
    }
}
