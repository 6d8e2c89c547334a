//! Keeps the bytes that a log drops for any reason but their age, in case that was a mistake.
//!
//! Maintenance removes them in time, and a full disk at once.

use std::ops::Range;
use std::path::Path;

use super::plan::dropped_bytes;
use crate::error::{Error, Result};
use crate::format::journal::Entry;
use crate::fs::{Access, Disk};
use crate::ids::Offset;
use crate::log::meta::{LogMeta, LogPosition};
use crate::log::segment::{AsideName, Listing, log_path};

/// For a salvage or an adoption: keeps the bytes that `meta` lacks under other names, durably.
pub(super) fn set_aside(disk: &Disk, dir: &Path, listing: &Listing, meta: &LogMeta) -> Result<()> {
    for (base, bytes) in dropped_bytes(listing, meta) {
        let aside = AsideName::new(meta.generation, base, bytes.start as u32).path(dir);
        match base == meta.active.base {
            true => copy(disk, &log_path(dir, base), bytes, &aside)?,
            false => disk.rename(&log_path(dir, base), &aside)?,
        }
    }
    disk.sync_dir(dir)
}

/// For a salvage that ends a log below `recovery_point`: keeps the journal's `entries` past that, as
/// no segment may have them. The salvage syncs the directory.
pub(crate) fn set_entries_aside(
    disk: &Disk,
    dir: &Path,
    recovery_point: LogPosition,
    entries: &[Entry],
) -> Result<()> {
    let entries = Entry::all_past(entries, recovery_point.segment, recovery_point.position);
    for own in entries.chunk_by(|a, b| a.place.segment == b.place.segment) {
        let first = own[0].place;
        let aside = AsideName::journalled(first.generation, first.segment, first.position);
        let batches = Vec::from_iter(own.iter().map(|entry| &entry.bytes[..])).concat();
        disk.ensure_dir(dir)?;
        disk.replace(&aside.path(dir), |file| file.write(&batches, 0))?;
    }
    Ok(())
}

/// For a truncation that is recorded: does the same from the segment named `from` on. It can be
/// run again after a crash. Only bytes that cannot be read, or find no space, are not kept.
pub(super) fn set_truncated_aside(
    disk: &Disk,
    dir: &Path,
    meta: &LogMeta,
    from: Offset,
) -> Result<()> {
    let listing = Listing::of(disk, dir)?;
    for (&base, &len) in listing.logs.range(from..) {
        let own = Some(meta.segment_of(base)).filter(|own| own.base == base);
        let stays = own.map_or(0, |own| own.len);
        let segment = log_path(dir, base);
        let aside = AsideName::truncated(meta.generation, base, stays).path(dir);
        let kept = match u64::from(stays) {
            stays if stays >= len => continue,
            0 => disk.rename(&segment, &aside),
            // A crash while the segment was being shortened may have left zeros in its place.
            _ if listing.aside.iter().any(|name| aside.ends_with(name)) => continue,
            stays => copy(disk, &segment, stays..len, &aside),
        };
        let (log, file) = (&meta.name, aside.display());
        match kept {
            Ok(()) => tracing::warn!(%log, %file, "kept truncated records aside"),
            Err(error @ (Error::NoSpace { .. } | Error::Io { action: "read", .. })) => {
                tracing::error!(%log, %error, "cannot keep truncated records aside");
            }
            Err(error) => return Err(error),
        }
    }
    disk.sync_dir(dir)
}

fn copy(disk: &Disk, segment: &Path, range: Range<u64>, aside: &Path) -> Result<()> {
    let file = disk.open(segment, Access::Read)?;
    disk.replace(aside, |copy| copy.rescue_from(&file, range, 0).map(drop))
}

/// Brings the aside files in `listing` under the rules that remove them.
pub(crate) fn note_aside_files(disk: &Disk, dir: &Path, listing: &Listing, meta: &mut LogMeta) {
    meta.aside.note_files(&listing.aside);
    for name in &listing.aside {
        // Generations rise across all logs, so the oldest go first.
        let rank = AsideName::parse(name).map_or(0, |name| name.generation);
        disk.expendable().insert(rank, dir.join(name));
    }
}
