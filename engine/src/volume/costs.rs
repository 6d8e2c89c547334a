//! What the two ways to durability cost on this device, as measured.
//!
//! The journal writes a byte twice, and a sync of one segment has a price whatever it covers. That
//! price falls when many syncs share the device's flushes, so the size at which the two break even
//! moves with the device and with the load.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

/// The time of a smaller round is mostly the flush, and says little of the bandwidth.
const ROUND_BYTES_MIN: usize = 256 << 10;
/// The weight of each new measurement, and how fast a quick round is forgotten.
const WEIGHT: f64 = 1.0 / 32.0;

pub(super) struct Costs {
    bounds: RangeInclusive<usize>,
    estimates: Mutex<Estimates>,
    break_even_bytes: AtomicUsize,
}

#[derive(Default)]
struct Estimates {
    seconds_per_byte: Option<f64>,
    seconds_per_sync: Option<f64>,
}

impl Costs {
    /// Until both have been measured, they break even at `direct_sync_bytes`.
    pub fn new(direct_sync_bytes: usize) -> Self {
        Self {
            bounds: direct_sync_bytes.div_ceil(8)..=direct_sync_bytes,
            estimates: Mutex::default(),
            break_even_bytes: direct_sync_bytes.into(),
        }
    }

    pub fn break_even_bytes(&self) -> usize {
        self.break_even_bytes.load(Relaxed)
    }

    /// The quickest of the recent rounds counts. The others have waited behind segments' I/O, so
    /// with them each log that left the journal would make it look dearer to the rest.
    pub fn note_round(&self, bytes: usize, took: Duration) {
        if bytes >= ROUND_BYTES_MIN {
            let sample = took.as_secs_f64() / bytes as f64;
            self.update(|estimates| {
                let quickest = estimates.seconds_per_byte.get_or_insert(sample);
                *quickest = sample.min(*quickest * (1.0 + WEIGHT));
            });
        }
    }

    /// `sharers` is how many logs had the device meanwhile, this one too.
    pub fn note_sync(&self, sharers: usize, took: Duration) {
        let sample = took.as_secs_f64() / sharers.max(1) as f64;
        self.update(|estimates| {
            let average = estimates.seconds_per_sync.get_or_insert(sample);
            *average += (sample - *average) * WEIGHT;
        });
    }

    fn update(&self, change: impl FnOnce(&mut Estimates)) {
        let mut estimates = self.estimates.lock();
        change(&mut estimates);
        if let Some((sync, byte)) = estimates.seconds_per_sync.zip(estimates.seconds_per_byte) {
            let bytes = ((sync / byte) as usize).clamp(*self.bounds.start(), *self.bounds.end());
            self.break_even_bytes.store(bytes, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn syncs_that_share_the_device_pay_off_sooner() {
        let costs = Costs::new(256 << 10);
        let kib_after = |sharers| {
            (0..400).for_each(|_| costs.note_sync(sharers, Duration::from_millis(1)));
            (costs.break_even_bytes() + 512) >> 10
        };
        assert_eq!(kib_after(16), 256, "the bandwidth is not known yet");
        costs.note_round(1 << 20, Duration::from_millis(1));
        assert_eq!([16, 1, 8, 100].map(kib_after), [64, 256, 128, 32]);
    }

    #[test]
    fn rounds_that_were_held_up_count_only_once_no_quick_one_is_left() {
        let costs = Costs::new(256 << 10);
        costs.note_sync(8, Duration::from_millis(1));
        let kib_after = |(rounds, millis)| {
            (0..rounds).for_each(|_| costs.note_round(1 << 20, Duration::from_millis(millis)));
            (costs.break_even_bytes() + 512) >> 10
        };
        let rounds = [(1, 1), (2, 10), (100, 2), (1, 1)];
        assert_eq!(rounds.map(kib_after), [128, 120, 64, 128]);
    }
}
