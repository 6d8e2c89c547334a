//! What is left of a compaction that Kafka did not finish.
//!
//! Kafka writes `.cleaned` files, renames them to `.swap` from the highest offset down, removes
//! the old segments, and drops the suffix. So a `.swap` may be the only copy of its records.

use std::path::Path;

use crate::error::{Error, Result};
use crate::fs::{Access, Disk, RenamePlan};
use crate::ids::Offset;
use crate::log::segment::{Listing, Scanner, log_path};

/// What Kafka would do on starting. The removals must be durable before the renames.
pub(super) fn unfinished_swaps(disk: &Disk, dir: &Path) -> Result<RenamePlan> {
    let listing = Listing::of(disk, dir)?;
    let first_unfinished = listing.with_suffix("cleaned").map(|(base, _)| base).min();
    let mut rename_plan = RenamePlan::default();
    let mut unsound = Vec::new();
    let is_unfinished = |base| first_unfinished.is_some_and(|first| base >= first);
    for (base, name) in listing.with_suffix("swap") {
        let (path, target) = (dir.join(name), dir.join(name).with_extension(""));
        if target == log_path(dir, base) && !is_unfinished(base) {
            let (end, is_sound) = extent(disk, &path, base)?;
            // The old segments go in order, so with the first they are all still there.
            if !is_sound && listing.logs.contains_key(&base) {
                unsound.push(base);
                continue;
            }
            let covered = (listing.files.iter()).filter(|&&(old, _)| base < old && old < end);
            (rename_plan.removals).extend(covered.map(|(_, name)| dir.join(name)));
        }
    }
    for (base, name) in listing.with_suffix("swap") {
        let path = dir.join(name);
        if is_unfinished(base) || unsound.contains(&base) {
            rename_plan.removals.push(path);
        } else if !rename_plan.removals.contains(&path) {
            let target = path.with_extension("");
            rename_plan.renames.push((path, target));
        }
    }
    Ok(rename_plan)
}

/// Where the sound batches of a segment end, and whether that is all of it.
fn extent(disk: &Disk, path: &Path, base: Offset) -> Result<(Offset, bool)> {
    let file = disk.open(path, Access::Read)?;
    let (len, mut end) = (file.len()?, base);
    let mut scanner = Scanner::over(file, 0, len);
    let mut walk = || {
        while let Some(header) = scanner.header()? {
            scanner.verify(&header)?;
            scanner.skip(&header);
            end = header.end_offset();
        }
        Ok(())
    };
    match Error::damage_in(walk())? {
        Some(damage) if damage.is_unreadable() => Err(damage.into()),
        damage => Ok((end, damage.is_none())),
    }
}
