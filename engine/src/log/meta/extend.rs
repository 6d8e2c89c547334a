//! Judges the batches that lie past a log's recovery point. Nothing here changes a file.

use std::path::Path;

use super::LogMeta;
use crate::config::{BATCH_BYTES_MAX, SEGMENT_BYTES_MAX};
use crate::error::{Damage, Error, Flaw, Result};
use crate::format::batch::{BatchHeader, legacy_magic};
use crate::format::journal::Entry;
use crate::fs::{Access, BLOCK, Disk};
use crate::ids::Offset;
use crate::log::segment::{Listing, Scanner, Segment, log_path};

/// What can vouch for a gap or a new epoch, which a batch's CRC does not cover.
#[derive(Clone, Copy)]
pub(crate) enum RecoverySource<'a> {
    /// After an unclean stop: the journal, if any, as nothing else was acknowledged.
    Journal(&'a [Entry]),
    /// After a clean stop, when another program must have appended: the batches, within a segment.
    Batches,
    /// In a directory that Kafka wrote: the batches and the names of the segments.
    Kafka,
}

impl<'a> RecoverySource<'a> {
    fn entry_at(self, segment: Offset, position: u32) -> Option<&'a Entry> {
        let Self::Journal(entries) = self else {
            return None;
        };
        let next = entries
            .partition_point(|entry| (entry.place.segment, entry.end()) <= (segment, position));
        let holds =
            |entry: &&Entry| entry.place.segment == segment && entry.place.position <= position;
        entries.get(next).filter(holds)
    }

    fn journalled(self, segment: Offset, position: u32) -> bool {
        self.entry_at(segment, position).is_some()
    }

    /// Whether a segment may be named `base` though the log before it ends lower, at `end`. We
    /// do that only for a batch too far on to be indexed from `end`. Any other such name shows
    /// that something before it is missing, even if the journal has the segment itself.
    fn allows_gap(self, end: Offset, base: Offset) -> bool {
        let first = self
            .entry_at(base, 0)
            .and_then(|entry| BatchHeader::parse(&entry.bytes).ok());
        matches!(self, Self::Kafka)
            || first.is_some_and(|first| !Segment::reaches(end, first.end_offset()))
    }
}

/// Adds to `meta` every sound batch that follows it. Returns what stopped that, if anything
/// is left over.
pub(crate) fn extend(
    disk: &Disk,
    dir: &Path,
    listing: &Listing,
    meta: &mut LogMeta,
    source: RecoverySource<'_>,
) -> Result<Option<Damage>> {
    let is_kafkas = matches!(source, RecoverySource::Kafka);
    // An empty file of ours is a roll that came to nothing; Kafka's names the log's end.
    let later = listing
        .above(meta.active.base)
        .filter(|&(_, len)| is_kafkas || len > 0);
    let walk = || {
        for (base, _) in later {
            let extended = extend_active(disk, dir, listing, meta, source);
            let end = meta.offsets.end;

            match extended {
                // Until a direct write is synced, its padding may hold anything. The next name
                // shows that no batch is missing.
                Err(Error::Damaged(at))
                    if base == end
                        && !is_kafkas
                        && !at.is_unreadable()
                        && ends_in_last_block(listing, &meta.active) => {}
                extended => extended?,
            }
            if base < end || (base > end && !source.allows_gap(end, base)) {
                let flaw = Flaw::Offset {
                    expected: end,
                    found: base,
                };
                return Err(Damage::new(&log_path(dir, base), 0u64, flaw).into());
            }
            meta.offsets.skip_to(base);
            meta.roll(base);
        }
        match extend_active(disk, dir, listing, meta, source) {
            Err(Error::Damaged(_))
                if !is_kafkas && is_padded(disk, dir, listing, &meta.active)? =>
            {
                Ok(())
            }
            extended => extended,
        }
    };
    Error::damage_in(walk())
}

/// Whether the segment's file ends in the same block as its last sound batch.
fn ends_in_last_block(listing: &Listing, segment: &Segment) -> bool {
    listing.log_len(segment.base) <= u64::from(segment.len).next_multiple_of(BLOCK as u64)
}

/// Whether only the padding of a direct write follows the segment's last sound batch.
pub(crate) fn is_padded(
    disk: &Disk,
    dir: &Path,
    listing: &Listing,
    segment: &Segment,
) -> Result<bool> {
    let rest = segment.len.into()..listing.log_len(segment.base);
    if rest.is_empty() || !ends_in_last_block(listing, segment) {
        return Ok(false);
    }
    let file = disk.open(&log_path(dir, segment.base), Access::Read)?;
    match file.read(rest) {
        Ok(rest) => Ok(rest.iter().all(|&byte| byte == 0)),
        Err(Error::Damaged(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

fn extend_active(
    disk: &Disk,
    dir: &Path,
    listing: &Listing,
    meta: &mut LogMeta,
    source: RecoverySource<'_>,
) -> Result<()> {
    let (base, len) = (meta.active.base, listing.log_len(meta.active.base));
    if len <= meta.active.len.into() {
        return Ok(());
    }
    let path = log_path(dir, base);
    let mut scanner = Scanner::over(disk.open(&path, Access::Read)?, meta.active.len, len);
    loop {
        let header = match scanner.header() {
            Ok(Some(header)) => header,
            Ok(None) if len > SEGMENT_BYTES_MAX.into() => {
                return Err(scanner.damage(Flaw::Oversized { size: len as usize }));
            }
            Ok(None) => return Ok(()),
            Err(error @ Error::Damaged(_)) if matches!(source, RecoverySource::Kafka) => {
                let position = scanner.position().into();
                let magic = legacy_magic(scanner.ahead(BATCH_BYTES_MAX as usize)?);
                return Err(magic.map_or(error, |magic| Error::LegacyFormat {
                    path,
                    position,
                    magic,
                }));
            }
            Err(error) => return Err(error),
        };
        scanner.verify(&header)?;
        let (offsets, first, epoch) = (&meta.offsets, header.base_offset(), header.epoch());
        let placed = match source {
            RecoverySource::Journal(_) if source.journalled(base, scanner.position()) => {
                offsets.check_rises(first, offsets.last_epoch)
            }
            RecoverySource::Journal(_) => offsets.check_continues(first, epoch),
            RecoverySource::Batches | RecoverySource::Kafka => offsets.check_rises(first, epoch),
        };
        placed.map_err(|flaw| scanner.damage(flaw))?;
        meta.push_stored(&header);
        scanner.skip(&header);
    }
}
