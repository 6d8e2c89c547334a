//! What maintenance may remove from a log on the strength of its settings and the clock.

use std::time::Duration;

use super::state::LogState;
use crate::ids::Offset;
use crate::state::ASIDE_AGE_MAX;

/// What maintenance may remove from a replicated log, whose settings may be stale. Each level
/// includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Shedding {
    /// Only the segments below the log's start.
    #[default]
    Nothing,
    /// Silent producers, and what compaction removes. The start stays.
    Compaction,
    /// What retention removes too, as from a log that is not replicated.
    Retention,
}

/// What compaction does with the tombstones and markers whose time is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tombstones {
    /// It removes them.
    Expire,
    /// It keeps them. A replica that is behind needs them, to end a transaction or delete a key
    /// that it has already.
    Keep,
}

impl LogState {
    pub fn may_shed(&self, level: Shedding) -> bool {
        !self.record.replicated || self.shedding >= level
    }

    pub fn may_compact(&self) -> bool {
        self.record.config.cleanup.compacts() && self.may_shed(Shedding::Compaction)
    }

    /// How long its aside files stay. Settings that may be stale shorten nothing.
    pub fn aside_age_max(&self) -> Duration {
        let config = &self.record.config;
        let applies = config.cleanup.deletes() && self.may_shed(Shedding::Compaction);
        let retention = config.get_retention_time().filter(|_| applies);
        retention.map_or(ASIDE_AGE_MAX, |retention| retention.min(ASIDE_AGE_MAX))
    }

    /// The time to which ages are counted, when the engine's own clock shows `now`.
    pub fn removal_time(&self, now: i64) -> i64 {
        (self.clock_limit.as_ref()).map_or(now, |limit| now.min(limit.unix_millis()))
    }

    /// The latest delete horizon that counts as passed at the time of day `now`.
    pub fn horizon_passed(&self, now: i64) -> Option<i64> {
        (!self.holds_tombstones).then(|| self.removal_time(now))
    }

    /// The end of the oldest segments that can go at the time of day `now`, and end by `limit`.
    pub fn expired_end(&self, now: i64, limit: Offset) -> Option<Offset> {
        let retains = self.may_shed(Shedding::Retention);
        let times = retains.then(|| (now, self.removal_time(now)));
        self.record.expired_end(times, limit)
    }
}
