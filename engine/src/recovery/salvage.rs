//! Saves the sound start of a failed or damaged log, so that it can be served again.

use std::path::Path;

use super::aside::set_aside;
use super::extend::{Witness, extend};
use super::indexes::store_indexes;
use super::replay::{Unsynced, check_lengths, replay, rewrite_past};
use crate::error::{Damage, Error, Result};
use crate::format::journal::{Entry, JOURNAL_FILE};
use crate::fs::{Access, Disk};
use crate::ids::Offset;
use crate::log::meta::{Audit, Depth, Extent, LogMeta, Quarantine};
use crate::log::segment::{Listing, Scanner, log_path};

/// How far [`cut_at_first_flaw`] got.
pub(crate) enum Checked {
    /// To the mark.
    Sound,
    /// To a flaw, where the record now ends.
    Cut,
    /// To the segment of this name, which is the next to check.
    UpTo(Offset),
}

/// Whether `damage`, which took a log offline, casts doubt on the bytes before its mark. Damage
/// to the journal does not, but it kept recovery from looking for short segments.
pub(crate) fn casts_doubt(
    disk: &Disk,
    root: &Path,
    dir: &Path,
    record: &LogMeta,
    damage: &Damage,
) -> Result<bool> {
    let is_journal = damage.path == root.join(JOURNAL_FILE);
    Ok(!is_journal || check_lengths(dir, &Listing::of(disk, dir)?, record).is_err())
}

/// Checks every byte of whole segments, from the one named `from`, until `budget` bytes are
/// passed. Their indexes are rebuilt on the way.
pub(crate) fn cut_at_first_flaw(
    disk: &Disk,
    dir: &Path,
    record: &mut LogMeta,
    from: Offset,
    budget: u64,
) -> Result<Checked> {
    disk.ensure_dir(dir)?;
    let extents: Vec<_> = (record.extents())
        .filter(|extent| extent.base >= from && extent.len > 0)
        .collect();
    let mut spent = 0;
    for extent @ Extent { base, len, .. } in extents {
        if spent > budget {
            sync_with_indexes(disk, dir, record, Unsynced::default())?;
            return Ok(Checked::UpTo(base));
        }
        spent += u64::from(len);
        // A missing segment is created, and found to end too early.
        let file = disk.open(&log_path(dir, base), Access::Create)?;
        let found = file.len()?.min(len.into());
        let audit = Audit::of(
            Scanner::over(file, 0, found),
            extent,
            &record.outline,
            &record.config,
            Depth::EveryByte,
        )?;
        let sound_len = audit.sound.len;
        if let Some(segment) = record.segment_mut(base) {
            (segment.index, segment.time_index) = (audit.sound.index, audit.sound.time_index);
            segment.peak = audit.sound.peak;
        }
        if audit.damage.is_some() {
            record.cut(audit.next_base, base, sound_len);
            return Ok(Checked::Cut);
        }
    }
    Ok(Checked::Sound)
}

/// Returns the record of all that can be kept, having synced that much and set the rest aside.
/// `entries` are the log's journal entries, or `None` if the record has been cut at a flaw.
pub(crate) fn salvage(
    disk: &Disk,
    dir: &Path,
    mut record: LogMeta,
    entries: Option<&[Entry]>,
) -> Result<LogMeta> {
    let (mark, mut unsynced) = (record.end(), Unsynced::default());
    disk.ensure_dir(dir)?;
    // Past a quarantined log's mark lies only what was judged bad, or cannot be judged.
    let may_extend = matches!(record.quarantine, None | Some(Quarantine::Journal(_)));
    if let Some(entries) = entries.filter(|_| may_extend && !record.cutting) {
        // If an unreadable block stops the replay, it ends the log there too.
        Error::damage_in(replay(disk, dir, mark, entries))?;
        let witness = Witness::Journal(entries);
        let listing = Listing::of(disk, dir)?;
        extend(disk, dir, &listing, &mut record, witness)?;
        rewrite_past(disk, dir, &listing, mark, &record, &mut unsynced)?;
    }
    sync_with_indexes(disk, dir, &mut record, unsynced)?;
    set_aside(disk, dir, &Listing::of(disk, dir)?, &record)?;
    record.aside.pending_from = None;
    Ok(LogMeta {
        quarantine: None,
        saved_entries: None,
        ..record
    })
}

fn sync_with_indexes(
    disk: &Disk,
    dir: &Path,
    record: &mut LogMeta,
    mut unsynced: Unsynced,
) -> Result<()> {
    store_indexes(disk, dir, record, &mut unsynced);
    disk.sync_each(unsynced.open(disk)).into_iter().collect()
}
