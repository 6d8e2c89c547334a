//! Room to measure in: temporary folders, and the space for them.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use tempfile::TempDir;

use crate::units::size;

/// A new folder in `parent`, which is removed when this is dropped.
pub fn folder(parent: &Path) -> Result<TempDir> {
    TempDir::with_prefix_in("strandline-bench-", parent)
        .with_context(|| format!("cannot create a folder in {}", parent.display()))
}

/// The same, for folders that ext4 is to place apart from one another, as after `chattr +T`.
///
/// Without a journal, ext4 steps over every nearby inode that was deleted in the last minute each
/// time that it makes a file. A trial would be timed on the removal of the one before it.
pub fn spreading_folder(parent: &Path) -> Result<TempDir> {
    let folder = folder(parent)?;
    let handle = File::open(&folder)?;
    // Other file systems refuse the flag, and do not need it.
    let _ = ioctl_getflags(&handle).and_then(|it| ioctl_setflags(&handle, it | IFlags::TOPDIR));
    Ok(folder)
}

/// What a user without privileges may still write under `dir`, which need not exist yet.
pub fn free_bytes(dir: &Path) -> Result<u64> {
    let space = rustix::fs::statvfs(nearest_existing(dir))
        .with_context(|| format!("cannot tell how much is free in {}", dir.display()))?;
    // A file system without a size, such as ramfs, gives zeroes.
    Ok(match space.f_blocks {
        0 => u64::MAX,
        _ => space.f_bavail.saturating_mul(space.f_frsize),
    })
}

/// Fails, naming both amounts, unless `needed` bytes are free under `dir`.
pub fn require_free(dir: &Path, needed: u64) -> Result<()> {
    let free = free_bytes(dir)?;
    ensure!(
        free >= needed,
        "not enough space in {}: {} is free, and this needs {}",
        dir.display(),
        size(free),
        size(needed)
    );
    Ok(())
}

pub fn nearest_existing(dir: &Path) -> &Path {
    let found = dir.ancestors().find(|path| path.exists());
    found.unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_yet_to_be_made_has_its_parents_space() {
        let parent = tempfile::tempdir().unwrap();
        let dir = parent.path().join("not/yet");
        require_free(&dir, 1).unwrap();
        let refusal = require_free(&dir, 1 << 62).unwrap_err().to_string();
        assert!(refusal.contains("needs 4611686.0 TB"), "{refusal}");
    }
}
