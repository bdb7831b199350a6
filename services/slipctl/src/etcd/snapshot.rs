//! Saves a snapshot. The file is private, and appears only when it is whole.

use std::{fs::File, io::Write, path::Path};

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{self, SHA256, SHA256_OUTPUT_LEN};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::fs::{Advice, fadvise};
use slipway_proto::etcd::SnapshotRequest;
use tempfile::NamedTempFile;

use super::{DAEMON, Proxy, folder_of};
use crate::daemons::failed;

const EVICT_EVERY_BYTES: u64 = 4 << 20;

/// Returns the file's size.
pub async fn save(mut proxy: Proxy, request: SnapshotRequest, path: &Path) -> anyhow::Result<u64> {
    let cannot_write = || format!("cannot write {}", path.display());
    // Renaming over it would replace a device or a pipe, and not write to it.
    ensure!(!path.exists() || path.is_file(), "{} is not a regular file", path.display());
    let mut draft =
        NamedTempFile::with_prefix_in(".snapshot-", folder_of(path)).with_context(cannot_write)?;
    let (mut checksum, mut evicted) = (Checksum::new(), 0);
    let style = ProgressStyle::with_template(
        "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left",
    )?;
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);

    let mut parts = proxy.snapshot(request).await.map_err(failed(DAEMON))?.into_inner();
    while let Some(part) = parts.message().await.map_err(failed(DAEMON))? {
        draft.write_all(&part.data).with_context(cannot_write)?;
        checksum.update(&part.data);
        bar.inc(part.data.len() as u64);
        bar.set_length(bar.position() + part.remaining_bytes);
        // Starts writing to disk, and reuses the pages that are there. Filling new ones for a file
        // that nobody reads soon would be most of our work. It is only advice, so it may fail.
        if bar.position() >= evicted + EVICT_EVERY_BYTES {
            fadvise(&draft, 0, None, Advice::DontNeed).ok();
            evicted = bar.position();
        }
    }
    ensure!(checksum.holds(), "the snapshot does not match its hash, and was not saved");
    let finish = || {
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder_of(path))?.sync_all()
    };
    finish().with_context(cannot_write)?;
    Ok(bar.position())
}

/// A snapshot ends with the SHA-256 of all that comes before.
struct Checksum {
    body: digest::Context,
    /// The last bytes, which are the hash unless more follow.
    tail: Vec<u8>,
}

impl Checksum {
    fn new() -> Self {
        Self { body: digest::Context::new(&SHA256), tail: Vec::new() }
    }

    fn update(&mut self, bytes: &[u8]) {
        self.tail.extend(bytes);
        let settled = self.tail.len().saturating_sub(SHA256_OUTPUT_LEN);
        self.body.update(self.tail.drain(..settled).as_slice());
    }

    fn holds(self) -> bool {
        self.body.finish().as_ref() == self.tail
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_or_shortened_snapshot_is_noticed_however_it_is_split() {
        let holds = |snapshot: &[u8], size| {
            let mut checksum = Checksum::new();
            snapshot.chunks(size).for_each(|part| checksum.update(part));
            checksum.holds()
        };
        let whole = [&[7; 100], digest::digest(&SHA256, &[7; 100]).as_ref()].concat();
        for size in [1, 31, 100, 200] {
            assert!(holds(&whole, size));
            assert!(!holds(&whole[..131], size) && !holds(&[&[8], &whole[1..]].concat(), size));
        }
        assert!(!holds(&[], 1));
    }
}
