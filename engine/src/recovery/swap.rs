//! Puts a compacted segment's files in place, once the state has recorded it.

use std::path::Path;

use super::trim::aside_path;
use crate::disk::{Disk, Reshuffle};
use crate::error::Result;
use crate::ids::Offset;
use crate::segment::{Listing, aborts_path, drafts, log_path};
use crate::state::LogRecord;

/// What is left to do of the swap that `record` has under way. Any part of it can be done again,
/// in any order, as the drafts were durable before the record was.
pub(crate) fn swap_of(disk: &Disk, dir: &Path, record: &LogRecord) -> Result<Reshuffle> {
    let mut swap = Reshuffle::default();
    let Some(base) = record.compacted.swapping else {
        return Ok(swap);
    };
    let (drafts, end) = (drafts(dir, base), record.end_of(record.segment_of(base)));
    for (own, name) in Listing::of(disk, dir)?.files {
        let path = dir.join(name);
        if let Some(draft) = drafts.iter().find(|(draft, _)| *draft == path) {
            swap.renames.push(draft.clone());
        } else if (base < own && own < end) || path == aborts_path(dir, base) {
            swap.removals.push(path);
        }
    }
    Ok(swap)
}

/// Finishes, durably, a swap that a crash or a failure interrupted.
pub(crate) fn finish_swap(disk: &Disk, dir: &Path, record: &mut LogRecord) -> Result<()> {
    if let Some(base) = record.compacted.swapping {
        set_aside_if_draft_is_lost(disk, dir, record, base)?;
        let swap = swap_of(disk, dir, record)?;
        swap.rename(disk)?;
        swap.remove(disk)?;
        disk.ensure_dir(dir)?;
        disk.sync_dir(dir)?;
        record.compacted.swapping = None;
    }
    Ok(())
}

/// If the draft was lost rather than renamed, the old segment would pass for the new one, which
/// has no index of the aborted records that it dropped. So the old ones are kept under other
/// names, and the new one is then found missing.
fn set_aside_if_draft_is_lost(
    disk: &Disk,
    dir: &Path,
    record: &LogRecord,
    base: Offset,
) -> Result<()> {
    let (listing, new) = (Listing::of(disk, dir)?, record.segment_of(base));
    let [(draft, _), ..] = drafts(dir, base);
    let has_draft = (listing.files.iter()).any(|(_, name)| dir.join(name) == draft);
    if has_draft || listing.log_len(base) == u64::from(new.len) {
        return Ok(());
    }
    for (&old, _) in listing.logs.range(base..record.end_of(new)).rev() {
        let aside = aside_path(dir, record.generation, old, 0);
        disk.rename(&log_path(dir, old), &aside)?;
    }
    Ok(())
}
