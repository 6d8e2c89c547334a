//! What an edit does to the files, once it is recorded in the state.

use std::path::PathBuf;
use std::sync::Arc;

use super::swap::Swap;
use super::unlinking::Unlinking;
use crate::disk::Access;
use crate::error::Result;
use crate::log::{LogCore, Shared, Writer};
use crate::recovery::{self, Shorten};
use crate::segment::{Segment, log_path};
use crate::state::{LogRecord, StateFile};

/// What remains to be done once an edit is recorded.
pub(super) enum Sequel {
    Nothing,
    /// Segments below the start are to be removed.
    RemoveHead(Vec<Segment>),
    /// The files are to be cut to this record.
    Cut {
        record: Box<LogRecord>,
        heals: bool,
    },
    Swap(Box<Swap>),
    RemoveLog,
    /// The edit has more steps to take.
    Resume,
}

impl Sequel {
    /// Changes the files, now that the edit is durable. Returns those to sync.
    pub fn carry_out(&self, shared: &Shared, log: &Arc<LogCore>) -> Result<Vec<(PathBuf, Access)>> {
        match self {
            Self::Nothing | Self::Resume => Ok(Vec::new()),
            Self::RemoveHead(segments) => {
                log.change(shared, |state| {
                    state.has_news |= state.durable_start < state.record.outline.start;
                    state.durable_start = state.record.outline.start;
                });
                if segments.is_empty() {
                    return Ok(Vec::new());
                }
                let generation = log.state().record.generation;
                let first_base = log.state().record.first_base();
                Unlinking::begin(shared, log, generation, segments)
                    .by(|| recovery::remove_below(&shared.disk, &log.dir, first_base))?;
                Ok(Vec::new())
            }
            Self::Cut { record, heals } => {
                cut(shared, log, LogRecord::clone(record), *heals)?;
                log.catch_up_producers(shared)?;
                let active = log_path(&log.dir, record.active.base);
                let dirs =
                    [log.dir.clone(), shared.root.clone()].map(|dir| (dir, Access::Directory));
                Ok([(active, Access::Read)].into_iter().chain(dirs).collect())
            }
            Self::Swap(swap) => swap.carry_out(shared, log).map(|()| Vec::new()),
            Self::RemoveLog => {
                shared.logs.write().remove(&log.name);
                let _no_readers = log.files_stay.write();
                let _no_writers = log.writer.lock();
                let record = log.state().record.clone();
                Unlinking::begin(shared, log, record.generation, record.segments())
                    .by(|| recovery::remove_log_dir(&shared.disk, &log.dir))?;
                Ok(vec![(shared.root.clone(), Access::Directory)])
            }
        }
    }

    /// Stages the end of the edit, once its files are synced. Returns whether it staged any.
    pub fn conclude(&self, state_file: &mut StateFile, log: &LogCore) -> bool {
        match self {
            Self::Nothing | Self::Resume | Self::RemoveHead(_) => return false,
            Self::Cut { .. } => {
                let mut state = log.state();
                state.record.cutting = false;
                state_file.stage(&state.snapshot());
            }
            Self::Swap(_) => {
                let mut state = log.state();
                state.record.compacted.swapping = None;
                state_file.stage(&state.snapshot());
            }
            Self::RemoveLog => state_file.engine.doomed.retain(|name| *name != log.name),
        }
        true
    }
}

fn cut(shared: &Shared, log: &Arc<LogCore>, mut record: LogRecord, heals: bool) -> Result<()> {
    let _no_readers = log.files_stay.write();
    let mut writer = log.writer.lock();
    if record.aside.pending_from.is_some() {
        // The active segment may be kept whole, and with it any space reserved past its end.
        log.release_reservation(shared, &mut writer);
    }
    *writer = Writer::default();
    forget_files(shared, log);
    let (start, end) = (record.outline.start, record.outline.end);
    let shorten = log.change(shared, |state| {
        // The high watermark may have risen since the record was made.
        let exposed = state.record.high_watermark;
        record.high_watermark = exposed.clamp(start, end);
        // A cut that failed has lowered it, and left the bytes above it in place.
        let may_be_viewed = end < exposed || state.record.cutting;
        let damage = state
            .damage
            .take()
            .filter(|damage| !heals && record.holds(&log.dir, damage));
        state.restart(record.clone());
        state.damage = damage;
        // The engine may have stopped meanwhile, on another thread.
        state.offline = shared.stopped().cloned();
        // Whatever the read mode: a view outlives the close of the engine that gave it.
        if may_be_viewed {
            Shorten::ByCopy
        } else {
            Shorten::InPlace
        }
    });
    let trimmed = recovery::trim(&shared.disk, &log.dir, &mut record, shorten);
    log.state().record.aside = record.aside;
    trimmed
}

fn forget_files(shared: &Shared, log: &LogCore) {
    let record = log.state().record.clone();
    for segment in record.segments() {
        shared
            .files
            .forget(log.segment(record.generation, segment.base));
    }
}
