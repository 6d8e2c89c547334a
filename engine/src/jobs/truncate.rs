//! Truncates a log. Appends wait from the moment that it is asked for.
//!
//! A truncation is never journalled, as its replay could erase later batches that were synced in
//! their segments. It gets a new *generation* instead, which voids the log's older entries.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::format::batch::Batches;
use crate::fs::Access;
use crate::ids::{Epoch, Offset};
use crate::log::Intent;
use crate::log::meta::{LogMeta, LogPosition};
use crate::log::segment::Peak;
use crate::read::{Search, catch_up_producers, read_synced};
use crate::recovery::{self, Shorten};
use crate::volume::{Due, Partition, store_indexes};

/// Drops the batch that holds `offset`, and all after it.
pub(crate) async fn truncate(log: Arc<Partition>, offset: Offset) -> Result<()> {
    log.flush().await?;
    // So that the manifest covers the whole index, which would otherwise be left sparse.
    store_indexes(&log, Due::All)?;
    let end = log.state().bounds().end;
    if offset >= end {
        log.update(|state| state.edit_meta().offsets.epochs.truncate(end));
        return log.record().await;
    }
    let truncated = plan(&log, offset)?;
    install(&log, keeping_aside(&log, truncated), Heals::No).await
}

/// Empties the log, which starts again at `start`, after a deleted record of the epoch `after`.
pub(crate) async fn reset(log: Arc<Partition>, start: Offset, after: Option<Epoch>) -> Result<()> {
    log.flush().await?;
    let mut emptied = log.state().meta().clone();
    emptied.reset(start);
    emptied.offsets.last_deleted_epoch = after;
    install(&log, keeping_aside(&log, emptied), Heals::Yes).await
}

/// Whether what is left is known to be sound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Heals {
    Yes,
    No,
}

/// Makes `meta`, which ends no later than the log's files do, the log.
pub(super) async fn install(log: &Arc<Partition>, mut meta: LogMeta, heals: Heals) -> Result<()> {
    // No file loses a byte before the manifest says that it is to.
    meta.generation = log.volume().manifest().meta().next_generation();
    meta.is_truncating = true;
    log.update(|state| state.set_intent(Intent::Truncate(meta.clone().into())));
    log.record().await?;

    let active = meta.active.base;
    let trimmed = trim_files(log, meta, heals)
        .and_then(|()| catch_up_producers(log))
        .and_then(|()| sync_files(log, active));
    if let Err(error) = trimmed {
        // Recovery or a salvage finishes it.
        log.fail(&error);
        return Err(error.unconfirmed());
    }

    log.update(|state| state.edit_meta().is_truncating = false);
    log.record().await
}

fn trim_files(log: &Arc<Partition>, mut meta: LogMeta, heals: Heals) -> Result<()> {
    let (_files, mut allocator) = (log.lock_files(), log.allocator());
    if meta.aside.pending_from.is_some() {
        // The active segment may be kept whole, and must then end with its last batch.
        let _ = allocator.release(log);
    }
    *allocator = Default::default();

    let (retired, may_be_viewed) = log.update(|state| {
        // A truncation that failed has lowered the high watermark, and left the bytes above it.
        let may_be_viewed =
            meta.offsets.end < state.meta().high_watermark || state.meta().is_truncating;
        state.restart(meta.clone(), heals == Heals::Yes, log.dir());
        // The volume may have failed meanwhile, on another thread.
        (log.volume().failure()).inspect(|&reason| state.go_offline(reason.clone()));
        (state.close_segments(None), may_be_viewed)
    });
    for files in retired {
        files.wait_for_readers();
        files.close();
    }
    // Whatever the read mode: a view outlives the close of the engine that gave it.
    let shorten = match may_be_viewed {
        true => Shorten::ByCopy,
        false => Shorten::InPlace,
    };
    let trimmed = recovery::trim(log.disk(), log.dir().path(), &mut meta, shorten);
    log.update(|state| {
        state.edit_meta().aside = meta.aside;
        state.reopen_segments();
    });
    trimmed
}

