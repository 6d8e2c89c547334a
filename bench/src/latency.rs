//! Latencies and their percentiles.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

const HOUR_IN_MICROS: u64 = 3_600_000_000;

#[derive(Clone)]
pub struct Latencies(Histogram<u64>);

/// In microseconds.
#[derive(Clone, Copy, Serialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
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

    /// What has been recorded since these were `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        Self(self.0.clone() - &earlier.0)
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// `quantile` is from 0 to 1. The result is within 1%.
    pub fn micros_at(&self, quantile: f64) -> u64 {
        self.0.value_at_quantile(quantile)
    }

    pub fn percentiles(&self) -> Percentiles {
        let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|q| self.micros_at(q));
        Percentiles {
            p50,
            p99,
            p999,
            max,
        }
    }
}
