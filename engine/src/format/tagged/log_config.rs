//! A log's settings as they are stored, in the manifest and in a partition's state.

use minicbor::{Decode, Encode};
use serde::Deserialize;

use crate::config::{Cleanup, LogConfig, TimestampType};

/// The stored form of a [`LogConfig`]. [Check](LogConfig::check) one that was read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct StoredLogConfig {
    #[n(1)] segment_bytes: u32,
    #[n(2)] segment_age_ms: i64,
    #[n(3)] max_batch_bytes: u32,
    #[n(4)] index_interval_bytes: u32,
    #[n(5)] cleanup: StoredCleanup,
    #[n(6)] retention_time_ms: Option<i64>,
    #[n(7)] retention_bytes: Option<u64>,
    #[n(8)] tombstone_retention_ms: i64,
    #[n(9)] min_compaction_lag_ms: i64,
    #[n(10)] max_compaction_lag_ms: Option<i64>,
    #[n(11)] min_dirty_millionths: u32,
    #[n(12)] timestamp_type: StoredTimestampType,
    #[n(13)] timestamp_before_max_ms: Option<i64>,
    #[n(14)] timestamp_after_max_ms: Option<i64>,
    #[n(15)] producer_expiry_ms: i64,
    #[n(16)] replaces_deleted: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
