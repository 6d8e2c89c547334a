//! Which segments have had their time. `now` is always the time of day.

use super::LogMeta;
use crate::ids::Offset;
use crate::log::segment::Segment;

impl LogMeta {
    pub fn has_undated_segments(&self) -> bool {
        self.segments().any(is_undated)
    }

    /// Takes the segments that were written at an unknown time for written `now`.
    pub fn date_segments(&mut self, now: i64) {
        let undated = self.segments_mut().filter(|segment| is_undated(segment));
        undated.for_each(|segment| segment.note_written(now));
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
    /// `times` are `now` and the time to which ages are counted. Without them retention is off,
    /// and only the segments below the start can go.
    pub fn expired_end(&self, times: Option<(i64, i64)>, limit: Offset) -> Option<Offset> {
        let config = &self.config;
        let mut rest: u64 = self.segments().map(|own| u64::from(own.len)).sum();
        let mut is_due = |segment: &Segment, times| {
            rest -= u64::from(segment.len);
            let is_surplus = config.retention_bytes.is_some_and(|kept| rest >= kept);
            let is_old =
                (config.retention_time_ms).is_some_and(|kept| is_older(segment, kept, times));
            config.cleanup.deletes() && (is_surplus || is_old)
        };
        let expired = self.segments().map_while(|segment| {
            let end = self.end_of(segment);
            let can_go =
                times.is_some_and(|times| is_due(segment, times)) || end <= self.offsets.start;
            (can_go && segment.base < end && end <= limit).then_some(end)
        });
        expired.last()
    }
}

fn is_older(segment: &Segment, age_ms: i64, (now, until): (i64, i64)) -> bool {
    let date = segment.date(now);
    date.map_or(segment.len == 0, |date| until.saturating_sub(date) > age_ms)
}

fn is_undated(segment: &Segment) -> bool {
    segment.len > 0 && segment.last_written.is_none()
}
