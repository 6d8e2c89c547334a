//! What maintenance may remove from a log on the strength of its settings and the clock.

use std::time::Duration;

use super::meta::{ASIDE_AGE_MAX, LogMeta};
use crate::config::Clock;
use crate::ids::Offset;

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

/// What a log's replicator allows.
#[derive(Default)]
pub(crate) struct CleanupPolicy {
    shedding: Shedding,
    keeps_tombstones: bool,
    /// Nothing is removed by a later time than this shows.
    clock_limit: Option<Clock>,
}

impl CleanupPolicy {
    pub fn allow(&mut self, shedding: Shedding, tombstones: Tombstones) {
        (self.shedding, self.keeps_tombstones) = (shedding, tombstones == Tombstones::Keep);
    }

    /// The caller drops the old one once the log's lock is released.
    pub fn limit_clock(&mut self, limit: Clock) -> Option<Clock> {
        self.clock_limit.replace(limit)
    }

    pub fn may_shed(&self, meta: &LogMeta, level: Shedding) -> bool {
        !meta.replicated || self.shedding >= level
    }

    pub fn may_compact(&self, meta: &LogMeta) -> bool {
        meta.config.cleanup.compacts() && self.may_shed(meta, Shedding::Compaction)
    }

    /// How long its aside files stay. Settings that may be stale shorten nothing.
    pub fn aside_age_max(&self, meta: &LogMeta) -> Duration {
        let applies = meta.config.cleanup.deletes() && self.may_shed(meta, Shedding::Compaction);
        let retention = meta.config.get_retention_time().filter(|_| applies);
        retention.map_or(ASIDE_AGE_MAX, |retention| retention.min(ASIDE_AGE_MAX))
    }

    /// The time to which ages are counted, when the engine's own clock shows `now`.
    pub fn removal_time(&self, now: i64) -> i64 {
        (self.clock_limit.as_ref()).map_or(now, |limit| now.min(limit.unix_millis()))
    }

    /// The latest delete horizon that counts as passed at the time of day `now`.
    pub fn horizon_passed(&self, now: i64) -> Option<i64> {
        (!self.keeps_tombstones).then(|| self.removal_time(now))
    }

    /// The end of the oldest segments that can go at the time of day `now`, and end by `limit`.
    pub fn expired_end(&self, meta: &LogMeta, now: i64, limit: Offset) -> Option<Offset> {
        let retains = self.may_shed(meta, Shedding::Retention);
        meta.expired_end(retains.then(|| (now, self.removal_time(now))), limit)
    }
}