#[rustfmt::skip]
enum StoredCleanup {
    #[n(0)] Delete,
    #[n(1)] Compact,
    #[n(2)] CompactAndDelete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
#[rustfmt::skip]
enum StoredTimestampType {
    #[n(0)] CreateTime,
    #[n(1)] LogAppendTime,
}

impl From<LogConfig> for StoredLogConfig {
    fn from(config: LogConfig) -> Self {
        Self {
            segment_bytes: config.segment_bytes,
            segment_age_ms: config.segment_age_ms,
            max_batch_bytes: config.max_batch_bytes,
            index_interval_bytes: config.index_interval_bytes,
            cleanup: match config.cleanup {
                Cleanup::Delete => StoredCleanup::Delete,
                Cleanup::Compact => StoredCleanup::Compact,
                Cleanup::CompactAndDelete => StoredCleanup::CompactAndDelete,
            },
            retention_time_ms: config.retention_time_ms,
            retention_bytes: config.retention_bytes,
            tombstone_retention_ms: config.tombstone_retention_ms,
            min_compaction_lag_ms: config.min_compaction_lag_ms,
            max_compaction_lag_ms: config.max_compaction_lag_ms,
            min_dirty_millionths: config.min_dirty_millionths,
            timestamp_type: match config.timestamp_type {
                TimestampType::CreateTime => StoredTimestampType::CreateTime,
                TimestampType::LogAppendTime => StoredTimestampType::LogAppendTime,
            },
            timestamp_before_max_ms: config.timestamp_before_max_ms,
            timestamp_after_max_ms: config.timestamp_after_max_ms,
            producer_expiry_ms: config.producer_expiry_ms,
            replaces_deleted: config.replaces_deleted.then_some(true),
        }
    }
}

impl From<StoredLogConfig> for LogConfig {
    fn from(stored: StoredLogConfig) -> Self {
        Self {
            segment_bytes: stored.segment_bytes,
            segment_age_ms: stored.segment_age_ms,
            max_batch_bytes: stored.max_batch_bytes,
            index_interval_bytes: stored.index_interval_bytes,
            cleanup: match stored.cleanup {
                StoredCleanup::Delete => Cleanup::Delete,
                StoredCleanup::Compact => Cleanup::Compact,
                StoredCleanup::CompactAndDelete => Cleanup::CompactAndDelete,
            },
            retention_time_ms: stored.retention_time_ms,
            retention_bytes: stored.retention_bytes,
            tombstone_retention_ms: stored.tombstone_retention_ms,
            min_compaction_lag_ms: stored.min_compaction_lag_ms,
            max_compaction_lag_ms: stored.max_compaction_lag_ms,
            min_dirty_millionths: stored.min_dirty_millionths,
            timestamp_type: match stored.timestamp_type {
                StoredTimestampType::CreateTime => TimestampType::CreateTime,
                StoredTimestampType::LogAppendTime => TimestampType::LogAppendTime,
            },
            timestamp_before_max_ms: stored.timestamp_before_max_ms,
            timestamp_after_max_ms: stored.timestamp_after_max_ms,
            producer_expiry_ms: stored.producer_expiry_ms,
            replaces_deleted: stored.replaces_deleted.unwrap_or(false),
        }
    }
}

/// Reads a [`LogConfig`] from the postcard of format version 1, for migrations. It is frozen.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct LogConfigV1 {
    _layout: LayoutV1,
    segment_bytes: u32,
    segment_age_ms: i64,
    max_batch_bytes: u32,
    index_interval_bytes: u32,
    cleanup: CleanupV1,
    retention_time_ms: Option<i64>,
    retention_bytes: Option<u64>,
    tombstone_retention_ms: i64,
    min_compaction_lag_ms: i64,
    max_compaction_lag_ms: Option<i64>,
    min_dirty_millionths: u32,
    timestamp_type: TimestampTypeV1,
    timestamp_before_max_ms: Option<i64>,
    timestamp_after_max_ms: Option<i64>,
    producer_expiry_ms: i64,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum LayoutV1 {
    First,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum CleanupV1 {
    Delete,
    Compact,
    CompactAndDelete,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum TimestampTypeV1 {
    CreateTime,
    LogAppendTime,
}

impl From<LogConfigV1> for LogConfig {
    fn from(old: LogConfigV1) -> Self {
        Self {
            segment_bytes: old.segment_bytes,
            segment_age_ms: old.segment_age_ms,
            max_batch_bytes: old.max_batch_bytes,
            index_interval_bytes: old.index_interval_bytes,
            cleanup: match old.cleanup {
                CleanupV1::Delete => Cleanup::Delete,
                CleanupV1::Compact => Cleanup::Compact,
                CleanupV1::CompactAndDelete => Cleanup::CompactAndDelete,
            },
            retention_time_ms: old.retention_time_ms,
            retention_bytes: old.retention_bytes,
            tombstone_retention_ms: old.tombstone_retention_ms,
            min_compaction_lag_ms: old.min_compaction_lag_ms,
            max_compaction_lag_ms: old.max_compaction_lag_ms,
            min_dirty_millionths: old.min_dirty_millionths,
            timestamp_type: match old.timestamp_type {
                TimestampTypeV1::CreateTime => TimestampType::CreateTime,
                TimestampTypeV1::LogAppendTime => TimestampType::LogAppendTime,
            },
            timestamp_before_max_ms: old.timestamp_before_max_ms,
            timestamp_after_max_ms: old.timestamp_after_max_ms,
            producer_expiry_ms: old.producer_expiry_ms,
            replaces_deleted: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::format::tagged::{decode, encode};

    /// Every setting differs from its default and from the others.
    fn config() -> LogConfig {
        let ms = Duration::from_millis;
        LogConfig::default()
            .segment_bytes(101)
            .segment_age(ms(2))
            .max_batch_bytes(103)
            .index_interval_bytes(4)
            .cleanup(Cleanup::CompactAndDelete)
            .retention_time(Some(ms(6)))
            .retention_bytes(Some(7))
            .tombstone_retention(ms(8))
            .min_compaction_lag(ms(9))
            .max_compaction_lag(Some(ms(10)))
            .min_dirty_ratio(0.000_011)
            .timestamp_type(TimestampType::LogAppendTime)
            .timestamp_before_max(Some(ms(13)))
            .timestamp_after_max(Some(ms(14)))
            .producer_expiry(ms(15))
    }

    #[test]
    fn each_setting_is_stored_under_its_number() {
        let bytes = [
            0xb0, 1, 24, 101, 2, 2, 3, 24, 103, 4, 4, 5, 2, 6, 6, 7, 7, 8, 8, 9, 9, 10, 10, 11, 11,
            12, 1, 13, 13, 14, 14, 15, 15, 16, 0xf5,
        ];
        let config = config().replaces_deleted(true);
        assert_eq!(encode(&StoredLogConfig::from(config)), bytes);
        let stored: StoredLogConfig = decode(&bytes).unwrap();
        assert_eq!(LogConfig::from(stored), config);
    }

    #[test]
    fn version_1_is_read() {
        let bytes = [
            0, 101, 4, 103, 4, 2, 1, 12, 1, 7, 16, 18, 1, 20, 11, 1, 1, 26, 1, 28, 30,
        ];
        let old: LogConfigV1 = postcard::from_bytes(&bytes).unwrap();
        assert_eq!(LogConfig::from(old), config());
    }
}
