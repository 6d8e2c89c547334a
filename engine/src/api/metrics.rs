//! A snapshot of an engine's counters.

use crate::log::Shared;

/// Totals since the engine was opened, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// Batches appended.
    pub appends: u64,
    /// Their bytes.
    pub appended_bytes: u64,
    /// Journal rounds written.
    pub journal_writes: u64,
    /// Batches that those rounds carried.
    pub journalled_appends: u64,
    /// Times that a log's appends were made durable in its segments, past the journal.
    pub direct_syncs: u64,
    /// Checkpoints completed.
    pub checkpoints: u64,
    /// Bytes appended and not yet durable.
    pub queued_bytes: u64,
    /// Bytes of batches held in memory, durable or not.
    pub memory_bytes: u64,
    /// Segment files held open.
    pub open_files: u64,
    /// Segment mappings held for reuse.
    pub mappings: u64,
}

impl Metrics {
    pub(super) fn of(shared: &Shared) -> Self {
        let (counters, usage) = (&shared.counters, shared.budget.total());
        Self {
            appends: counters.appends.get(),
            appended_bytes: counters.appended_bytes.get(),
            journal_writes: counters.journal_writes.get(),
            journalled_appends: counters.journalled_appends.get(),
            direct_syncs: counters.direct_syncs.get(),
            checkpoints: counters.checkpoints.get(),
            queued_bytes: usage.queued as u64,
            memory_bytes: usage.held as u64,
            open_files: shared.files.open_files() as u64,
            mappings: shared.files.mappings() as u64,
        }
    }
}
