//! Checks another replica's batches against a hole, and writes them into it.
//!
//! Nothing is written to the segment until the batches fill the hole exactly. They are then the bytes
//! that were there before, so a crash at any step leaves each sector as it was, or repaired.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::draft_path;
use crate::error::{Damage, Error, Flaw, Result};
use crate::format::batch::{Batches, Codec, Record, StoredBatch};
use crate::fs::{Access, File, if_present};
use crate::jobs::flush;
use crate::jobs::queue::Pause;
use crate::log::meta::{Step, Walker};
use crate::log::{Fetched, Holes};
use crate::volume::Partition;

/// A multiple of the block size, since an unreadable block can only be written whole.
const PIECE_BYTES: u64 = 1 << 20;
/// Where a batch has its CRC. That covers all that follows it.
const CRC: Range<usize> = 17..21;

/// Takes the next `batches` for the log's first hole. After a failure the hole is begun afresh.
pub(crate) async fn repair(log: Arc<Partition>, batches: Bytes) -> Result<()> {
    let Some(holes) = log.state().holes().cloned() else {
        return Ok(());
    };
    let (draft, hole) = (draft_path(&log, holes.segment()), holes.first().clone());
    let mut new_damage = None;
    let taken = async {
        let fetched = check(&log, &holes, &batches)?;
        if fetched.len < hole.bytes.len() as u32 {
            let file = log.dir().open(&draft, Access::Create)?;
            file.write(&batches, holes.fetched().len.into())?;
            return Ok(Some(fetched));
        }
        new_damage = install(&log, &holes, &batches).await?;
        Ok(None)
    };
    let taken = taken.await;
    if !matches!(taken, Ok(Some(_))) {
        // Only to give its space back.
        let _ = log.disk().remove_file(&draft);
    }
    let rest = match &taken {
        Ok(None) => {
            let (from, to) = (hole.offsets.start, hole.offsets.end);
            tracing::warn!(log = %log.name(), %from, %to, "repaired records from another replica");
            holes.without_first()
        }
        Ok(fetched) => Some(holes.with_fetched(*fetched)),
        Err(_) => Some(holes.with_fetched(None)),
    };
    log.update(|state| {
        state
            .edit_damage()
            .set_holes(rest.filter(|_| new_damage.is_none()));
        new_damage.inspect(|damage| state.note_damage(damage));
    });
    taken.map(drop)
}

/// Returns how much of the hole is fetched with `batches`. It is full in bytes only if it is in
/// offsets too.
fn check(log: &Partition, holes: &Holes, batches: &Bytes) -> Result<Fetched> {
    let state = log.state();
    let (meta, hole) = (state.meta(), holes.first());
    let extent = meta.extent_of(meta.segment_of(holes.segment()));
    let offsets = meta.offsets.clone();
    let is_compacted = meta.config.cleanup.compacts() || meta.compacted.swaps > 0;
    drop(state);

    let (path, mut fetched) = (log.dir().log_path(extent.base), holes.fetched());
    let own = if_present(log.dir().open(&path, Access::Read))?;
    let misfit = |offset| Error::Misfit {
        path: path.clone(),
        offset,
    };
    for batch in Batches::new(batches.clone()) {
        let batch = batch.map_err(|_| misfit(fetched.end))?;
        let (header, position) = (batch.header(), hole.bytes.start + fetched.len);
        let mut walker = Walker::at(extent, position, fetched.end);
        let fits = header.size() <= hole.bytes.len() - fetched.len as usize
            && matches!(walker.step(batch.bytes(), &offsets), Ok(Step::Batch(_)))
            && (is_longest_version(&batch, is_compacted)
                || matches_remains(&batch, own.as_ref(), position)?);
        if !fits {
            return Err(misfit(fetched.end));
        }
        fetched = Fetched {
            len: fetched.len + header.size() as u32,
            end: offsets.skip_gap(header.end_offset()).min(extent.end),
        };
    }
    let fits = match fetched.len == hole.bytes.len() as u32 {
        true => fetched.end == hole.offsets.end,
        false => fetched.end < hole.offsets.end && !batches.is_empty(),
    };
    fits.then_some(fetched).ok_or_else(|| misfit(fetched.end))
}

/// An offset and an epoch name one batch, but each replica's cleaner rewrites it in its own time.
/// Where every other version of a batch is shorter, filling the hole exactly shows that it is ours.
fn is_longest_version(batch: &StoredBatch, is_compacted: bool) -> bool {
    let header = batch.header();
    let is_whole =
        header.record_count() == header.offset_count() && header.delete_horizon().is_none();
    // A batch can grow by being compressed again, or by getting a delete horizon.
    let may_have_grown = || {
        let has_value = |record: Result<Record, _>| record.is_ok_and(|it| it.value().is_some());
        header.codec() != Codec::None || header.is_control() || !batch.records().all(has_value)
    };
    is_whole && !(is_compacted && may_have_grown())
}

