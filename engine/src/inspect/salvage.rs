//! What a salvage of one log would drop, by its plan.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::error::{Damage, Result};
use crate::fs::{Access, Disk, if_present};
use crate::ids::Offset;
use crate::log::meta::LogMeta;
use crate::log::segment::{Listing, log_path};
use crate::recovery::plan::{
    Checked, LogPlan, RootPlan, SalvagePlan, Verdict, check_segments, dropped_bytes,
};
use crate::volume::journal;

/// The indexes that a check rebuilds are dropped after this many bytes of segments.
const STEP_BYTES: u64 = 64 << 20;

/// What [`Log::salvage`](crate::Log::salvage) would drop from a damaged log.
///
/// A salvage for damage to the journal reads no older batch. If one of those is bad too, it takes
/// a second salvage to drop all of this.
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

/// `None` if the log needs no salvage. Its segments are read only if it `has_failed` a check.
pub(super) fn preview(
    disk: &Disk,
    (root, root_plan): (&Path, &RootPlan),
    (dir, plan): (&Path, &LogPlan),
    recorded: &LogMeta,
    has_failed: bool,
) -> Result<Option<Salvage>> {
    let disk = &plan.swap.preview(disk);
    let known = match &plan.verdict {
        Verdict::Quarantined(at) => Some(at),
        _ => root_plan.journal().damage.as_ref(),
    };
    let flaw = match has_failed {
        true => first_flaw(disk, dir, recorded)?,
        false => None,
    };
    let cause = known.or(flaw.as_ref().map(|(at, _)| at));
    let Some(cause) = cause.or(plan.verdict.damage()).cloned() else {
        return Ok(None);
    };

    let entries = plan.saved.as_deref().or(root_plan.live_entries(recorded));
    let entries = Some(entries.unwrap_or_default());
    let whole = SalvagePlan::of(disk, dir, recorded.clone(), entries)?.meta;
    let kept = flaw.as_ref().map_or(&whole, |(_, kept)| kept);
    let mut files: Vec<_> = dropped_bytes(&Listing::of(disk, dir)?, kept)
        .filter(|(_, bytes)| !bytes.is_empty())
        .map(|(base, bytes)| DroppedBytes {
            path: log_path(dir, base),
            bytes,
            is_shortened: base == kept.active.base,
        })
        .collect();
    if flaw.is_some() && plan.saved.is_some() {
        let path = journal::saved_path(root, recorded.generation);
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
        offsets: kept.offsets.end..whole.offsets.end,
        files,
    }))
}

/// The first damage before the recovery point, and the log once it ends there.
fn first_flaw(disk: &Disk, dir: &Path, recorded: &LogMeta) -> Result<Option<(Damage, LogMeta)>> {
    let mut from = recorded.first_base();
    loop {
        let mut kept = recorded.clone();
        match check_segments(disk, dir, &mut kept, from, STEP_BYTES)? {
            Checked::Sound => return Ok(None),
            Checked::Truncated(at) => return Ok(Some((at, kept))),
            Checked::UpTo(base) => from = base,
        }
    }
}
