//! The settings of one log.

use std::time::Duration;

use super::clock::millis;
use super::within;
use crate::error::Result;
use crate::format::batch::{Batch, BatchHeader};

/// No batch is larger, whatever the settings.
pub(crate) const BATCH_BYTES_MAX: u32 = Batch::SIZE_MAX as u32;
/// Kafka's file positions are signed 32-bit numbers.
pub(crate) const SEGMENT_BYTES_MAX: u32 = i32::MAX as u32;
const DAY_MS: i64 = 24 * 60 * 60 * 1000;
pub(super) const MILLION: u32 = 1_000_000;

/// How a log sheds old records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cleanup {
    /// Retention deletes whole segments, by time and by size.
    #[default]
    Delete,
    /// Compaction keeps the newest record of each key. The retention settings do nothing.
    Compact,
    /// Both.
    CompactAndDelete,
}

impl Cleanup {
    /// Whether retention applies.
    pub fn deletes(self) -> bool {
        self != Self::Compact
    }

    /// Whether compaction applies.
    pub fn compacts(self) -> bool {
        self != Self::Delete
    }
}

/// Whose clock dates a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    /// The producer's.
    #[default]
    CreateTime,
    /// That of the engine that first appends it.
    LogAppendTime,
}

/// The settings of one log, which are stored with it. Spans of time are kept in whole
/// milliseconds. Each setter has a `get_` method that reads it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogConfig {
    pub(crate) segment_bytes: u32,
    pub(crate) segment_age_ms: i64,
    pub(crate) max_batch_bytes: u32,
    pub(crate) index_interval_bytes: u32,
    pub(crate) cleanup: Cleanup,
    pub(crate) retention_time_ms: Option<i64>,
    pub(crate) retention_bytes: Option<u64>,
    pub(crate) tombstone_retention_ms: i64,
    pub(crate) min_compaction_lag_ms: i64,
    pub(crate) max_compaction_lag_ms: Option<i64>,
    pub(crate) min_dirty_millionths: u32,
    pub(crate) timestamp_type: TimestampType,
    pub(crate) timestamp_before_max_ms: Option<i64>,
    pub(crate) timestamp_after_max_ms: Option<i64>,
    pub(crate) producer_expiry_ms: i64,
    pub(crate) replaces_deleted: bool,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_age_ms: 7 * DAY_MS,
            max_batch_bytes: 1_048_588,
            index_interval_bytes: 4096,
            cleanup: Cleanup::default(),
            retention_time_ms: None,
            retention_bytes: None,
            tombstone_retention_ms: DAY_MS,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: None,
            min_dirty_millionths: MILLION / 2,
            timestamp_type: TimestampType::default(),
            timestamp_before_max_ms: None,
            timestamp_after_max_ms: None,
            producer_expiry_ms: DAY_MS,
            replaces_deleted: false,
        }
    }
}

impl LogConfig {
    /// The size at which a segment rolls. Default: 1 GiB.
    #[must_use]
    pub fn segment_bytes(mut self, bytes: u32) -> Self {
        self.segment_bytes = bytes;
        self
    }

    /// Maintenance rolls a segment this long after its first batch was written. Default: 7 days.
    #[must_use]
    pub fn segment_age(mut self, span: Duration) -> Self {
        self.segment_age_ms = millis(span);
        self
    }

    /// The largest batch that a producer may append, up to 64 MiB. Default: 1,048,588.
    #[must_use]
    pub fn max_batch_bytes(mut self, bytes: u32) -> Self {
        self.max_batch_bytes = bytes;
        self
    }

    /// How many bytes of a segment lie between two index entries. Default: 4,096.
    #[must_use]
    pub fn index_interval_bytes(mut self, bytes: u32) -> Self {
        self.index_interval_bytes = bytes;
        self
    }

    /// How old records go. Default: by retention alone.
    #[must_use]
    pub fn cleanup(mut self, cleanup: Cleanup) -> Self {
        self.cleanup = cleanup;
        self
    }

    /// A segment is deleted once its newest record is older than this. Default: never.
    #[must_use]
    pub fn retention_time(mut self, span: Option<Duration>) -> Self {
        self.retention_time_ms = span.map(millis);
        self
    }

    /// The oldest segment is deleted while the others hold at least this much. Default: never.
    #[must_use]
    pub fn retention_bytes(mut self, bytes: Option<u64>) -> Self {
        self.retention_bytes = bytes;
        self
    }

