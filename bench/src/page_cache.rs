//! Making files cold, and telling whether a read found them so.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use rustix::fs::{Advice, fadvise};

use crate::host::field;

/// Drops the pages of a file, or of all files under a folder. It needs no privilege, and leaves
/// the kernel's caches of names and inodes as they are.
pub fn drop_cache(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| drop_cache(&entry?.path()));
    }
    let file = File::open(path)?;
    // Dirty pages would stay.
    file.sync_data()?;
    Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
}

/// What this process has had read from devices so far, if the kernel counts that.
pub fn fetched_bytes() -> Option<u64> {
    field("/proc/self/io", "read_bytes")?.parse().ok()
}
