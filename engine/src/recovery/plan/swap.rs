//! What it takes to put a compacted segment's files in place, once the manifest has it.

use std::path::Path;

use crate::error::Result;
use crate::fs::{Access, Disk, RenamePlan};
use crate::log::meta::{LogMeta, Swapping};
use crate::log::segment::{AsideName, Listing, aborts_path, drafts, log_path};

const PIECE_BYTES: u64 = 1 << 20;

/// What is left to do of the swap that `meta` has under way. Any part of it can be done again,
/// in any order, as the drafts were durable before the manifest named them.
///
/// If the draft was lost rather than renamed, the old segment must not pass for the new one, which
/// has no index of the aborted records that it dropped. So the old ones are kept under other
/// names, and the new one is then found missing.
pub(crate) fn swap_of(disk: &Disk, dir: &Path, meta: &LogMeta) -> Result<RenamePlan> {
    let mut swap = RenamePlan::default();
    let Some(swapping @ Swapping { base, .. }) = meta.compacted.swapping else {
        return Ok(swap);
    };
    let (listing, new) = (Listing::of(disk, dir)?, meta.segment_of(base));
    let (drafts, replaced) = (drafts(dir, base), base..meta.end_of(new));
    let [(log_draft, _), ..] = &drafts;
    let has_draft = (listing.files.iter()).any(|(_, name)| dir.join(name) == *log_draft);
    let len = u64::from(new.len);
    let is_safe =
        has_draft || (listing.log_len(base) == len && is_renamed(disk, dir, swapping, len)?);

    for &(own, ref name) in listing
        .files
        .iter()
        .filter(|(own, _)| replaced.contains(own))
    {
        let path = dir.join(name);
        if let Some(draft) = drafts.iter().find(|(draft, _)| *draft == path) {
            swap.renames.push(draft.clone());
        // An empty one may be a salvage's, and must not replace what was set aside before it.
        } else if !is_safe && path == log_path(dir, own) && listing.log_len(own) > 0 {
            let aside = AsideName::new(meta.generation, own, 0).path(dir);
            swap.renames.push((path, aside));
        } else if own > base || path == aborts_path(dir, base) {
            swap.removals.push(path);
        }
    }
    Ok(swap)
}

/// Whether the `len` bytes under the segment's own name are the new ones.
fn is_renamed(disk: &Disk, dir: &Path, swapping: Swapping, len: u64) -> Result<bool> {
    if len == 0 {
        return Ok(true);
    }
    let (file, mut crc) = (disk.open(&log_path(dir, swapping.base), Access::Read)?, 0);
    for from in (0..len).step_by(PIECE_BYTES as usize) {
        let piece = file.read_or_zeros(from..len.min(from + PIECE_BYTES))?;
        crc = crc32c::crc32c_append(crc, &piece);
    }
    Ok(crc == swapping.crc)
}
