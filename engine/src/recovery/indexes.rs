//! Brings a log's index files in line with its metadata.

use std::path::Path;

use super::unsynced::Unsynced;
use crate::error::Result;
use crate::fs::{Access, Disk, must_exist};
use crate::log::meta::{Audit, Depth, LogMeta};
use crate::log::segment::{Listing, Scanner, index_path, log_path, time_index_path};
use crate::report::{Finding, Report};

/// An index of the right length but with wrong contents is found, and rebuilt, on first use.
pub(super) fn rebuild_short_indexes(
    disk: &Disk,
    dir: &Path,
    listing: &Listing,
    meta: &mut LogMeta,
    report: &mut Report,
) -> Result<()> {
    let (offsets, config) = (meta.offsets.clone(), meta.config);
    let extents: Vec<_> = meta.extents().collect();
    for (segment, extent) in meta.segments_mut().zip(extents) {
        let (base, len) = (segment.base, segment.len);
        let audit = |depth| {
            let path = log_path(dir, base);
            let file = must_exist(&path, disk.open(&path, Access::Read))?;
            let scanner = Scanner::over(file, 0, len.into());
            Audit::of(scanner, extent, &offsets, &config, depth).map(|audit| audit.sound)
        };
        let [index_len, time_index_len] =
            [&listing.indexes, &listing.time_indexes].map(|lens| lens.get(&base).copied());
        segment.note_index_lens(index_len, time_index_len);
        if index_len.unwrap_or(0) < segment.index.stored().len() {
            segment.index = audit(Depth::Headers)?.index;
            let path = index_path(dir, base);
            report.push(Finding::IndexRebuilt { path });
        }
        if time_index_len.unwrap_or(0) < segment.time_index.stored().len() {
            // Only its CRC vouches for a batch's timestamp.
            segment.time_index = audit(Depth::EveryByte)?.time_index;
            let path = time_index_path(dir, base);
            report.push(Finding::IndexRebuilt { path });
        }
    }
    Ok(())
}

/// An index that cannot be written stays in memory, for a checkpoint to try again.
pub(super) fn store_indexes(disk: &Disk, dir: &Path, meta: &mut LogMeta, unsynced: &mut Unsynced) {
    let (active, end) = (meta.active.base, meta.offsets.end);
    let mut has_stored = false;
    for segment in meta.segments_mut() {
        let is_sealed = segment.base != active;
        if segment.has_indexes_to_store(is_sealed) {
            let files = segment.store_indexes(disk, dir, (segment.len, end), is_sealed);
            for file in files.into_iter().flatten() {
                unsynced.file(file.path().to_owned());
            }
            has_stored = true;
        }
    }
    if has_stored {
        unsynced.dir(dir);
    }
}
