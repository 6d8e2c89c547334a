//! A snapshot of an engine's counters.

use std::time::Duration;

use crate::fs::IoBackend;
use crate::volume::Volume;

/// Totals since the engine was opened, and what it holds now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// What carries its segment writes and syncs.
    pub io_backend: IoBackend,
    /// Batches appended.
    pub appends: u64,
    /// Their bytes.
    pub appended_bytes: u64,
    /// Journal rounds written.
    pub journal_writes: u64,
    /// Batches that those rounds carried. Over `journal_writes`, it is the mean size of a group.
    pub journalled_appends: u64,
    /// Times that a log's appends were made durable in its segments, past the journal.
    pub direct_syncs: u64,
    /// Waits for the device, each for a durable write or a sync. A simulated disk
    /// has none.
    pub syncs: u64,
    /// How long those took in all.
    pub sync_time: Duration,
    /// Checkpoints completed.
    pub checkpoints: u64,
    /// Passes of compaction completed, each over one log.
    pub compaction_passes: u64,
    /// Bytes that the [scrub](crate::EngineBuilder::scrub_period) has read.
    pub scrubbed_bytes: u64,
    /// Its passes completed, each over all logs.
    pub scrub_passes: u64,
    /// Batches or sectors that it found bad on the device but sound in the page cache, and wrote again.
    /// Nothing was lost, but suspect the device.
    pub scrub_rewrites: u64,
    /// Segments that it could not finish, because the system refused a call.
    pub scrub_failures: u64,
    /// Bytes appended and not yet durable.
    pub queued_bytes: u64,
    /// Memory that holds recent batches, durable or not.
    pub memory_bytes: u64,
    /// Segment files held open.
    pub open_files: u64,
    /// Segment mappings held for reuse.
    pub mappings: u64,
}

impl Metrics {
    pub(super) fn of(volume: &Volume, io_backend: IoBackend) -> Self {
        let (counters, shared) = (volume.counters(), volume.shared());
        let (syncs, sync_time) = volume.disk().device_waits();
        Self {
            io_backend,
            appends: counters.appends.get(),
            appended_bytes: counters.appended_bytes.get(),
            journal_writes: counters.journal_writes.get(),
            journalled_appends: counters.journalled_appends.get(),
            direct_syncs: counters.direct_syncs.get(),
            syncs,
            sync_time,
            checkpoints: counters.checkpoints.get(),
            compaction_passes: counters.compaction_passes.get(),
            scrubbed_bytes: counters.scrubbed_bytes.get(),
            scrub_passes: counters.scrub_passes.get(),
            scrub_rewrites: counters.scrub_rewrites.get(),
            scrub_failures: counters.scrub_failures.get(),
            queued_bytes: volume.load().queued_bytes as u64,
            memory_bytes: shared.batches.bytes() as u64,
            open_files: shared.files.open_files() as u64,
            mappings: shared.files.mappings() as u64,
        }
    }
}
