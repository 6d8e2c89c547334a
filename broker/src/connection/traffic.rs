//! Counts what a node's clients do.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Traffic {
    /// Those open now. The rest are totals.
    pub connections: Count,
    pub refused_connections: Count,
    pub failed_handshakes: Count,
    pub received_bytes: Count,
    pub sent_bytes: Count,
}

#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    pub(super) fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    pub(super) fn set(&self, value: usize) {
        self.0.store(value as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
