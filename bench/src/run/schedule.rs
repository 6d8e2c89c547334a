//! When each record of a fixed-rate run is due. Times count from the start of the load.

use std::time::Duration;

const NANOS_PER_SECOND: u128 = 1_000_000_000;
/// A run that ends no later than this, or than a fiftieth of its measured part, has kept its rate.
const LATENESS_ALLOWED: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Schedule {
    /// Records a second.
    pub rate: u32,
}

impl Schedule {
    /// Records count from 0, which is due at once.
    pub fn due(self, record: u64) -> Duration {
        let nanos = (u128::from(record) * NANOS_PER_SECOND).div_ceil(self.rate.into());
        Duration::from_nanos_u128(nanos)
    }

    /// How many records are due at or before `time`.
    pub fn due_by(self, time: Duration) -> u64 {
        (time.as_nanos() * u128::from(self.rate) / NANOS_PER_SECOND) as u64 + 1
    }

    /// How many records a run of this length has.
    pub fn records_in(self, duration: Duration) -> u64 {
        self.due_by(duration.saturating_sub(Duration::from_nanos(1)))
    }

    /// Whether having `records` acknowledged at `time` is keeping up.
    pub fn is_kept(self, records: u64, time: Duration, warm_up: Duration) -> bool {
        let length = self.due(records);
        time <= length + LATENESS_ALLOWED.max(length.saturating_sub(warm_up) / 50)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_due_at_its_time_and_not_before() {
        for rate in [1, 3, 7_000, 999_999_937] {
            let schedule = Schedule { rate };
            for record in [1, 2, 1000, u64::from(rate) * 1_000_000] {
                let due = schedule.due(record);
                assert_eq!(schedule.due_by(due), record + 1);
                assert_eq!(schedule.records_in(due), record);
            }
        }
    }

    #[test]
    fn a_run_may_end_a_little_late() {
        let is_kept = |records, millis| {
            Schedule { rate: 1000 }.is_kept(records, Duration::from_millis(millis), Duration::ZERO)
        };
        assert!(is_kept(1000, 1100) && !is_kept(1000, 1101));
        assert!(is_kept(60_000, 61_200) && !is_kept(60_000, 61_201));
        let (late, warm_up) = (Duration::from_millis(60_101), Duration::from_secs(55));
        assert!(!Schedule { rate: 1000 }.is_kept(60_000, late, warm_up));
    }
}
