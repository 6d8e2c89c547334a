//! A snapshot of an engine's counters.

use std::sync::Arc;
use std::time::Duration;

use crate::fs::{DeviceWaits, IoBackend};
use crate::volume::{Counters, Volume};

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
    /// Their histogram: ascending bounds, each with the waits that it is the first to bound. The
    /// last is [`Duration::MAX`].
    pub sync_buckets: Vec<(Duration, u64)>,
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
    pub(super) fn of(volumes: &[Arc<Volume>], io_backend: IoBackend) -> Self {
        let total =
            |count: fn(&Counters) -> u64| volumes.iter().map(|it| count(it.counters())).sum();
        let waits: DeviceWaits = volumes.iter().map(|it| it.disk().device_waits()).sum();
        let shared = volumes[0].shared();
        Self {
            io_backend,
            appends: total(|it| it.appends.get()),
            appended_bytes: total(|it| it.appended_bytes.get()),
            journal_writes: total(|it| it.journal_writes.get()),
            journalled_appends: total(|it| it.journalled_appends.get()),
            direct_syncs: total(|it| it.direct_syncs.get()),
            syncs: waits.count(),
            sync_time: waits.time(),
            sync_buckets: waits.buckets(),
            checkpoints: total(|it| it.checkpoints.get()),
            compaction_passes: total(|it| it.compaction_passes.get()),
            scrubbed_bytes: total(|it| it.scrubbed_bytes.get()),
            scrub_passes: total(|it| it.scrub_passes.get()),
            scrub_rewrites: total(|it| it.scrub_rewrites.get()),
            scrub_failures: total(|it| it.scrub_failures.get()),
            queued_bytes: volumes.iter().map(|it| it.load().queued_bytes as u64).sum(),
            memory_bytes: shared.batches.bytes() as u64,
            open_files: shared.files.open_files() as u64,
            mappings: shared.files.mappings() as u64,
        }
    }
}
