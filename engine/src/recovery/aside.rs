//! Keeps the bytes that a salvage or an adoption drops, until they are discarded.

use std::path::{Path, PathBuf};

use super::remove::remove_files;
use crate::disk::{Access, Disk};
use crate::error::Result;
use crate::ids::Offset;
use crate::segment::{Listing, log_path};
use crate::state::LogRecord;

/// Ends in no suffix of Kafka's, which would stop a broker.
pub(crate) const ASIDE_PREFIX: &str = "strandline.aside-";

pub(super) fn aside_path(dir: &Path, generation: u64, base: Offset, position: u32) -> PathBuf {
    dir.join(format!("{ASIDE_PREFIX}{generation}-{base}-{position}"))
}

/// Keeps the bytes that `record` lacks under other names, durably.
pub(super) fn set_aside(
    disk: &Disk,
    dir: &Path,
    listing: &Listing,
    record: &LogRecord,
) -> Result<()> {
    let aside = |base, position| aside_path(dir, record.generation, base, position);
    let active = &record.active;
    let rest = u64::from(active.len)..listing.log_len(active.base);
    if !rest.is_empty() {
        let file = disk.open(&log_path(dir, active.base), Access::Read)?;
        disk.replace(&aside(active.base, active.len), |copy| {
            copy.copy_from(&file, rest, 0)
        })?;
    }
    // Any segment that the record lacks: the first too, if the log has had to start again.
    for &base in listing
        .logs
        .keys()
        .filter(|&&base| record.segment_of(base).base != base)
    {
        disk.rename(&log_path(dir, base), &aside(base, 0))?;
    }
    disk.sync_dir(dir)
}

pub(crate) fn discard_set_aside(disk: &Disk, dir: &Path) -> Result<()> {
    remove_files(disk, dir, ASIDE_PREFIX)
}
