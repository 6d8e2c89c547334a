//! What can be kept of a failed or damaged log.

use std::ops::Range;
use std::path::Path;

use super::log::find_short_segment;
use super::tail::Tail;
use crate::error::{Damage, Flaw, Result};
use crate::format::journal::{Entry, JOURNAL_FILE};
use crate::fs::{Access, Disk, if_present};
use crate::ids::Offset;
use crate::log::meta::{Audit, Depth, Extent, LogMeta};
use crate::log::segment::{Listing, Scanner, Segment, log_path};

/// How far [`check_segments`] got.
pub(crate) enum Checked {
    /// To the recovery point.
    Sound,
    /// To this flaw, where the log now ends.
    Truncated(Damage),
    /// To the segment of this name, which is the next to check.
    UpTo(Offset),
}

/// Whether `damage`, which took a log offline, casts doubt on the bytes before its recovery point.
/// Damage to the journal does not, but it kept recovery from reporting a short segment.
pub(crate) fn casts_doubt(
    disk: &Disk,
    root: &Path,
    dir: &Path,
    meta: &LogMeta,
    damage: &Damage,
) -> Result<bool> {
    let is_journal = damage.path == root.join(JOURNAL_FILE);
    Ok(!is_journal || find_short_segment(dir, &Listing::of(disk, dir)?, meta).is_some())
}

/// Checks every byte of whole segments, from the one named `from`, until `budget` bytes are
/// passed. They get new indexes in `meta`, which is ended at the first flaw.
pub(crate) fn check_segments(
    disk: &Disk,
    dir: &Path,
    meta: &mut LogMeta,
    from: Offset,
    budget: u64,
) -> Result<Checked> {
    let extents: Vec<_> = (meta.extents())
        .filter(|extent| extent.base >= from && extent.len > 0)
        .collect();
    let mut spent = 0;
    for extent @ Extent { base, len, .. } in extents {
        if spent > budget {
            return Ok(Checked::UpTo(base));
        }
        spent += u64::from(len);
        let audit = audit(disk, dir, meta, extent)?;
        let sound_len = audit.sound.len;
        if let Some(segment) = meta.segment_mut(base) {
            (segment.index, segment.time_index) = (audit.sound.index, audit.sound.time_index);
            segment.peak = audit.sound.peak;
        }
        if let Some(damage) = audit.damage {
            meta.truncate(audit.next_base, base, sound_len);
            return Ok(Checked::Truncated(damage));
        }
    }
    Ok(Checked::Sound)
}

fn audit(disk: &Disk, dir: &Path, meta: &LogMeta, extent: Extent) -> Result<Audit> {
    let (path, offsets) = (log_path(dir, extent.base), &meta.offsets);
    let Some(file) = if_present(disk.open(&path, Access::Read))? else {
        return Ok(Audit {
            sound: Segment::empty(extent.base),
            next_base: offsets.skip_gap(extent.base),
            damage: Some(Damage::new(&path, 0u64, Flaw::Missing)),
        });
    };
    let len = file.len()?.min(extent.len.into());
    let scanner = Scanner::over(file, 0, len);
    Audit::of(scanner, extent, offsets, &meta.config, Depth::EveryByte)
}

/// The last step of a salvage, once any swap is finished and the segments are checked.
pub(crate) struct SalvagePlan {
    /// All that is kept.
    pub meta: LogMeta,
    pub tail: Option<Tail>,
}

impl SalvagePlan {
    /// `entries` are the log's journal entries, or `None` if `meta` has been ended at a flaw.
    pub fn of(
        disk: &Disk,
        dir: &Path,
        mut meta: LogMeta,
        entries: Option<&[Entry]>,
    ) -> Result<Self> {
        let tail = match entries {
            Some(_) => Tail::plan(disk, dir, &mut Listing::of(disk, dir)?, &mut meta, entries)?,
            None => None,
        };
        Ok(Self { meta, tail })
    }
}

/// The bytes of each segment file in `listing` that `kept` lacks. They reach to the file's end.
pub(crate) fn dropped_bytes(
    listing: &Listing,
    kept: &LogMeta,
) -> impl Iterator<Item = (Offset, Range<u64>)> {
    listing.logs.iter().filter_map(|(&base, &len)| {
        if base == kept.active.base {
            let rest = kept.active.len.into()..len;
            return (!rest.is_empty()).then_some((base, rest));
        }
        // The first segment too, if the log has had to start again.
        (kept.segment_of(base).base != base).then_some((base, 0..len))
    })
}
