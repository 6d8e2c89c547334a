//! Saves the sound start of a failed or damaged log, so that it can be served again.

use std::path::Path;

use super::extend::{Witness, extend};
use super::replay::{Unsynced, replay, rewrite_past, store_indexes};
use super::trim::set_aside;
use crate::disk::{Access, Disk};
use crate::error::Result;
use crate::journal::Entry;
use crate::segment::{Listing, Scanner, log_path};
use crate::state::{Audit, Depth, LogRecord, Quarantine};

/// Which bytes are in doubt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// A write or a sync failed. That is no reason to cut a last copy at some old flaw.
    PastMark,
    WholeLog,
}

/// Returns the record of the log up to its first bad batch, having synced that much and set the
/// rest aside. `entries` are its journal entries.
pub(crate) fn salvage(
    disk: &Disk,
    dir: &Path,
    mut record: LogRecord,
    entries: &[Entry],
    scope: Scope,
) -> Result<LogRecord> {
    let (mark, mut unsynced) = (record.end(), Unsynced::default());
    disk.ensure_dir(dir)?;
    let is_whole = scope == Scope::PastMark || cut_at_first_flaw(disk, dir, &mut record)?;
    // Past a quarantined log's mark lies only what was judged bad, or cannot be judged.
    let may_extend = matches!(record.quarantine, None | Some(Quarantine::Journal(_)));
    if is_whole && may_extend && !record.cutting {
        replay(disk, dir, mark, entries)?;
        let witness = Witness::Journal(entries);
        extend(disk, dir, &Listing::of(disk, dir)?, &mut record, witness)?;
        rewrite_past(disk, dir, mark, &record, &mut unsynced)?;
    }
    store_indexes(disk, dir, &mut record, &mut unsynced);
    disk.sync_each(unsynced.open(disk))
        .into_iter()
        .collect::<Result<()>>()?;
    set_aside(disk, dir, &Listing::of(disk, dir)?, &record)?;
    Ok(LogRecord {
        quarantine: None,
        saved_entries: None,
        ..record
    })
}

/// Checks every recorded byte, rebuilding the indexes on the way. Returns whether all is sound.
fn cut_at_first_flaw(disk: &Disk, dir: &Path, record: &mut LogRecord) -> Result<bool> {
    let listing = Listing::of(disk, dir)?;
    let extents: Vec<_> = record
        .segments()
        .map(|segment| (segment.base, segment.len))
        .collect();
    for (base, len) in extents.into_iter().filter(|&(_, len)| len > 0) {
        // A missing segment is created, and found to end too early.
        let file = disk.open(&log_path(dir, base), Access::Create)?;
        let scanner = Scanner::over(file, 0, listing.log_len(base).min(len.into()));
        let audit = Audit::of(
            scanner,
            (base, len),
            &record.outline,
            &record.config,
            Depth::EveryByte,
        )?;
        let sound_len = audit.sound.len;
        if let Some(segment) = record.segment_mut(base) {
            segment.index = audit.sound.index;
        }
        if audit.damage.is_some() {
            record.cut(audit.next_base, base, sound_len);
            return Ok(false);
        }
    }
    Ok(true)
}
