//! Carries out the plan for one log that the manifest has.

use std::io::IoSlice;
use std::path::Path;

use super::aside::note_aside_files;
use super::indexes::{rebuild_short_indexes, store_indexes};
use super::plan::{LogPlan, Tail, Verdict, swap_of};
use super::trim::needs_trim;
use super::unsynced::Unsynced;
use crate::error::Result;
use crate::format::journal::Entry;
use crate::fs::{Access, Disk, RenamePlan};
use crate::log::meta::{LogMeta, LogPosition, Loss, is_padded};
use crate::log::segment::{Listing, log_path};
use crate::report::{Finding, Report};

/// A log whose files hold all that its metadata says, though they may hold more.
pub(super) struct Applied {
    pub meta: LogMeta,
    pub unsynced: Unsynced,
    pub needs_trim: bool,
}

/// Drops nothing: what lies past the log's new end is left for [`trim`](super::trim), once the
/// manifest has that end. Changes nothing if the plan has found the log damaged.
pub(super) fn apply(
    disk: &Disk,
    dir: &Path,
    plan: LogPlan,
    report: &mut Report,
) -> Result<Applied> {
    let (mut meta, listing, mut unsynced) = (plan.meta, plan.listing, Unsynced::default());
    let name = meta.name.clone();
    match plan.verdict {
        Verdict::Sound => {}
        Verdict::Truncating => report.push(Finding::CutFinished { name }),
        Verdict::Torn { at, dropped_bytes } => {
            report.push(Finding::TornTail {
                name,
                at,
                dropped_bytes,
            });
            meta.note_loss(Loss::Torn);
            meta.is_truncating = true;
        }
        Verdict::Quarantined(at) | Verdict::Short(at) | Verdict::Unreadable(at) => {
            return Err(at.into());
        }
    }
    apply_swap(disk, dir, &plan.swap, &mut meta)?;
    if let Some(tail) = &plan.tail {
        replay(disk, dir, tail)?;
        rewrite_past(
            disk,
            dir,
            &listing,
            tail.recovery_point,
            &meta,
            &mut unsynced,
        )?;
    }
    meta.saved_entries = None;
    rebuild_short_indexes(disk, dir, &listing, &mut meta, report)?;
    store_indexes(disk, dir, &mut meta, &mut unsynced);
    note_aside_files(disk, dir, &listing, &mut meta);
    Ok(Applied {
        needs_trim: needs_trim(&meta, &listing),
        meta,
        unsynced,
    })
}

/// Finishes, durably, a swap that a crash or a failure interrupted.
pub(crate) fn finish_swap(disk: &Disk, dir: &Path, meta: &mut LogMeta) -> Result<()> {
    apply_swap(disk, dir, &swap_of(disk, dir, meta)?, meta)
}

fn apply_swap(disk: &Disk, dir: &Path, swap: &RenamePlan, meta: &mut LogMeta) -> Result<()> {
    if meta.compacted.swapping.is_some() {
        swap.rename(disk)?;
        swap.remove(disk)?;
        disk.ensure_dir(dir)?;
        disk.sync_dir(dir)?;
        meta.compacted.swapping = None;
    }
    Ok(())
}

/// Writes the journal's entries to their segments, creating any that is missing.
pub(super) fn replay(disk: &Disk, dir: &Path, tail: &Tail) -> Result<()> {
    let adjoin =
        |a: &Entry, b: &Entry| (a.place.segment, a.end()) == (b.place.segment, b.place.position);
    for run in tail.entries.chunk_by(adjoin) {
        let place = run[0].place;
        let mut pieces: Vec<_> = run.iter().map(|entry| IoSlice::new(&entry.bytes)).collect();
        let file = disk.open(&log_path(dir, place.segment), Access::Create)?;
        file.write_vectored(&mut pieces, place.position.into())?;
    }
    Ok(())
}

/// Writes again all that is kept past the old recovery point. After a failed sync those pages read well
/// and look clean, but have not reached the device, and no later sync would take them there.
/// It also takes the padding of direct writes off.
pub(super) fn rewrite_past(
    disk: &Disk,
    dir: &Path,
    listing: &Listing,
    recovery_point: LogPosition,
    meta: &LogMeta,
    unsynced: &mut Unsynced,
) -> Result<()> {
    for segment in meta
        .segments()
        .filter(|segment| segment.base >= recovery_point.segment)
    {
        let start = if segment.base == recovery_point.segment {
            recovery_point.position
        } else {
            0
        };
        let has_padding = match segment.base == meta.active.base {
            true => is_padded(disk, dir, listing, segment)?,
            false => listing.log_len(segment.base) > segment.len.into(),
        };
        if start < segment.len || has_padding {
            let (path, range) = (
                log_path(dir, segment.base),
                start.into()..segment.len.into(),
            );
            let file = disk.open(&path, Access::Write)?;
            file.copy_from(&file, range.clone(), start.into())?;
            if has_padding {
                file.set_len(segment.len.into())?;
            }
            file.start_writeback(range);
            unsynced.file(path);
        }
    }
    if meta.end() != recovery_point {
        unsynced.dir(dir);
    }
    Ok(())
}