fn sync_files(log: &Arc<Partition>, active: Offset) -> Result<()> {
    let segment = log.dir().open(&log.dir().log_path(active), Access::Read)?;
    log.disk().sync(&segment)?;
    log.sync_dir()?;
    // A salvage may have had to make the log's directory again.
    log.disk().sync_dir(log.volume().root())
}

/// A replica keeps what it drops aside, as an election may have chosen the wrong log.
fn keeping_aside(log: &Partition, mut meta: LogMeta) -> LogMeta {
    let state = log.state();
    let before = state.meta();
    let (from, to) = (
        meta.offsets.end.max(before.offsets.start),
        before.offsets.end,
    );
    let first_segment = before.segment_of(from).base;
    drop(state);
    if meta.replicated && from < to {
        tracing::warn!(log = %log.name(), %from, %to, "truncating records, which are kept aside");
        meta.aside.pending_from = Some(first_segment);
    }
    meta
}

/// The log without the batch that holds `offset` and all after it. A filler keeps its part below
/// `offset`. Nothing here changes a file.
fn plan(log: &Arc<Partition>, offset: Offset) -> Result<LogMeta> {
    let state = log.state();
    let mut meta = state.meta().clone();
    let target = meta.offsets.skip_gap(offset.max(meta.offsets.start));
    if target >= meta.offsets.end {
        meta.truncate(target, meta.active.base, meta.active.len);
        return Ok(meta);
    }
    let search = Search::new(&state, target);
    drop(state);
    let found = search.find(log);
    let (header, position) = found.inspect_err(|error| log.note_damage(search.files(), error))?;

    // The search may have rebuilt the index.
    meta = log.state().meta().clone();
    let segment = search.files().base();
    let clips = header.is_filler() && header.base_offset().max(meta.offsets.start) < target;
    match clips {
        true => meta.rewind(LogPosition {
            offset: target,
            epoch: header.epoch(),
            segment,
            position,
        }),
        false => meta.truncate(header.base_offset(), segment, position),
    }
    truncate_indexes(log, &mut meta)?;
    if clips {
        (meta.active).push(target, header.size(), None, &meta.config);
        meta.compacted.truncate(target);
        meta.compacted.truncated_in_filler = Some(target);
    }
    Ok(meta)
}

/// Takes the dropped batches out of the indexes and the greatest timestamp of `meta`.
fn truncate_indexes(log: &Arc<Partition>, meta: &mut LogMeta) -> Result<()> {
    let (active, end) = (&mut meta.active, meta.offsets.end);
    let files = log.state().segment_files(active.base);
    let index = files.index(active.index.stored())?;
    active
        .index
        .truncate(&index.unwrap_or_default(), active.len);

    if let Some(dropped) = active.peak.filter(|peak| peak.end > end) {
        let time_index = files.time_index(active.time_index.stored())?;
        let last = (active.time_index).truncate(&time_index.unwrap_or_default(), active.base, end);
        active.peak = match raise_peak(log, last, last.map_or(active.base, |it| it.end)..end) {
            // It must work beside damage. With too high a peak, a search meets that damage.
            Err(Error::Damaged(_)) => Some(Peak { end, ..dropped }),
            peak => peak?,
        };
    }
    Ok(())
}

/// What `peak` is after the batches of `offsets`, which lie in one segment.
fn raise_peak(
    log: &Arc<Partition>,
    mut peak: Option<Peak>,
    mut offsets: Range<Offset>,
) -> Result<Option<Peak>> {
    while let Some((bytes, next)) = read_synced(log, offsets.clone())? {
        for batch in Batches::new(bytes) {
            let header = *batch?.header();
            peak = Peak::after(peak, header.end_offset(), header.newest_timestamp());
        }
        offsets.start = next;
    }
    Ok(peak)
}
