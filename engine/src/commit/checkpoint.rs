//! Moves the marks up, so that the journal can be reused and recovery stays short.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::flush::Flushed;
use super::side_files;
use crate::config::Durability;
use crate::error::Result;
use crate::journal;
use crate::log::{LogCore, Shared};
use crate::state::{EngineRecord, StateFile};

/// Flushes its logs a slice at a time, so that direct syncs and requests get turns in between.
pub(super) struct Checkpoint {
    /// Every journal entry before this sector belongs to one of its logs, or is marked already.
    journal_head: u64,
    remaining: Vec<Arc<LogCore>>,
    flushed: Vec<Arc<LogCore>>,
}

impl Checkpoint {
    /// Takes the logs that have changed; when the engine is closing, all of them.
    pub fn begin(shared: &Shared) -> Self {
        let journal_head = shared.journal_head.load(SeqCst);
        let appended = shared.counters.appended_bytes.get();
        let next_due = appended.saturating_add(shared.settings.checkpoint_bytes);
        shared.checkpoint_at_bytes.store(next_due, Relaxed);
        let changed = std::mem::take(&mut *shared.agenda.changed.lock());
        let remaining = if shared.is_closing() {
            shared.all_logs()
        } else {
            changed
        };
        remaining.iter().for_each(|log| log.state().changed = false);
        Self {
            journal_head,
            remaining,
            flushed: Vec::new(),
        }
    }

    pub fn next_slice(&mut self, width: usize) -> Vec<Arc<LogCore>> {
        self.remaining
            .split_off(self.remaining.len().saturating_sub(width))
    }

    pub fn logs(&self) -> &[Arc<LogCore>] {
        &self.flushed
    }

    pub fn is_flushed(&self) -> bool {
        self.remaining.is_empty()
    }

    /// Takes a slice back from its flush, and writes the indexes of its logs.
    pub fn absorb(&mut self, shared: &Shared, slice: Vec<Flushed>) {
        let mut online = Vec::new();
        for (log, result) in slice {
            if result.is_err() && log.state().offline.is_none() {
                self.remaining.push(log);
                continue;
            }
            online.extend(result.is_ok().then(|| Arc::clone(&log)));
            self.flushed.push(log);
        }
        let all = shared.is_closing();
        side_files::store(shared, &Vec::from_iter(online.iter().map(|log| (log, all))));
    }

    /// Records the marks, and only then frees the journal. Returns whether it could free it.
    pub fn finish(mut self, shared: &Shared, state_file: &mut StateFile) -> Result<bool> {
        self.flushed.retain(|log| shared.is_enrolled(log));
        let saved = save_entries_of_failed(shared, &state_file.engine, &self.flushed);
        for log in &self.flushed {
            let snapshot = log.state().snapshot();
            state_file.stage(&snapshot);
        }
        match &saved {
            Ok(()) => state_file.engine.journal_tail = self.journal_head,
            Err(error) => {
                tracing::error!(%error, "the journal stays full: it holds a failed log's records");
                self.flushed
                    .iter()
                    .for_each(|log| log.change(shared, |state| state.changed = true));
            }
        }
        state_file.commit()?;
        shared
            .journal_tail
            .store(state_file.engine.journal_tail, SeqCst);
        shared.counters.checkpoints.add(1);
        Ok(saved.is_ok())
    }
}

/// The live journal, as far as it has been written and is not damaged.
pub(super) fn read_journal(shared: &Shared, engine: &EngineRecord) -> Result<journal::Contents> {
    let ring = engine.ring();
    let head = Some(shared.journal_head.load(SeqCst));
    journal::read(&shared.disk, &shared.root, ring, engine.journal_tail, head)
}

/// A failed log's segments may lack what the journal acknowledged.
fn save_entries_of_failed(
    shared: &Shared,
    engine: &EngineRecord,
    logs: &[Arc<LogCore>],
) -> Result<()> {
    let is_at_risk = |log: &&Arc<LogCore>| {
        let state = log.state();
        state.offline.is_some()
            && state.record.saved_entries.is_none()
            && state.durable_end > state.synced.offset
    };
    let failed: Vec<_> = logs.iter().filter(is_at_risk).collect();
    if failed.is_empty() || shared.settings.durability != Durability::Fsync {
        return Ok(());
    }
    let mut contents = read_journal(shared, engine)?;
    if let Some(damage) = contents.damage {
        return Err(damage.into());
    }
    for log in failed {
        let generation = log.state().record.generation;
        let entries = contents.entries.remove(&generation).unwrap_or_default();
        let saved = journal::save(&shared.disk, &shared.root, &entries)?;
        log.state().record.saved_entries = Some(saved);
    }
    Ok(())
}
