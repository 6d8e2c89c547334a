//! Removes indexes, and whole logs.

use std::io::ErrorKind;
use std::path::Path;

use crate::error::Result;
use crate::fs::{Disk, if_present};
use crate::ids::Offset;
use crate::log::segment::{index_path, time_index_path};

/// Removes Kafka's indexes of a segment that we go on to write. They would fall behind, and Kafka
/// would take the segment for older than it is.
pub(super) fn remove_indexes(disk: &Disk, dir: &Path, base: Offset) -> Result<()> {
    disk.remove_file(&time_index_path(dir, base))?;
    disk.remove_file(&index_path(dir, base))
}

/// Removes a deleted log's directory. The caller syncs its parent afterwards.
pub(crate) fn remove_log_dir(disk: &Disk, dir: &Path) -> Result<()> {
    disk.expendable().forget(dir);
    let entries = if_present(disk.list(dir))?.unwrap_or_default();
    for entry in entries.into_iter().filter(|entry| !entry.is_dir) {
        disk.remove_file(&dir.join(entry.name))?;
    }
    // The removals must be durable even if the directory's is not, or does not happen.
    if_present(disk.sync_dir(dir))?;
    match disk.remove_dir(dir) {
        // A directory inside it is somebody else's.
        Err(error) if error.is_io(ErrorKind::DirectoryNotEmpty) => Ok(()),
        result => result,
    }
}
