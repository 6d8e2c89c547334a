//! Which segments have had their time. `now` is always the time of day.

use super::record::LogRecord;
use crate::ids::Offset;
use crate::segment::Segment;

impl LogRecord {
    /// Takes the segments that were written at an unknown time for written `now`. Returns
    /// whether there were any.
    pub fn date_segments(&mut self, now: i64) -> bool {
        let is_undated = |segment: &&mut Segment| segment.len > 0 && segment.last_written.is_none();
        let undated = self.segments_mut().filter(is_undated);
        undated.map(|segment| segment.note_written(now)).count() > 0
    }

    /// Whether the active segment is old enough to roll.
    pub fn is_roll_due(&self, now: i64) -> bool {
        let age = |first: i64| now.saturating_sub(first);
        // Compaction reaches only sealed segments.
        let lag = (self.config.max_compaction_lag_ms).filter(|_| self.config.cleanup.compacts());
        let age_max = self.config.segment_age_ms.min(lag.unwrap_or(i64::MAX));
        (self.active.first_written).is_some_and(|first| age(first) >= age_max)
    }

    /// The end of the oldest segments, the active one too, that can go and end by `limit`.
    /// Without a `now` retention is off, and only those below the start can.
    pub fn expired_end(&self, now: Option<i64>, limit: Offset) -> Option<Offset> {
        let config = &self.config;
        let mut rest: u64 = self.segments().map(|own| u64::from(own.len)).sum();
        let mut is_due = |segment: &Segment, now| {
            rest -= u64::from(segment.len);
            let is_surplus = config.retention_bytes.is_some_and(|kept| rest >= kept);
            let is_old =
                (config.retention_time_ms).is_some_and(|kept| is_older(segment, kept, now));
            config.cleanup.deletes() && (is_surplus || is_old)
        };
        let expired = self.segments().map_while(|segment| {
            let end = self.end_of(segment);
            let can_go = now.is_some_and(|now| is_due(segment, now)) || end <= self.outline.start;
            (can_go && segment.base < end && end <= limit).then_some(end)
        });
        expired.last()
    }
}

fn is_older(segment: &Segment, age_ms: i64, now: i64) -> bool {
    let date = segment.date(now);
    date.map_or(segment.len == 0, |date| now.saturating_sub(date) > age_ms)
}
