//! Where an engine learns the time of day.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// What a simulated engine's clock shows before its first step: the start of 2025.
#[cfg(feature = "sim")]
const SIMULATED_ORIGIN: Duration = Duration::from_secs(1_735_689_600);

#[derive(Clone, Default)]
pub(crate) enum Clock {
    #[default]
    Host,
    Given(Arc<dyn Fn() -> SystemTime + Send + Sync>),
    /// Shows how long after the origin a simulated engine was last stepped.
    #[cfg(feature = "sim")]
    Stepped(Arc<parking_lot::Mutex<Duration>>),
}

impl Clock {
    /// Never negative: a clock set before 1970 reads 0.
    pub fn unix_millis(&self) -> i64 {
        let since_epoch = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default();
        millis(match self {
            Self::Host => since_epoch(SystemTime::now()),
            Self::Given(read) => since_epoch(read()),
            #[cfg(feature = "sim")]
            Self::Stepped(elapsed) => SIMULATED_ORIGIN.saturating_add(*elapsed.lock()),
        })
    }

    /// Keeps a simulated engine from the host's clock.
    #[cfg(feature = "sim")]
    pub fn simulate(&mut self) {
        if matches!(self, Self::Host) {
            *self = Self::Stepped(Arc::default());
        }
    }

    #[cfg(feature = "sim")]
    pub fn step_to(&self, now: Duration) {
        if let Self::Stepped(elapsed) = self {
            *elapsed.lock() = now;
        }
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Clock").finish_non_exhaustive()
    }
}

/// Whole milliseconds, as many as a timestamp can hold.
pub(super) fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}
