//! Puts a compacted segment's files in place, once the state has recorded it.

use std::path::Path;

use crate::disk::{Disk, Reshuffle};
use crate::error::Result;
use crate::segment::{Listing, aborts_path, drafts};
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
    if record.compacted.swapping.is_some() {
        let swap = swap_of(disk, dir, record)?;
        swap.rename(disk)?;
        swap.remove(disk)?;
        disk.ensure_dir(dir)?;
        disk.sync_dir(dir)?;
        record.compacted.swapping = None;
    }
    Ok(())
}
