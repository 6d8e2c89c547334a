//! Listing a directory that may hold other people's files.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::fs::DirEntry;

pub(super) fn list(dir: &Path) -> io::Result<Vec<DirEntry>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let (is_dir, len) = match inspect(&entry) {
            Ok(found) => found,
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => (false, 0),
            // A failing disk must not make a segment look empty.
            Err(error) => return Err(error),
        };
        let name = entry.file_name();
        entries.push(DirEntry { name, is_dir, len });
    }
    entries.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    Ok(entries)
}

/// Whether the entry is a directory, and its length if it is a file.
fn inspect(entry: &fs::DirEntry) -> io::Result<(bool, u64)> {
    let kind = entry.file_type()?;
    let metadata = if kind.is_file() {
        entry.metadata()?
    } else if kind.is_symlink() {
        match fs::metadata(entry.path()) {
            Ok(target) => target,
            Err(error) if error.raw_os_error() == Some(libc::EIO) => return Err(error),
            // It dangles, loops, or leads where we may not go.
            Err(_) => return Ok((false, 0)),
        }
    } else {
        return Ok((kind.is_dir(), 0));
    };
    let len = if metadata.is_file() {
        metadata.len()
    } else {
        0
    };
    Ok((metadata.is_dir(), len))
}
