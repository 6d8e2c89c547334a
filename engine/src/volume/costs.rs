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
/// The weight of each new measurement.
const WEIGHT: f64 = 1.0 / 16.0;

pub(super) struct Costs {
    bounds: RangeInclusive<usize>,
    averages: Mutex<Averages>,
    break_even_bytes: AtomicUsize,
}

#[derive(Default)]
struct Averages {
    seconds_per_byte: Option<f64>,
    seconds_per_sync: Option<f64>,
}

impl Costs {
    /// Until both have been measured, they break even at `direct_sync_bytes`.
    pub fn new(direct_sync_bytes: usize) -> Self {
        Self {
            bounds: direct_sync_bytes.div_ceil(8)..=direct_sync_bytes,
            averages: Mutex::default(),
            break_even_bytes: direct_sync_bytes.into(),
        }
    }

    pub fn break_even_bytes(&self) -> usize {
        self.break_even_bytes.load(Relaxed)
    }

    pub fn note_round(&self, bytes: usize, took: Duration) {
        if bytes >= ROUND_BYTES_MIN {
            self.note(
                |it| &mut it.seconds_per_byte,
                took.as_secs_f64() / bytes as f64,
            );
        }
    }

    /// `sharers` is how many logs had the device meanwhile, this one too.
    pub fn note_sync(&self, sharers: usize, took: Duration) {
        let seconds = took.as_secs_f64() / sharers.max(1) as f64;
        self.note(|it| &mut it.seconds_per_sync, seconds);
    }

    fn note(&self, pick: fn(&mut Averages) -> &mut Option<f64>, sample: f64) {
        let mut averages = self.averages.lock();
        let average = pick(&mut averages).get_or_insert(sample);
        *average += (sample - *average) * WEIGHT;
        if let Some((sync, byte)) = averages.seconds_per_sync.zip(averages.seconds_per_byte) {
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
            (0..200).for_each(|_| costs.note_sync(sharers, Duration::from_millis(1)));
            (costs.break_even_bytes() + 512) >> 10
        };
        assert_eq!(kib_after(16), 256, "the bandwidth is not known yet");
        costs.note_round(1 << 20, Duration::from_millis(1));
        assert_eq!([16, 1, 8, 100].map(kib_after), [64, 256, 128, 32]);
    }
}
