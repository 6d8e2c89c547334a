//! Raises a log's start, and removes the segments below it.

use std::sync::Arc;

use super::delete::remove_files;
use crate::error::{Error, Result};
use crate::ids::Offset;
use crate::log::segment::{Listing, index_path, time_index_path};
use crate::volume::{Due, Partition, store_indexes};

pub(crate) async fn delete_before(log: Arc<Partition>, start: Offset) -> Result<()> {
    let bounds = log.state().bounds();
    if start == bounds.end && start == bounds.high_watermark {
        roll_or_warn(&log, roll_to_delete);
    }
    log.flush().await?;
    raise_start(&log, Some(start)).await
}

/// Rolls an active segment that is too old, and deletes the segments that have had their time.
pub(super) async fn apply_retention(log: Arc<Partition>) -> Result<()> {
    let expired_end = |limit| {
        let (now, state) = (log.volume().unix_millis(), log.state());
        let limit = state.meta().high_watermark.min(limit);
        state.cleanup().expired_end(state.meta(), now, limit)
    };
    let (now, end) = (log.volume().unix_millis(), log.state().bounds().end);
    let is_roll_due = log.state().meta().is_roll_due(now);
    if expired_end(end) == Some(end) {
        roll_or_warn(&log, roll_to_delete);
    } else if is_roll_due {
        roll_or_warn(&log, |log| log.allocator().roll(log));
    }
    log.flush().await?;
    let synced = log.state().ends().synced().offset();
    raise_start(&log, expired_end(synced)).await
}

/// With `None`, it only records the flush that came before.
async fn raise_start(log: &Arc<Partition>, start: Option<Offset>) -> Result<()> {
    store_indexes(log, Due::Pages)?;
    let Some(start) = start else {
        return log.record().await;
    };
    let first_base = || log.state().meta().first_base();
    let old_first_base = first_base();
    let retired = {
        // A checkpoint may be storing the indexes of these very segments.
        let _files = log.lock_files();
        log.update(|state| state.raise_start(start, log.dir()))?
    };
    retired.iter().for_each(|files| files.close());
    log.record().await?;
    match first_base() {
        base if base > old_first_base => remove_below(log, base).await.map_err(Error::unconfirmed),
        _ => Ok(()),
    }
}

/// If a crash brings the files back, recovery removes them again.
async fn remove_below(log: &Partition, first_base: Offset) -> Result<()> {
    let dir = log.dir().path();
    let files = Listing::of(log.disk(), dir)?.files.into_iter();
    let below = files.filter(|&(base, _)| base < first_base);
    remove_files(log, below.map(|(_, name)| dir.join(name)).collect()).await
}

/// The sealed segments go in any case, which may make room for the next pass to roll.
fn roll_or_warn(log: &Arc<Partition>, roll: fn(&Arc<Partition>) -> Result<()>) {
    if let Err(error) = roll(log) {
        tracing::warn!(log = %log.name(), %error, "the active segment was not rolled");
    }
}

/// The active segment can be deleted only once another is durable, whose name keeps the log's end.
/// A full disk may refuse even an empty file, and then the indexes make way, as they can be rebuilt.
fn roll_to_delete(log: &Arc<Partition>) -> Result<()> {
    let rolled = log.allocator().roll(log);
    if !matches!(rolled, Err(Error::NoSpace { .. })) || log.state().check_online().is_err() {
        return rolled;
    }
    let state = log.state();
    let files = state.segment_files(state.meta().active.base);
    drop(state);
    files.close();
    for path in [index_path, time_index_path] {
        (log.disk()).remove_file(&path(log.dir().path(), files.base()))?;
    }
    log.allocator().roll(log)
}
