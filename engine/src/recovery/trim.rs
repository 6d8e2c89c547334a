//! Makes a log's files match its entry in the manifest, by removing and shortening.

use std::ffi::OsStr;
use std::path::Path;

use super::aside::{note_aside_files, set_truncated_aside};
use crate::error::Result;
use crate::format::batch::{BatchHeader, Batches, StoredBatch};
use crate::fs::{Access, Disk, File, if_present};
use crate::ids::Offset;
use crate::log::meta::LogMeta;
use crate::log::segment::{Listing, aborts_path, index_path, log_path};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shorten {
    InPlace,
    /// Into a new file, because a reader may hold a view of the bytes that go.
    ByCopy,
}

/// Whether a file named for `base` has no part in the log.
fn is_leftover(meta: &LogMeta, listing: &Listing, base: Offset, name: &OsStr) -> bool {
    let extension = Path::new(name).extension().and_then(OsStr::to_str);
    let is_recorded = meta.segment_of(base).base == base;
    match extension {
        _ if base < meta.first_base() => true,
        Some("log" | "index" | "timeindex") if is_recorded => false,
        Some("txnindex") => !is_recorded || meta.segment_of(base).aborts.stored().len() == 0,
        // Kafka would start from it, and miss any marker that we have compacted away since.
        Some("snapshot") => true,
        _ if meta.is_truncating && base >= meta.active.base => true,
        Some("log" | "index" | "timeindex") => listing.log_len(base) == 0,
        other => matches!(other, Some("tmp" | "cleaned" | "deleted" | "next")),
    }
}

/// Whether [`trim`] has anything to do.
pub(super) fn needs_trim(meta: &LogMeta, listing: &Listing) -> bool {
    meta.is_truncating
        || !listing.logs.contains_key(&meta.active.base)
        || listing
            .files
            .iter()
            .any(|(base, name)| is_leftover(meta, listing, *base, name))
}

/// Only what `meta` says of aside files changes. The caller syncs the active segment and the directory afterwards.
pub(crate) fn trim(disk: &Disk, dir: &Path, meta: &mut LogMeta, shorten: Shorten) -> Result<()> {
    disk.ensure_dir(dir)?;
    if let Some(from) = meta.aside.pending_from {
        set_truncated_aside(disk, dir, meta, from)?;
        meta.aside.pending_from = None;
    }
    let listing = Listing::of(disk, dir)?;
    note_aside_files(disk, dir, &listing, meta);
    for (base, name) in listing.files.iter().rev() {
        if is_leftover(meta, &listing, *base, name) {
            disk.remove_file(&dir.join(name))?;
        }
    }
    let (base, len) = (meta.active.base, u64::from(meta.active.len));
    let file = disk.open(&log_path(dir, base), Access::Create)?;
    let filler = clipped_filler(&file, listing.log_len(base), meta)?;
    match shorten {
        // By copy in any case, as a crash could tear a header that is written in place.
        _ if let Some(filler) = filler => disk.replace(file.path(), |copy| {
            let position = len - BatchHeader::LEN as u64;
            copy.copy_from(&file, 0..position, 0)?;
            copy.write(filler.bytes(), position)
        })?,
        // A backup has a link to this file, which is about to be shortened or appended to.
        _ if file.is_shared()? => disk.replace(file.path(), |copy| {
            copy.copy_from(&file, 0..len.min(listing.log_len(base)), 0)
        })?,
        _ if listing.log_len(base) <= len => {}
        Shorten::InPlace => file.set_len(len)?,
        Shorten::ByCopy => disk.replace(file.path(), |copy| copy.copy_from(&file, 0..len, 0))?,
    }
    let index_len = meta.active.index.stored().len();
    if listing.index_len(base) > index_len {
        disk.open(&index_path(dir, base), Access::Write)?
            .set_len(index_len)?;
    }
    trim_aborts(disk, dir, meta)
}

/// A crash can leave entries that the manifest lacks. Kafka would believe them after their markers
/// were truncated.
fn trim_aborts(disk: &Disk, dir: &Path, meta: &LogMeta) -> Result<()> {
    let (base, len) = (meta.active.base, meta.active.aborts.stored().len());
    if len > 0
        && let Some(file) = if_present(disk.open(&aborts_path(dir, base), Access::Write))?
        && file.len()? > len
    {
        file.set_len(len)?;
        disk.sync(&file)?;
    }
    Ok(())
}

/// What must replace the last batch that stays, if the truncation ends inside it.
fn clipped_filler(file: &File, file_len: u64, meta: &LogMeta) -> Result<Option<StoredBatch>> {
    let (end, len) = (meta.offsets.end, u64::from(meta.active.len));
    let is_due = meta.compacted.truncated_in_filler == Some(end) && len <= file_len;
    let Some(position) = len.checked_sub(BatchHeader::LEN as u64).filter(|_| is_due) else {
        return Ok(None);
    };
    // A bad one stays as it is, for a read to find.
    let last = Batches::new(file.read(position..len)?.into())
        .flatten()
        .next();
    Ok(last.and_then(|filler| filler.clipped(Offset::ZERO..end)))
}
