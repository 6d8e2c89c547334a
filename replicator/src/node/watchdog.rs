//! Notices a caller's thread that an append has not let go of, as on a frozen file system.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

/// Counts the appends under way in two generations, so that an append reads no clock and takes no
/// lock. A new generation begins only once the one before the last has ended.
#[derive(Default)]
pub struct Watchdog {
    current: AtomicUsize,
    under_way: [AtomicUsize; 2],
    began_at: Mutex<Duration>,
}

impl Watchdog {
    pub fn watch<T>(&self, append: impl FnOnce() -> T) -> T {
        let count = &self.under_way[self.current.load(Ordering::Relaxed)];
        count.fetch_add(1, Ordering::Relaxed);
        let result = append();
        count.fetch_sub(1, Ordering::Relaxed);
        result
    }

    /// How long the oldest append has taken at least. It is as exact as the calls are frequent.
    pub fn stuck_for(&self, now: Duration) -> Duration {
        let mut began_at = self.began_at.lock();
        let former = 1 - self.current.load(Ordering::Relaxed);
        if self.under_way[former].load(Ordering::Relaxed) == 0 {
            self.current.store(former, Ordering::Relaxed);
            *began_at = now;
        }
        now.saturating_sub(*began_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_append_that_does_not_return_counts() {
        let watchdog = Watchdog::default();
        let stuck_at = |second| watchdog.stuck_for(Duration::from_secs(second)).as_secs();
        watchdog.watch(|| {
            assert_eq!(stuck_at(1), 0);
            watchdog.watch(|| assert_eq!(stuck_at(2), 1));
            assert_eq!(stuck_at(11), 10);
        });
        assert_eq!(stuck_at(12), 0);
    }
}
