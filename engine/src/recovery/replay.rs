//! Recovers one log that has a record: replays its journal entries, then judges its segments.

use std::io::IoSlice;
use std::path::{Path, PathBuf};

use super::extend::{Witness, extend, is_padded};
use super::indexes::{rebuild_short_indexes, store_indexes};
use super::report::{Finding, Report};
use super::swap::finish_swap;
use crate::error::{Damage, Flaw, Result};
use crate::format::journal::Entry;
use crate::fs::{Access, Disk, File};
use crate::log::meta::{LogMeta, LogPosition, Loss};
use crate::log::segment::{Listing, log_path};

/// What must be synced before a recovered record is believed.
#[derive(Default)]
pub(super) struct Unsynced {
    paths: Vec<(PathBuf, Access)>,
}

impl Unsynced {
    pub fn file(&mut self, path: PathBuf) {
        self.paths.push((path, Access::Read));
    }

    pub fn dir(&mut self, path: &Path) {
        self.paths.push((path.to_owned(), Access::Directory));
    }

    pub fn len(&self) -> usize {
        self.paths.len()
    }

    pub fn open<'a>(&'a self, disk: &'a Disk) -> impl Iterator<Item = Result<File>> + 'a {
        self.paths
            .iter()
            .map(|(path, access)| disk.open(path, *access))
    }
}

/// Returns the record with its mark moved up to the end of what is sound. Drops nothing: what
/// lies past that end is left for [`trim`](super::trim), once the record is durable.
pub(super) fn recover(
    disk: &Disk,
    dir: &Path,
    mut record: LogMeta,
    witness: Witness<'_>,
    unsynced: &mut Unsynced,
    report: &mut Report,
) -> Result<(LogMeta, Listing)> {
    finish_swap(disk, dir, &mut record)?;
    let mut listing = Listing::of(disk, dir)?;
    check_lengths(dir, &listing, &record)?;
    let (name, mark) = (record.name.clone(), record.end());
    if record.cutting {
        report.push(Finding::CutFinished { name });
    } else {
        if let Witness::Journal(entries @ [_, ..]) = witness {
            replay(disk, dir, mark, entries)?;
            listing = Listing::of(disk, dir)?;
        }
        if let Some(at) = extend(disk, dir, &listing, &mut record, witness)? {
            // A crash does not leave this, so what it hides may have been acknowledged.
            if at.is_unreadable() {
                return Err(at.into());
            }
            let dropped_bytes = listing.bytes_past(&record.active);
            report.push(Finding::TornTail {
                name,
                at,
                dropped_bytes,
            });
            record.note_loss(Loss::Torn);
            record.cutting = true;
        }
        rewrite_past(disk, dir, &listing, mark, &record, unsynced)?;
    }
    rebuild_short_indexes(disk, dir, &listing, &mut record, report)?;
    store_indexes(disk, dir, &mut record, unsynced);
    Ok((record, listing))
}

/// Comes before replay, which would hide a missing piece behind a hole.
pub(super) fn check_lengths(dir: &Path, listing: &Listing, record: &LogMeta) -> Result<()> {
    let mut lengths = record
        .segments()
        .map(|segment| (segment, listing.log_len(segment.base)));
    // A log is recorded only once it has a file, which may hold anything past the mark.
    let is_gone = listing.logs.is_empty() && !record.cutting;
    match lengths.find(|(segment, found)| is_gone || *found < segment.len.into()) {
        Some((segment, found)) => {
            Err(Damage::new(&log_path(dir, segment.base), found, Flaw::Missing).into())
        }
        None => Ok(()),
    }
}

/// Writes what the entries hold past the mark, creating any segment that is missing.
pub(super) fn replay(disk: &Disk, dir: &Path, mark: LogPosition, entries: &[Entry]) -> Result<()> {
    disk.ensure_dir(dir)?;
    let past = |entry: &Entry| entry.past(mark.segment, mark.position);
    let entries: Vec<_> = entries.iter().filter_map(past).collect();
    let adjoin =
        |a: &Entry, b: &Entry| (a.place.segment, a.end()) == (b.place.segment, b.place.position);
    for run in entries.chunk_by(adjoin) {
        let place = run[0].place;
        let mut pieces: Vec<_> = run.iter().map(|entry| IoSlice::new(&entry.bytes)).collect();
        let file = disk.open(&log_path(dir, place.segment), Access::Create)?;
        file.write_vectored(&mut pieces, place.position.into())?;
    }
    Ok(())
}

/// Writes again all that is kept past the old mark. After a failed sync those pages read well
/// and look clean, but have not reached the device, and no later sync would take them there.
/// It also takes the padding of direct writes off.
pub(super) fn rewrite_past(
    disk: &Disk,
    dir: &Path,
    listing: &Listing,
    mark: LogPosition,
    record: &LogMeta,
    unsynced: &mut Unsynced,
) -> Result<()> {
    for segment in record
        .segments()
        .filter(|segment| segment.base >= mark.segment)
    {
        let start = if segment.base == mark.segment {
            mark.position
        } else {
            0
        };
        let has_padding = match segment.base == record.active.base {
            true => is_padded(disk, dir, listing, segment)?,
            false => listing.log_len(segment.base) > segment.len.into(),
        };
        if start < segment.len || has_padding {
            let (path, range) = (
                log_path(dir, segment.base),
                start.into()..segment.len.into(),
            );
            let file = disk.open(&path, Access::Write)?;
            file.copy_from(&file, range.clone(), start.into())?;
            if has_padding {
                file.set_len(segment.len.into())?;
            }
            file.start_writeback(range);
            unsynced.file(path);
        }
    }
    if record.end() != mark {
        unsynced.dir(dir);
    }
    Ok(())
}