    /// How long compaction keeps a tombstone after it first passes it. Default: 24 hours.
    #[must_use]
    pub fn tombstone_retention(mut self, span: Duration) -> Self {
        self.tombstone_retention_ms = millis(span);
        self
    }

    /// Compaction leaves records younger than this alone. Default: 0.
    #[must_use]
    pub fn min_compaction_lag(mut self, span: Duration) -> Self {
        self.min_compaction_lag_ms = millis(span);
        self
    }

    /// A record this old makes compaction due, however little is dirty. Default: no limit.
    #[must_use]
    pub fn max_compaction_lag(mut self, span: Option<Duration>) -> Self {
        self.max_compaction_lag_ms = span.map(millis);
        self
    }

    /// Compaction is due once this share of the bytes, from 0 to 1, has not been compacted. It is
    /// kept in millionths. Default: 0.5.
    #[must_use]
    pub fn min_dirty_ratio(mut self, ratio: f64) -> Self {
        // What is no ratio at all is kept out of range, for `check` to refuse.
        self.min_dirty_millionths = if ratio >= 0.0 {
            (ratio * f64::from(MILLION)).round() as u32
        } else {
            u32::MAX
        };
        self
    }

    /// Whose clock dates the records. Default: the producer's.
    #[must_use]
    pub fn timestamp_type(mut self, kind: TimestampType) -> Self {
        self.timestamp_type = kind;
        self
    }

    /// How far a producer's timestamp may lie behind the engine's clock. Default: no limit.
    #[must_use]
    pub fn timestamp_before_max(mut self, span: Option<Duration>) -> Self {
        self.timestamp_before_max_ms = span.map(millis);
        self
    }

    /// How far a producer's timestamp may lie ahead of the engine's clock. Default: no limit.
    #[must_use]
    pub fn timestamp_after_max(mut self, span: Option<Duration>) -> Self {
        self.timestamp_after_max_ms = span.map(millis);
        self
    }

    /// A producer that has been silent for this long is forgotten. Default: 24 hours.
    #[must_use]
    pub fn producer_expiry(mut self, span: Duration) -> Self {
        self.producer_expiry_ms = millis(span);
        self
    }

    /// Whether the log replaces a deleted one of its name, whose producers may still be running. It
    /// then takes any sequence from a producer that it does not know. Otherwise it insists on 0 for
    /// as long as it has forgotten nothing, so that no batch overtakes a first that was refused.
    /// Default: no.
    #[must_use]
    pub fn replaces_deleted(mut self, replaces: bool) -> Self {
        self.replaces_deleted = replaces;
        self
    }

    /// Names the first setting that is out of its range.
    pub fn check(&self) -> Result<()> {
        let bytes = |name, value: u32, min: u32, max: u32| {
            within(name, value.into(), min.into()..=max.into())
        };
        let header = BatchHeader::LEN as u32;
        bytes(
            "segment_bytes",
            self.segment_bytes,
            header,
            SEGMENT_BYTES_MAX,
        )?;
        bytes(
            "max_batch_bytes",
            self.max_batch_bytes,
            header,
            BATCH_BYTES_MAX,
        )?;
        bytes(
            "index_interval_bytes",
            self.index_interval_bytes,
            0,
            SEGMENT_BYTES_MAX,
        )?;
        within(
            "min_dirty_ratio in millionths",
            self.min_dirty_millionths.into(),
            0..=MILLION.into(),
        )?;

        let min_lag = self.min_compaction_lag_ms;
        let spans = [
            ("segment_age in ms", Some(self.segment_age_ms), 1),
            ("retention_time in ms", self.retention_time_ms, 0),
            (
                "tombstone_retention in ms",
                Some(self.tombstone_retention_ms),
                0,
            ),
            ("min_compaction_lag in ms", Some(min_lag), 0),
            (
                "max_compaction_lag in ms",
                self.max_compaction_lag_ms,
                min_lag.max(1),
            ),
            (
                "timestamp_before_max in ms",
                self.timestamp_before_max_ms,
                0,
            ),
            ("timestamp_after_max in ms", self.timestamp_after_max_ms, 0),
            ("producer_expiry in ms", Some(self.producer_expiry_ms), 1),
        ];
        spans.into_iter().try_for_each(|(name, span, min)| {
            let range = min.cast_unsigned()..=i64::MAX.cast_unsigned();
            within(name, span.unwrap_or(min).cast_unsigned(), range)
        })
    }
}
