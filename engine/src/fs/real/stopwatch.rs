//! Adds up the time spent waiting for the device.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::fs::DeviceWaits;

/// Clones share their totals.
#[derive(Clone, Default)]
pub(super) struct Stopwatch(Arc<Totals>);

#[derive(Default)]
struct Totals {
    counts: [AtomicU64; DeviceWaits::BUCKETS],
    nanos: AtomicU64,
}

impl Stopwatch {
    pub fn time<T>(&self, wait: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let result = wait();
        self.add(began.elapsed());
        result
    }

    pub fn add(&self, wait: Duration) {
        self.0.nanos.fetch_add(wait.as_nanos() as u64, Relaxed);
        self.0.counts[DeviceWaits::bucket_of(wait)].fetch_add(1, Relaxed);
    }

    pub fn totals(&self) -> DeviceWaits {
        let Totals { counts, nanos } = &*self.0;
        let counts = counts.each_ref().map(|count| count.load(Relaxed));
        DeviceWaits::new(counts, Duration::from_nanos(nanos.load(Relaxed)))
    }
}
