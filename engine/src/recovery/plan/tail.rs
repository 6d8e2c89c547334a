//! What a log holds past its recovery point, in its segments and in the journal.

use std::path::Path;

use super::overlay::replaying;
use crate::error::{Damage, Result};
use crate::format::batch::Batches;
use crate::format::journal::Entry;
use crate::fs::{Access, Disk, if_present};
use crate::log::meta::{LogMeta, LogPosition, Quarantine, RecoverySource, extend};
use crate::log::segment::{Listing, log_path};

pub(crate) struct Tail {
    pub recovery_point: LogPosition,
    /// What the journal holds past that.
    pub entries: Vec<Entry>,
    /// The files, with those entries laid over them.
    pub view: Disk,
    /// What follows the last sound batch, and its size in bytes.
    pub rest: Option<(Damage, u64)>,
}

impl Tail {
    /// Moves the end of `meta` up over every sound batch. `entries` are `None` after a clean stop.
    /// `listing` is that of `dir`, and is brought in line with the view.
    ///
    /// Returns `None` if the manifest says that nothing past the recovery point counts.
    pub(super) fn plan(
        disk: &Disk,
        dir: &Path,
        listing: &mut Listing,
        meta: &mut LogMeta,
        entries: Option<&[Entry]>,
    ) -> Result<Option<Self>> {
        // Past a quarantined log's recovery point lies only what was judged bad, or cannot be.
        if meta.is_truncating || !matches!(meta.quarantine, None | Some(Quarantine::Journal(_))) {
            return Ok(None);
        }
        let source = entries.map_or(RecoverySource::Batches, RecoverySource::Journal);
        let recovery_point = meta.end();
        let entries = entries.unwrap_or_default();
        let entries = Entry::all_past(entries, recovery_point.segment, recovery_point.position);
        let view = replaying(disk, dir, &entries);
        if !entries.is_empty() {
            *listing = Listing::of(&view, dir)?;
        }
        let flaw = extend(&view, dir, listing, meta, source)?;
        Ok(Some(Self {
            recovery_point,
            entries,
            view,
            rest: flaw.map(|at| (at, listing.bytes_past(&meta.active))),
        }))
    }

    /// How many records the journal holds that the files on `disk` do not.
    pub fn journal_only_records(&self, disk: &Disk, dir: &Path) -> Result<u64> {
        let mut lacking = 0;
        for own in (self.entries).chunk_by(|a, b| a.place.segment == b.place.segment) {
            let path = log_path(dir, own[0].place.segment);
            let file = if_present(disk.open(&path, Access::Read))?;
            let len = file.as_ref().map_or(Ok(0), |file| file.len())?;
            for entry in own {
                let range = entry.place.position.into()..len.min(entry.end().into());
                let stored = match &file {
                    Some(file) if !range.is_empty() => file.read_or_zeros(range)?,
                    _ => Vec::new(),
                };
                let mut rest = &stored[..];
                for batch in Batches::new(entry.bytes.clone()).flatten() {
                    if !rest.starts_with(batch.bytes()) {
                        lacking += u64::from(batch.header().record_count());
                    }
                    rest = rest.get(batch.bytes().len()..).unwrap_or_default();
                }
            }
        }
        Ok(lacking)
    }
}
