//! How long the waits for a device have taken.

use std::iter::Sum;
use std::time::Duration;

/// The bound of the first bucket. Each further one doubles it, and the last has none.
const FIRST_BOUND_MICROS: u64 = 125;

#[derive(Default)]
pub(crate) struct DeviceWaits {
    counts: [u64; Self::BUCKETS],
    time: Duration,
}

impl DeviceWaits {
    pub const BUCKETS: usize = 19;

    pub fn new(counts: [u64; Self::BUCKETS], time: Duration) -> Self {
        Self { counts, time }
    }

    pub fn bucket_of(wait: Duration) -> usize {
        (0..).take_while(|&index| wait > bound(index)).count()
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn time(&self) -> Duration {
        self.time
    }

    /// Each bucket's upper bound, with its count.
    pub fn buckets(&self) -> Vec<(Duration, u64)> {
        (0..).map(bound).zip(self.counts).collect()
    }
}

impl Sum for DeviceWaits {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |total, more| Self {
            counts: std::array::from_fn(|index| total.counts[index] + more.counts[index]),
            time: total.time + more.time,
        })
    }
}

fn bound(index: usize) -> Duration {
    match index + 1 < DeviceWaits::BUCKETS {
        true => Duration::from_micros(FIRST_BOUND_MICROS << index),
        false => Duration::MAX,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_in_the_first_bucket_that_bounds_it() {
        let waits = [0, 125, 126, 1000, u64::MAX].map(Duration::from_micros);
        assert_eq!(waits.map(DeviceWaits::bucket_of), [0, 0, 1, 3, 18]);
    }
}
