//! What a salvage of one log would drop, by those of its steps that only read.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::overlay::Overlay;
use super::survey::Survey;
use crate::error::{Damage, Error, Flaw, Result};
use crate::format::journal::Entry;
use crate::fs::{Access, Disk, View, if_present};
use crate::ids::Offset;
use crate::log::meta::{Audit, Depth, LogMeta, Quarantine};
use crate::log::segment::{Listing, Scanner, log_path};
use crate::recovery::{Witness, extend, swap_of};
use crate::volume::journal;

/// What [`Log::salvage`](crate::Log::salvage) would drop from a damaged log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Salvage {
    /// The damage that calls for it.
    pub cause: Damage,
    /// From the new end to the old, as far as that is [known](super::LogSummary::is_end_known).
    pub offsets: Range<Offset>,
    /// The files that lose bytes. Records that are still in the live journal are in none.
    pub files: Vec<DroppedBytes>,
}

/// The part of one file that a [`Salvage`] drops.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DroppedBytes {
    /// The file.
    pub path: PathBuf,
    /// The positions in it, which reach to its end.
    pub bytes: Range<u64>,
    /// Whether the file stays, and is cut short. If not, it goes as it is.
    pub is_shortened: bool,
}

/// `None` if the log needs no salvage. Its segments are read only if `has_failed` a check.
pub(super) fn preview(
    (disk, survey): (&Disk, &Survey),
    (root, dir): (&Path, &Path),
    record: &LogMeta,
    has_failed: bool,
) -> Result<Option<Salvage>> {
    let disk = swap_of(disk, dir, record)?.preview(disk);
    let listing = Listing::of(&disk, dir)?;
    let load = |crc| journal::load_saved(&disk, root, record.generation, crc);
    let (saved, bad_saved) = match record.saved_entries.map(load).transpose() {
        Err(Error::Damaged(damage)) => (Some(Vec::new()), Some(damage)),
        loaded => (loaded?, None),
    };
    let flaw = match has_failed {
        true => first_flaw(&disk, dir, record)?,
        false => None,
    };
    let is_gone = listing.logs.is_empty() && !record.cutting;
    let entries = saved.as_deref().or(survey.entries_of(record));
    let (whole, stop) = extended(&disk, dir, record, entries.unwrap_or_default())?;
    let quarantine = record.quarantine.map(|cause| cause.damage(root, dir));
    let cause = (quarantine.or_else(|| survey.journal_damage.clone()))
        .or_else(|| flaw.as_ref().map(|(damage, _)| damage.clone()))
        .or(bad_saved)
        .or(stop.filter(Damage::is_unreadable))
        .or_else(|| is_gone.then(|| missing(dir, record.first_base())));
    let Some(cause) = cause else {
        return Ok(None);
    };

    let kept = flaw.as_ref().map_or(&whole, |(_, cut)| cut);
    let mut files = dropped_segments(dir, &listing, kept);
    if flaw.is_some() && saved.is_some() {
        let path = journal::saved_path(root, record.generation);
        if let Some(file) = if_present(disk.open(&path, Access::Read))? {
            files.push(DroppedBytes {
                path,
                bytes: 0..file.len()?,
                is_shortened: false,
            });
        }
    }
    Ok(Some(Salvage {
        cause,
        offsets: kept.outline.end..whole.outline.end,
        files,
    }))
}

fn missing(dir: &Path, base: Offset) -> Damage {
    Damage::new(&log_path(dir, base), 0u64, Flaw::Missing)
}

/// The first damage before the mark, and the record once it is cut there.
fn first_flaw(disk: &Disk, dir: &Path, record: &LogMeta) -> Result<Option<(Damage, LogMeta)>> {
    for extent in record.extents().filter(|extent| extent.len > 0) {
        let (base, outline) = (extent.base, &record.outline);
        let (damage, next_base, position) =
            match if_present(disk.open(&log_path(dir, base), Access::Read))? {
                None => (Some(missing(dir, base)), outline.skip_gap(base), 0),
                Some(file) => {
                    let len = file.len()?.min(extent.len.into());
                    let (scanner, depth) = (Scanner::over(file, 0, len), Depth::EveryByte);
                    let audit = Audit::of(scanner, extent, outline, &record.config, depth)?;
                    (audit.damage, audit.next_base, audit.sound.len)
                }
            };
        if let Some(damage) = damage {
            let mut cut = record.clone();
            cut.cut(next_base, base, position);
            return Ok(Some((damage, cut)));
        }
    }
    Ok(None)
}

/// The record with all that can be vouched for past its mark, and what stops it there.
fn extended(
    disk: &Disk,
    dir: &Path,
    record: &LogMeta,
    entries: &[Entry],
) -> Result<(LogMeta, Option<Damage>)> {
    let (mut record, mut stop) = (record.clone(), None);
    if matches!(record.quarantine, None | Some(Quarantine::Journal(_))) && !record.cutting {
        let disk = Overlay::replaying(disk.backend(), dir, record.end(), entries).into_disk();
        let listing = Listing::of(&disk, dir)?;
        stop = extend(&disk, dir, &listing, &mut record, Witness::Journal(entries))?;
    }
    Ok((record, stop))
}

fn dropped_segments(dir: &Path, listing: &Listing, kept: &LogMeta) -> Vec<DroppedBytes> {
    let dropped = listing.logs.iter().filter_map(|(&base, &len)| {
        let is_shortened = base == kept.active.base;
        let from = match kept.segment_of(base).base == base {
            true if is_shortened => kept.active.len.into(),
            true => len,
            false => 0,
        };
        (from < len).then(|| DroppedBytes {
            path: log_path(dir, base),
            bytes: from..len,
            is_shortened,
        })
    });
    dropped.collect()
}
