//! What each edit records in the state. Its [`Sequel`] then changes the files.

use std::sync::Arc;
use std::time::Duration;

use super::salvage;
use super::sequel::Sequel;
use super::swap::Swap;
use crate::error::{Damage, Error, Result};
use crate::ids::Offset;
use crate::log::{Edit, LogCore, Shared};
use crate::segment::log_path;
use crate::state::{LogRecord, StateFile};

/// Longer than an ordinary read takes, so that only one that rebuilds an index outlasts it.
const READERS_FIRST_WAIT: Duration = Duration::from_millis(100);

/// Whether the edit starts from a log that is synced to its end.
pub(super) fn needs_flush(edit: Edit) -> bool {
    use Edit::{DeleteBefore, Flush, ResetTo, Retain, Roll, Salvage, TruncateTo};
    matches!(
        edit,
        Flush | TruncateTo(_) | ResetTo(_) | DeleteBefore(_) | Retain | Roll | Salvage
    )
}

/// Rolls the log if the edit calls for that, so that the flush covers the new segment. The
/// active segment can be deleted only once another is durable, whose name keeps the log's end.
pub(super) fn prepare(shared: &Shared, log: &Arc<LogCore>, edit: Edit) -> Result<()> {
    let (deletes_all, is_aged) = match edit {
        Edit::Roll => return log.roll(shared),
        Edit::DeleteBefore(start) => {
            let bounds = log.state().bounds();
            (start == bounds.end && start == bounds.high_watermark, false)
        }
        Edit::Retain => {
            let (now, state) = (shared.unix_millis(), log.state());
            let record = &state.record;
            let expired_end = state.expired_end(now, record.high_watermark);
            (
                expired_end == Some(record.outline.end),
                record.is_roll_due(now),
            )
        }
        _ => return Ok(()),
    };
    let rolled = match (deletes_all, is_aged) {
        (true, _) => log.roll_to_delete(shared),
        (false, true) => log.roll(shared),
        (false, false) => Ok(()),
    };
    // The sealed segments go in any case, which may make room for the next pass to roll.
    if let Err(error) = rolled {
        tracing::warn!(log = %log.name, %error, "the active segment was not rolled");
    }
    Ok(())
}

/// Stages an edit in the state. No segment loses a byte before that is durable.
pub(super) fn stage(
    shared: &Shared,
    state_file: &mut StateFile,
    log: &Arc<LogCore>,
    edit: Edit,
) -> Result<Sequel> {
    let sequel = match edit {
        Edit::Flush | Edit::Roll => Sequel::Nothing,
        Edit::Probe(bytes) => return log.probe(shared, bytes).map(|()| Sequel::Nothing),
        Edit::Reconfigure(config) => {
            log.reconfigure(shared, config);
            Sequel::Nothing
        }
        Edit::NoteLoss(loss) => {
            log.state().record.note_loss(loss);
            Sequel::Nothing
        }
        Edit::Compacted => {
            let swap = Swap::stage(shared, state_file, log)?;
            return Ok(swap.map_or(Sequel::Nothing, |swap| Sequel::Swap(swap.into())));
        }
        Edit::ClearLoss => {
            log.state().record.loss = None;
            Sequel::Nothing
        }
        Edit::DeleteBefore(start) => raise_start(shared, log, start)?,
        Edit::Retain => {
            let (now, state) = (shared.unix_millis(), log.state());
            let limit = state.record.high_watermark.min(state.synced.offset);
            let expired_end = state.expired_end(now, limit);
            drop(state);
            expired_end.map_or(Ok(Sequel::Nothing), |end| raise_start(shared, log, end))?
        }
        Edit::TruncateTo(offset) if offset >= log.state().record.outline.end => {
            log.change(shared, |state| {
                let outline = &mut state.record.outline;
                outline.epochs.cut(outline.end);
                state.changed = true;
            });
            Sequel::Nothing
        }
        Edit::TruncateTo(offset) => truncation(log, log.record_cut_at(shared, offset)?, false),
        Edit::ResetTo(start) => {
            let mut record = log.state().record.clone();
            record.reset(start);
            truncation(log, record, true)
        }
        Edit::Salvage => match salvage::advance(shared, state_file, log)? {
            Some(record) => Sequel::Cut {
                record: record.into(),
                heals: true,
            },
            None => Sequel::Resume,
        },
        Edit::Delete => {
            log.change(shared, |state| {
                state.go_offline(Error::Deleted {
                    name: log.name.clone(),
                })
            });
            log.drop_watcher();
            state_file.stage_removal(log.id);
            state_file.engine.doomed.push(log.name.clone());
            return Ok(Sequel::RemoveLog);
        }
    };
    if let Sequel::Cut { mut record, heals } = sequel {
        (record.generation, record.cutting) = (state_file.engine.next_generation(), true);
        state_file.stage(&record);
        return Ok(Sequel::Cut { record, heals });
    }
    let snapshot = log.state().snapshot();
    state_file.stage(&snapshot);
    Ok(sequel)
}

/// Cuts the log to `record`. A replica keeps the records past the new end aside, as an election
/// may have chosen the wrong log.
fn truncation(log: &LogCore, mut record: LogRecord, heals: bool) -> Sequel {
    let state = log.state();
    let before = &state.record;
    let (from, to) = (
        record.outline.end.max(before.outline.start),
        before.outline.end,
    );
    let first_segment = before.segment_of(from).base;
    drop(state);
    if record.replicated && from < to {
        tracing::warn!(log = %log.name, %from, %to, "truncating records, which are kept aside");
        record.aside.pending_from = Some(first_segment);
    }
    let record = record.into();
    Sequel::Cut { record, heals }
}

fn raise_start(shared: &Shared, log: &Arc<LogCore>, start: Offset) -> Result<Sequel> {
    // Nothing is recorded yet, so the other logs' work can have its turns first.
    let wait = READERS_FIRST_WAIT.saturating_mul(log.state().patience_with_readers);
    let Some(_no_readers) = log.files_stay.try_write_for(wait) else {
        // New reads begin whenever we give up, and might always outlast a wait that stayed short.
        let patience = &mut log.state().patience_with_readers;
        *patience = patience.saturating_mul(2);
        return Ok(Sequel::Resume);
    };
    log.change(shared, |state| {
        state.patience_with_readers = 1;
        let (bounds, synced) = (state.bounds(), state.synced);
        let end = bounds.high_watermark.min(synced.offset);
        if start > end {
            return Err(Error::OutOfRange {
                offset: start,
                start: bounds.start,
                end,
            });
        }
        // Even if the start stays, a roll may have left a segment wholly below it.
        let start = start.max(bounds.start);
        state.has_news |= start > bounds.start;
        state.changed = true;
        let removed = state.record.raise_start(start, synced.segment);
        let is_gone = |damage: &mut Damage| {
            (removed.iter()).any(|segment| log_path(&log.dir, segment.base) == damage.path)
        };
        state.has_news |= state.damage.take_if(is_gone).is_some();
        Ok(Sequel::RemoveHead(removed))
    })
}
