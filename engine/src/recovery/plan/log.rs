//! The plan for one log that the manifest has.

use std::path::Path;

use super::swap::swap_of;
use super::tail::Tail;
use crate::error::{Damage, Error, Flaw, Result};
use crate::format::journal::Entry;
use crate::fs::{Disk, RenamePlan};
use crate::log::meta::LogMeta;
use crate::log::segment::{Listing, log_path};
use crate::volume::journal;

pub(crate) struct LogPlan {
    /// It ends at the last batch that can be vouched for. Its notes are those of the manifest.
    pub meta: LogMeta,
    /// What is left of the cleaner's swap.
    pub swap: RenamePlan,
    /// The files as they will be after the swap and the journal's replay.
    pub listing: Listing,
    pub tail: Option<Tail>,
    /// The journal entries that were saved for it, which stand in for the live ones.
    pub saved: Option<Vec<Entry>>,
    pub verdict: Verdict,
}

pub(crate) enum Verdict {
    Sound,
    /// The manifest has a truncation under way.
    Truncating,
    /// It ends in a bad batch or a hole, which is dropped with all that follows.
    Torn {
        at: Damage,
        dropped_bytes: u64,
    },
    /// The rest take the log offline, and leave its files as they are. This is what an earlier
    /// opening found.
    Quarantined(Damage),
    /// A segment is missing, or ends before the manifest says.
    Short(Damage),
    /// Its saved journal entries are bad, or the device cannot read past its recovery point. A
    /// crash leaves neither, so what they hide may have been acknowledged.
    Unreadable(Damage),
}

impl Verdict {
    /// Why the log cannot be served.
    pub fn damage(&self) -> Option<&Damage> {
        match self {
            Self::Sound | Self::Truncating | Self::Torn { .. } => None,
            Self::Quarantined(at) | Self::Short(at) | Self::Unreadable(at) => Some(at),
        }
    }
}

impl LogPlan {
    /// `live` are the log's entries in the journal, or `None` after a clean stop.
    pub fn of(
        disk: &Disk,
        root: &Path,
        dir: &Path,
        recorded: &LogMeta,
        live: Option<&[Entry]>,
    ) -> Result<Self> {
        let swap = swap_of(disk, dir, recorded)?;
        let disk = &swap.preview(disk);
        let mut listing = Listing::of(disk, dir)?;
        // Before the replay, which would hide a missing piece behind a hole.
        let short = find_short_segment(dir, &listing, recorded);
        let load = |crc| journal::load_saved(disk, root, recorded.generation, crc);
        let (saved, bad_saved) = match recorded.saved_entries.map(load).transpose() {
            Err(Error::Damaged(damage)) => (Some(Vec::new()), Some(damage)),
            loaded => (loaded?, None),
        };
        let mut meta = recorded.clone();
        let entries = saved.as_deref().or(live);
        let tail = Tail::plan(disk, dir, &mut listing, &mut meta, entries)?;

        let verdict = if let Some(cause) = recorded.quarantine {
            Verdict::Quarantined(cause.damage(root, dir))
        } else if let Some(at) = bad_saved {
            Verdict::Unreadable(at)
        } else if let Some(at) = short {
            Verdict::Short(at)
        } else {
            match tail.as_ref().map(|tail| tail.rest.clone()) {
                None => Verdict::Truncating,
                Some(None) => Verdict::Sound,
                Some(Some((at, _))) if at.is_unreadable() => Verdict::Unreadable(at),
                Some(Some((at, dropped_bytes))) => Verdict::Torn { at, dropped_bytes },
            }
        };
        Ok(Self {
            meta,
            swap,
            listing,
            tail,
            saved,
            verdict,
        })
    }
}

pub(super) fn find_short_segment(dir: &Path, listing: &Listing, meta: &LogMeta) -> Option<Damage> {
    // A log is recorded only once it has a file, which may hold anything past the recovery point.
    let is_gone = listing.logs.is_empty() && !meta.is_truncating;
    let mut segments = meta.segments();
    let short = segments.find(|own| is_gone || listing.log_len(own.base) < own.len.into())?;
    let (path, found) = (log_path(dir, short.base), listing.log_len(short.base));
    Some(Damage::new(&path, found, Flaw::Missing))
}
