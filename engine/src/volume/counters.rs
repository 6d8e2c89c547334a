//! The totals behind the engine's metrics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Returns the new total.
    pub fn add(&self, amount: usize) -> u64 {
        self.0.fetch_add(amount as u64, Relaxed) + amount as u64
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub appends: Counter,
    pub appended_bytes: Counter,
    pub journal_writes: Counter,
    pub journalled_appends: Counter,
    pub direct_syncs: Counter,
    pub checkpoints: Counter,
    pub compaction_passes: Counter,
    pub scrubbed_bytes: Counter,
    pub scrub_passes: Counter,
    pub scrub_rewrites: Counter,
    pub scrub_failures: Counter,
}
