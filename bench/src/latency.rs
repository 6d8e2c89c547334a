//! Latencies and their percentiles.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

const HOUR_IN_MICROS: u64 = 3_600_000_000;

pub struct Latencies(Histogram<u64>);

/// In microseconds.
#[derive(Clone, Copy, Serialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p99: u64,
    pub p999: u64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(HOUR_IN_MICROS, 2).expect("constant bounds are valid"))
    }
}

impl Latencies {
    /// Notes that `count` records each took `latency`.
    pub fn record(&mut self, latency: Duration, count: u64) {
        self.0
            .saturating_record_n(latency.as_micros() as u64, count);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0 += &other.0;
    }

    pub fn percentiles(&self) -> Percentiles {
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|q| self.0.value_at_quantile(q));
        Percentiles { p50, p99, p999 }
    }
}
