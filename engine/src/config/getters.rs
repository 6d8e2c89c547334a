//! Reading a log's settings back.

use std::time::Duration;

use super::log::{Cleanup, LogConfig, MILLION, TimestampType};

impl LogConfig {
    /// What [`segment_bytes`](Self::segment_bytes) set.
    pub fn get_segment_bytes(&self) -> u32 {
        self.segment_bytes
    }

    /// What [`segment_age`](Self::segment_age) set.
    pub fn get_segment_age(&self) -> Duration {
        duration(self.segment_age_ms)
    }

    /// What [`max_batch_bytes`](Self::max_batch_bytes) set.
    pub fn get_max_batch_bytes(&self) -> u32 {
        self.max_batch_bytes
    }

    /// What [`index_interval_bytes`](Self::index_interval_bytes) set.
    pub fn get_index_interval_bytes(&self) -> u32 {
        self.index_interval_bytes
    }

    /// What [`cleanup`](Self::cleanup) set.
    pub fn get_cleanup(&self) -> Cleanup {
        self.cleanup
    }

    /// What [`retention_time`](Self::retention_time) set.
    pub fn get_retention_time(&self) -> Option<Duration> {
        self.retention_time_ms.map(duration)
    }

    /// What [`retention_bytes`](Self::retention_bytes) set.
    pub fn get_retention_bytes(&self) -> Option<u64> {
        self.retention_bytes
    }

    /// What [`tombstone_retention`](Self::tombstone_retention) set.
    pub fn get_tombstone_retention(&self) -> Duration {
        duration(self.tombstone_retention_ms)
    }

    /// What [`min_compaction_lag`](Self::min_compaction_lag) set.
    pub fn get_min_compaction_lag(&self) -> Duration {
        duration(self.min_compaction_lag_ms)
    }

    /// What [`max_compaction_lag`](Self::max_compaction_lag) set.
    pub fn get_max_compaction_lag(&self) -> Option<Duration> {
        self.max_compaction_lag_ms.map(duration)
    }

    /// What [`min_dirty_ratio`](Self::min_dirty_ratio) set.
    pub fn get_min_dirty_ratio(&self) -> f64 {
        f64::from(self.min_dirty_millionths) / f64::from(MILLION)
    }

    /// What [`timestamp_type`](Self::timestamp_type) set.
    pub fn get_timestamp_type(&self) -> TimestampType {
        self.timestamp_type
    }

    /// What [`timestamp_before_max`](Self::timestamp_before_max) set.
    pub fn get_timestamp_before_max(&self) -> Option<Duration> {
        self.timestamp_before_max_ms.map(duration)
    }

    /// What [`timestamp_after_max`](Self::timestamp_after_max) set.
    pub fn get_timestamp_after_max(&self) -> Option<Duration> {
        self.timestamp_after_max_ms.map(duration)
    }

    /// What [`producer_expiry`](Self::producer_expiry) set.
    pub fn get_producer_expiry(&self) -> Duration {
        duration(self.producer_expiry_ms)
    }

    /// See [`replaces_deleted`](Self::replaces_deleted).
    pub fn get_replaces_deleted(&self) -> bool {
        self.replaces_deleted
    }
}

fn duration(millis: i64) -> Duration {
    Duration::from_millis(millis.cast_unsigned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_getter_gives_what_its_setter_took() {
        let ms = Duration::from_millis;
        let config = LogConfig::default()
            .segment_bytes(1_000_001)
            .segment_age(ms(2))
            .max_batch_bytes(3_000)
            .index_interval_bytes(4)
            .cleanup(Cleanup::Compact)
            .retention_time(Some(ms(5)))
            .retention_bytes(Some(6))
            .tombstone_retention(ms(7))
            .min_compaction_lag(ms(8))
            .max_compaction_lag(Some(ms(9)))
            .min_dirty_ratio(0.25)
            .timestamp_type(TimestampType::LogAppendTime)
            .timestamp_before_max(Some(ms(10)))
            .timestamp_after_max(Some(ms(11)))
            .producer_expiry(ms(12));
        assert_eq!(config.get_segment_bytes(), 1_000_001);
        assert_eq!(config.get_segment_age(), ms(2));
        assert_eq!(config.get_max_batch_bytes(), 3_000);
        assert_eq!(config.get_index_interval_bytes(), 4);
        assert_eq!(config.get_cleanup(), Cleanup::Compact);
        assert_eq!(config.get_retention_time(), Some(ms(5)));
        assert_eq!(config.get_retention_bytes(), Some(6));
        assert_eq!(config.get_tombstone_retention(), ms(7));
        assert_eq!(config.get_min_compaction_lag(), ms(8));
        assert_eq!(config.get_max_compaction_lag(), Some(ms(9)));
        assert_eq!(config.get_min_dirty_ratio(), 0.25);
        assert_eq!(config.get_timestamp_type(), TimestampType::LogAppendTime);
        assert_eq!(config.get_timestamp_before_max(), Some(ms(10)));
        assert_eq!(config.get_timestamp_after_max(), Some(ms(11)));
        assert_eq!(config.get_producer_expiry(), ms(12));
    }
}
