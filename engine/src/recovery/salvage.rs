//! Saves the sound start of a failed or damaged log, so that it can be served again.

use std::path::Path;

use super::aside::set_aside;
use super::indexes::store_indexes;
use super::plan::{Checked, SalvagePlan, check_segments};
use super::replay::{replay, rewrite_past};
use super::unsynced::Unsynced;
use crate::error::{Error, Result};
use crate::format::journal::Entry;
use crate::fs::Disk;
use crate::ids::Offset;
use crate::log::meta::{LogMeta, RecoverySource, extend};
use crate::log::segment::Listing;

/// One step of [`check_segments`]. If more steps follow, it stores the indexes that it has
/// rebuilt, so that they do not pile up in memory.
pub(crate) fn truncate_at_first_flaw(
    disk: &Disk,
    dir: &Path,
    meta: &mut LogMeta,
    from: Offset,
    budget: u64,
) -> Result<Checked> {
    let checked = check_segments(disk, dir, meta, from, budget)?;
    if let Checked::UpTo(_) = checked {
        sync_with_indexes(disk, dir, meta, Unsynced::default())?;
    }
    Ok(checked)
}

/// Returns the metadata of all that can be kept, having synced that much and set the rest aside.
/// `entries` are the log's journal entries, or `None` if `checked` has been ended at a flaw.
pub(crate) fn salvage(
    disk: &Disk,
    dir: &Path,
    checked: LogMeta,
    entries: Option<&[Entry]>,
) -> Result<LogMeta> {
    let SalvagePlan { mut meta, tail } = SalvagePlan::of(disk, dir, checked.clone(), entries)?;
    let mut unsynced = Unsynced::default();
    disk.ensure_dir(dir)?;
    if let Some((tail, entries)) = tail.zip(entries) {
        let unwritable = Error::damage_in(replay(disk, dir, &tail))?;
        let listing = Listing::of(disk, dir)?;
        if unwritable.is_some() {
            // An unreadable block cannot be written in part. Only what the files hold now is kept.
            meta = checked;
            extend(
                disk,
                dir,
                &listing,
                &mut meta,
                RecoverySource::Journal(entries),
            )?;
        }
        rewrite_past(
            disk,
            dir,
            &listing,
            tail.recovery_point,
            &meta,
            &mut unsynced,
        )?;
    }
    sync_with_indexes(disk, dir, &mut meta, unsynced)?;
    set_aside(disk, dir, &Listing::of(disk, dir)?, &meta)?;
    (meta.aside.pending_from, meta.quarantine, meta.saved_entries) = (None, None, None);
    Ok(meta)
}

fn sync_with_indexes(
    disk: &Disk,
    dir: &Path,
    meta: &mut LogMeta,
    mut unsynced: Unsynced,
) -> Result<()> {
    store_indexes(disk, dir, meta, &mut unsynced);
    unsynced.sync(disk)
}
