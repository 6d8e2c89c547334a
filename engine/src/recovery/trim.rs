//! Makes a log's files match its durable record, by removing and shortening.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::disk::{Access, Disk, File, if_present};
use crate::error::Result;
use crate::ids::Offset;
use crate::record::{BatchHeader, Batches, StoredBatch};
use crate::segment::{Listing, aborts_path, index_path, log_path, time_index_path};
use crate::state::LogRecord;

/// Ends in no suffix of Kafka's, which would stop a broker.
const ASIDE_PREFIX: &str = "strandline.aside-";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shorten {
    InPlace,
    /// Into a new file, because a reader may hold a view of the bytes that go.
    ByCopy,
}

/// Whether a file named for `base` has no part in the log.
fn is_leftover(record: &LogRecord, listing: &Listing, base: Offset, name: &OsStr) -> bool {
    let extension = Path::new(name).extension().and_then(OsStr::to_str);
    let is_recorded = record.segment_of(base).base == base;
    match extension {
        _ if base < record.first_base() => true,
        Some("log" | "index" | "timeindex") if is_recorded => false,
        Some("txnindex") => !is_recorded || record.segment_of(base).aborts.stored().len() == 0,
        // Kafka would start from it, and miss any marker that we have compacted away since.
        Some("snapshot") => true,
        _ if record.cutting && base >= record.active.base => true,
        Some("log" | "index" | "timeindex") => listing.log_len(base) == 0,
        other => matches!(other, Some("tmp" | "cleaned" | "deleted")),
    }
}

/// Whether [`trim`] has anything to do.
pub(super) fn needs_trim(record: &LogRecord, listing: &Listing) -> bool {
    record.cutting
        || !listing.logs.contains_key(&record.active.base)
        || listing
            .files
            .iter()
            .any(|(base, name)| is_leftover(record, listing, *base, name))
}

/// The caller syncs the active segment and the directory afterwards.
pub(crate) fn trim(disk: &Disk, dir: &Path, record: &LogRecord, shorten: Shorten) -> Result<()> {
    disk.ensure_dir(dir)?;
    let listing = Listing::of(disk, dir)?;
    for (base, name) in listing.files.iter().rev() {
        if is_leftover(record, &listing, *base, name) {
            disk.remove_file(&dir.join(name))?;
        }
    }
    let (base, len) = (record.active.base, u64::from(record.active.len));
    let file = disk.open(&log_path(dir, base), Access::Create)?;
    let filler = clipped_filler(&file, listing.log_len(base), record)?;
    match shorten {
        // By copy in any case, as a crash could tear a header that is written in place.
        _ if let Some(filler) = filler => disk.replace(file.path(), |copy| {
            let position = len - BatchHeader::LEN as u64;
            copy.copy_from(&file, 0..position, 0)?;
            copy.write(filler.bytes(), position)
        })?,
        _ if listing.log_len(base) <= len => {}
        Shorten::InPlace => file.set_len(len)?,
        Shorten::ByCopy => disk.replace(file.path(), |copy| copy.copy_from(&file, 0..len, 0))?,
    }
    let index_len = record.active.index.stored().len();
    if listing.index_len(base) > index_len {
        disk.open(&index_path(dir, base), Access::Write)?
            .set_len(index_len)?;
    }
    trim_aborts(disk, dir, record)
}

/// A crash can leave entries that the state lacks. Kafka would believe them after their markers
/// were cut.
fn trim_aborts(disk: &Disk, dir: &Path, record: &LogRecord) -> Result<()> {
    let (base, len) = (record.active.base, record.active.aborts.stored().len());
    if len > 0
        && let Some(file) = if_present(disk.open(&aborts_path(dir, base), Access::Write))?
        && file.len()? > len
    {
        file.set_len(len)?;
        disk.sync(&file)?;
    }
    Ok(())
}

/// What must replace the last batch that stays, if the cut falls inside it.
fn clipped_filler(file: &File, file_len: u64, record: &LogRecord) -> Result<Option<StoredBatch>> {
    let (end, len) = (record.outline.end, u64::from(record.active.len));
    let is_due = record.compacted.cut_in_filler == Some(end) && len <= file_len;
    let Some(position) = len.checked_sub(BatchHeader::LEN as u64).filter(|_| is_due) else {
        return Ok(None);
    };
    // A bad one stays as it is, for a read to find.
    let last = Batches::new(file.read(position..len)?.into())
        .flatten()
        .next();
    Ok(last.and_then(|filler| filler.clipped(Offset::ZERO..end)))
}

/// Removes the segments below `first_base`. If a crash brings them back, recovery does the same.
pub(crate) fn remove_below(disk: &Disk, dir: &Path, first_base: Offset) -> Result<()> {
    let files = Listing::of(disk, dir)?.files.into_iter();
    let mut below = files.filter(|&(base, _)| base < first_base);
    below.try_for_each(|(_, name)| disk.remove_file(&dir.join(name)))
}

/// Removes Kafka's indexes of a segment that we go on to write. They would fall behind, and Kafka
/// would take the segment for older than it is.
pub(super) fn remove_indexes(disk: &Disk, dir: &Path, base: Offset) -> Result<()> {
    disk.remove_file(&time_index_path(dir, base))?;
    disk.remove_file(&index_path(dir, base))
}

pub(super) fn aside_path(dir: &Path, generation: u64, base: Offset, position: u32) -> PathBuf {
    dir.join(format!("{ASIDE_PREFIX}{generation}-{base}-{position}"))
}

/// Keeps the bytes that `record` lacks under other names, durably.
pub(super) fn set_aside(
    disk: &Disk,
    dir: &Path,
    listing: &Listing,
    record: &LogRecord,
) -> Result<()> {
    let aside = |base, position| aside_path(dir, record.generation, base, position);
    let active = &record.active;
    let rest = u64::from(active.len)..listing.log_len(active.base);
    if !rest.is_empty() {
        let file = disk.open(&log_path(dir, active.base), Access::Read)?;
        disk.replace(&aside(active.base, active.len), |copy| {
            copy.copy_from(&file, rest, 0)
        })?;
    }
    // Any segment that the record lacks: the first too, if the log has had to start again.
    for &base in listing
        .logs
        .keys()
        .filter(|&&base| record.segment_of(base).base != base)
    {
        disk.rename(&log_path(dir, base), &aside(base, 0))?;
    }
    disk.sync_dir(dir)
}

pub(crate) fn discard_set_aside(disk: &Disk, dir: &Path) -> Result<()> {
    remove_files(disk, dir, ASIDE_PREFIX)
}

/// Removes a deleted log's directory. The caller syncs its parent afterwards.
pub(crate) fn remove_log_dir(disk: &Disk, dir: &Path) -> Result<()> {
    remove_files(disk, dir, "")?;
    // The removals must be durable even if the directory's is not, or does not happen.
    if_present(disk.sync_dir(dir))?;
    match disk.remove_dir(dir) {
        // A directory inside it is somebody else's.
        Err(error) if error.is_io(ErrorKind::DirectoryNotEmpty) => Ok(()),
        result => result,
    }
}

fn remove_files(disk: &Disk, dir: &Path, prefix: &str) -> Result<()> {
    for entry in if_present(disk.list(dir))?.unwrap_or_default() {
        if !entry.is_dir && entry.name.as_encoded_bytes().starts_with(prefix.as_bytes()) {
            disk.remove_file(&dir.join(entry.name))?;
        }
    }
    Ok(())
}
