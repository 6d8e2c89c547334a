//! Making files cold, and telling whether a read found them so.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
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

/// Drops the clean pages of the files in a folder that is in use. It syncs nothing, which would
/// hold up the writers, and passes over a file that has just been deleted.
pub fn drop_clean_pages(dir: &Path) -> io::Result<()> {
    fs::read_dir(dir)?.try_for_each(|entry| match File::open(entry?.path()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        file => Ok(fadvise(file?, 0, None, Advice::DontNeed)?),
    })
}

/// What this process has had read from devices so far, if the kernel counts that.
pub fn fetched_bytes() -> Option<u64> {
    field("/proc/self/io", "read_bytes")?.parse().ok()
}
