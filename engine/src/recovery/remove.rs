//! Removes a log's files.

use std::io::ErrorKind;
use std::path::Path;

use crate::error::Result;
use crate::fs::{Disk, if_present};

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
