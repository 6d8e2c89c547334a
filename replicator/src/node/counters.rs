//! A node's running totals. The public metrics document them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Counters {
    pub pushed_bytes: Counter,
    pub copied_bytes: Counter,
    pub isr_shrinks: Counter,
    pub isr_expansions: Counter,
    pub elections_won: Counter,
    pub cold_reads: Counter,
    pub retried_calls: Counter,
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
