//! Adds up the time spent waiting for the device.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Clones share their totals.
#[derive(Clone, Default)]
pub(super) struct Stopwatch(Arc<Totals>);

#[derive(Default)]
struct Totals {
    count: AtomicU64,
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
        self.0.count.fetch_add(1, Relaxed);
    }

    pub fn totals(&self) -> (u64, Duration) {
        let Totals { count, nanos } = &*self.0;
        (
            count.load(Relaxed),
            Duration::from_nanos(nanos.load(Relaxed)),
        )
    }
}
