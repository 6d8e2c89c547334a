//! Whether a log is due for compaction, and which segments a pass covers.

use crate::config::LogConfig;
use crate::ids::Offset;
use crate::log::LogState;
use crate::log::meta::Extent;
use crate::log::segment::Segment;

/// The most segments that are merged into one, which bounds the work that a failed swap throws away.
const GROUP_MAX: usize = 256;

/// A sealed segment, as it was when the pass began.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub extent: Extent,
    pub first_written: Option<i64>,
    pub last_written: Option<i64>,
}

pub(super) struct Plan {
    /// From the log's first segment on. There is at least one.
    pub pieces: Vec<Piece>,
    pub dirty_from: Offset,
    pub end: Offset,
}

impl Plan {
    /// The pass that is due at the time of day `now`, over segments that end by `limit`.
    pub fn of(state: &LogState, limit: Offset, now: i64) -> Option<Self> {
        let meta = state.meta();
        let (config, compacted) = (&meta.config, &meta.compacted);
        let dirty_from = compacted.clean_to.max(meta.offsets.start);
        let removal_time = state.cleanup().removal_time(now);
        let age = |date: i64| removal_time.saturating_sub(date).max(0);
        let (mut pieces, mut is_overdue) = (Vec::new(), false);
        let (mut bytes, mut dirty_bytes) = (0, 0);
        for segment in &meta.sealed {
            let end = meta.end_of(segment);
            let is_dirty = end > dirty_from;
            let newest = segment.date(now);
            let is_young = newest.is_some_and(|date| age(date) < config.min_compaction_lag_ms);
            if end > limit || (is_dirty && is_young) {
                break;
            }
            bytes += u64::from(segment.len);
            if is_dirty {
                dirty_bytes += u64::from(segment.len);
                let mut dates = newest.into_iter().chain(segment.first_written);
                let lag = config.max_compaction_lag_ms;
                is_overdue |= lag.is_some_and(|lag| dates.any(|date| age(date) >= lag));
            }
            pieces.push(Piece {
                extent: meta.extent_of(segment),
                first_written: segment.first_written,
                last_written: segment.last_written,
            });
        }

        let is_dirty_enough = dirty_bytes as f64 >= bytes as f64 * config.get_min_dirty_ratio();
        let is_unfinished = dirty_from < compacted.goal;
        let is_due = (dirty_bytes > 0 && (is_dirty_enough || is_overdue || is_unfinished))
            || (compacted.last_horizon.is_some()
                && compacted.last_horizon <= state.cleanup().horizon_passed(now));
        let end = pieces.last()?.extent.end;
        (is_due && config.cleanup.compacts()).then_some(Self {
            pieces,
            dirty_from,
            end,
        })
    }
}

/// How many of `pieces` become one segment: at least one, if there is any.
pub(super) fn group_len(pieces: &[Piece], config: &LogConfig) -> usize {
    // A segment expires with its newest record. One that went on taking in newer ones never would.
    let span_max = (config.retention_time_ms).filter(|_| config.cleanup.deletes());
    let (mut bytes, mut first, mut last) = (0, i64::MAX, i64::MIN);
    let fits = |piece: &&Piece| {
        bytes += u64::from(piece.extent.len);
        first = first.min(piece.first_written.unwrap_or(first));
        last = last.max(piece.last_written.unwrap_or(last));
        bytes <= config.segment_bytes.into()
            && Segment::reaches(pieces[0].extent.base, piece.extent.end)
            && span_max.is_none_or(|span| last.saturating_sub(first) <= span)
    };
    let count = pieces.iter().take(GROUP_MAX).take_while(fits).count();
    count.max(1).min(pieces.len())
}