/// Whether it shares its CRC, or all that the CRC covers, with what is left at `position`.
fn matches_remains(batch: &StoredBatch, own: Option<&File>, position: u32) -> Result<bool> {
    let Some(file) = own else {
        return Ok(false);
    };
    let (theirs, start) = (batch.bytes(), u64::from(position));
    let end = (start + theirs.len() as u64).min(file.len()?);
    let ours = file.read_or_zeros(start.min(end)..end)?;
    Ok(ours.get(CRC) == theirs.get(CRC) || ours.get(CRC.end..) == theirs.get(CRC.end..))
}

/// Fills the hole with the draft and then `last`, durably. Returns any other damage that it has met,
/// which calls for a new survey.
async fn install(log: &Arc<Partition>, holes: &Holes, last: &[u8]) -> Result<Option<Damage>> {
    let (base, disk) = (holes.segment(), log.disk());
    let is_active = || log.state().meta().active.base == base;
    // No other write or sync of this file may be under way. And if it is short, a crash must not
    // leave it long enough for the recovery point, and still short of what was acknowledged.
    let _pause = is_active().then(|| Pause::new(log));
    if let Err(error) = flush(Arc::clone(log)).await {
        log.state().check_online().err().ok_or(error)?;
    }
    log.volume().check_open()?;

    let draft = (holes.fetched().len > 0).then(|| draft_path(log, base));
    let patch = Patch {
        start: holes.first().bytes.start.into(),
        draft: (draft.map(|path| log.dir().open(&path, Access::Read))).transpose()?,
        draft_len: holes.fetched().len.into(),
        last,
    };
    let path = log.dir().log_path(base);
    disk.ensure_dir(log.dir().path())?;
    let file = log.dir().open(&path, Access::Create)?;
    let written = without_readers(log, holes, || patch.write_to(&file))
        .and_then(|()| disk.sync(&file))
        .and_then(|()| patch.check_in(&log.dir().open(&path, Access::Device)?));
    // Past an offline log's recovery point, zeros for an unreadable block would pass for a torn write.
    let may_copy = !is_active() || log.state().check_online().is_ok();
    let mut damage = None;
    match written {
        // The device has not remapped the block, or will not write a part of it.
        Err(Error::Damaged(_)) if may_copy => {
            let len = log.state().meta().segment_of(base).len;
            let (hole, len) = (&holes.first().bytes, file.len()?.min(len.into()));
            without_readers(log, holes, || {
                disk.replace(&path, |copy| {
                    let before = copy.rescue_from(&file, 0..len.min(hole.start.into()), 0)?;
                    let after = copy.rescue_from(&file, hole.end.into()..len, hole.end.into())?;
                    damage = before.or(after);
                    patch.write_to(copy)
                })
            })?;
        }
        written => written?,
    }
    log.sync_dir()?;
    disk.sync_dir(log.volume().root()).map(|()| damage)
}

/// Views that were handed out stay valid, as they show none of the hole, or what it had before.
/// But a read under way may be checking its bad bytes, and handles may be of a file that is gone.
fn without_readers(
    log: &Arc<Partition>,
    holes: &Holes,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let _files = log.lock_files();
    let retired = log.update(|state| {
        let (meta, base) = (state.meta(), holes.segment());
        let end = meta.end_of(meta.segment_of(base));
        if meta.active.base == base {
            // The space may have been reserved in another file.
            state.set_reserved(None);
        }
        state.close_segments(Some(base..end))
    });
    for files in retired {
        files.wait_for_readers();
        files.close();
    }
    let changed = change();
    log.update(|state| {
        state.reopen_segments();
        state.edit_damage().note_repair(holes.segment());
    });
    changed
}

/// The bytes of a hole.
struct Patch<'a> {
    start: u64,
    draft: Option<File>,
    draft_len: u64,
    last: &'a [u8],
}

impl Patch<'_> {
    fn write_to(&self, file: &File) -> Result<()> {
        self.for_each_piece(|bytes, position| file.write(bytes, position))
    }

    fn check_in(&self, file: &File) -> Result<()> {
        self.for_each_piece(|bytes, position| {
            match file.read(position..position + bytes.len() as u64)? == bytes {
                true => Ok(()),
                false => Err(Damage::new(file.path(), position, Flaw::LostWrite).into()),
            }
        })
    }

    /// Pieces end at boundaries of the segment's blocks.
    fn for_each_piece(&self, mut take: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
        let (mut from, len) = (0, self.draft_len + self.last.len() as u64);
        while from < len {
            let to = len.min((self.start + from + 1).next_multiple_of(PIECE_BYTES) - self.start);
            let mut bytes = match &self.draft {
                Some(draft) if from < self.draft_len => draft.read(from..to.min(self.draft_len))?,
                _ => Vec::new(),
            };
            let [first, end] = [from, to].map(|at| at.saturating_sub(self.draft_len) as usize);
            bytes.extend_from_slice(&self.last[first..end]);
            take(&bytes, self.start + from)?;
            from = to;
        }
        Ok(())
    }
}
