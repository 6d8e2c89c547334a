//! The journal entries of a log that cannot take them, kept so that the journal can move on.

use std::path::{Path, PathBuf};

use crate::error::{Damage, Flaw, Result};
use crate::format::journal::Entry;
use crate::fs::Disk;

pub(crate) const SAVED_PREFIX: &str = "strandline.saved-";
/// The size of the largest journal.
const SAVED_BYTES_MAX: u64 = 4 << 30;
/// Stands for no entries, whatever file an earlier failure has left.
const NOTHING: u32 = 0;

pub(crate) fn saved_path(root: &Path, generation: u64) -> PathBuf {
    root.join(format!("{SAVED_PREFIX}{generation}"))
}

/// Durably saves the entries of one generation. Returns the checksum for the log's record.
/// Having none takes no file.
pub(crate) fn save(disk: &Disk, root: &Path, entries: &[Entry]) -> Result<u32> {
    let Some(first) = entries.first() else {
        return Ok(NOTHING);
    };
    let mut stream = Vec::new();
    for entry in entries {
        stream.extend(entry.place.encode(entry.bytes.len()));
        stream.extend_from_slice(&entry.bytes);
    }
    disk.replace(&saved_path(root, first.place.generation), |file| {
        file.write(&stream, 0)
    })?;
    disk.sync_dir(root)?;
    Ok(checksum(&stream))
}

pub(crate) fn load_saved(
    disk: &Disk,
    root: &Path,
    generation: u64,
    crc: u32,
) -> Result<Vec<Entry>> {
    if crc == NOTHING {
        return Ok(Vec::new());
    }
    let path = saved_path(root, generation);
    let damage = |flaw| Damage::new(&path, 0u64, flaw);
    let stream = disk
        .read(&path, SAVED_BYTES_MAX)?
        .ok_or_else(|| damage(Flaw::Missing))?;
    let entries = (checksum(&stream) == crc).then(|| Entry::decode_all(stream.into()));
    Ok(entries.flatten().ok_or_else(|| damage(Flaw::Checksum))?)
}

fn checksum(stream: &[u8]) -> u32 {
    crc32c::crc32c(stream).max(NOTHING + 1)
}
