//! Shares a rate among the streams that copy to new replicas.

use std::num::NonZeroU64;
use std::time::Duration;

use parking_lot::Mutex;

/// A stream sends this share of a second's bytes at a time.
const PUSHES_PER_SECOND: u64 = 10;

/// One node's limit. Each push books the time that its bytes take, and its stream waits for the end
/// of that booking. So the streams take turns, and none is woken in vain.
#[derive(Default)]
pub struct Throttle(Mutex<Booking>);

/// Until when the limit is used up, at this many bytes a second.
#[derive(Clone, Copy, Default)]
pub(super) struct Booking {
    rate: Option<NonZeroU64>,
    until: Duration,
}

impl Throttle {
    /// Returns whether the rate has changed, which voids every booking.
    pub fn set_rate(&self, rate: Option<NonZeroU64>) -> bool {
        let mut latest = self.0.lock();
        let has_changed = latest.rate != rate;
        if has_changed {
            *latest = Booking {
                rate,
                until: Duration::ZERO,
            };
        }
        has_changed
    }

    /// When a stream with this `booking` may push next, and how much.
    pub(super) fn allowance(&self, booking: Booking) -> (Duration, usize) {
        match self.0.lock().rate {
            None => (Duration::ZERO, usize::MAX),
            // A single batch, as many streams may begin at once.
            rate if rate != booking.rate => (Duration::ZERO, 1),
            Some(rate) => (
                booking.until,
                rate.get().div_ceil(PUSHES_PER_SECOND) as usize,
            ),
        }
    }

    pub(super) fn book(&self, bytes: usize, now: Duration) -> Booking {
        let mut latest = self.0.lock();
        if let Some(rate) = latest.rate {
            let span = Duration::from_secs_f64(bytes as f64 / rate.get() as f64);
            latest.until = latest.until.max(now).saturating_add(span);
        }
        *latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_wait_in_line_until_the_rate_changes() {
        let (throttle, second) = (Throttle::default(), Duration::from_secs(1));
        assert!(throttle.set_rate(NonZeroU64::new(1000)));
        assert_eq!(throttle.allowance(Booking::default()), (Duration::ZERO, 1));
        let bookings = [throttle.book(1000, second), throttle.book(2000, second)];
        assert!(!throttle.set_rate(NonZeroU64::new(1000)));
        let allowances = || bookings.map(|it| throttle.allowance(it));
        assert_eq!(allowances(), [(2 * second, 100), (4 * second, 100)]);

        throttle.set_rate(None);
        assert_eq!(allowances(), [(Duration::ZERO, usize::MAX); 2]);
    }
}
