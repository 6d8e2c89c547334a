//! Which features a seed uses, and the settings of its logs.

use std::time::Duration;

use fastrand::Rng;
use strandline_engine::{Cleanup, LogConfig, TimestampType};

use crate::campaign::pick;

#[derive(Clone, Copy, Debug, Default)]
pub struct Workload {
    /// Idempotent and transactional producers write, beside plain ones.
    pub has_producers: bool,
    /// Readers also wait for records, and look for them by time.
    pub has_polls: bool,
    /// Logs have retention or compaction, and their settings change.
    pub sheds_records: bool,
    /// How many keys there are, if records have any.
    pub keys: Option<u8>,
}

impl Workload {
    /// Two in five are plain, which leaves all their steps to the replication protocol.
    pub fn draw(rng: &mut Rng) -> Self {
        let (has_producers, sheds_records) = match rng.u8(..10) {
            0..4 => return Self::default(),
            4..6 => (true, false),
            6 => (false, true),
            _ => (true, true),
        };
        Self {
            has_producers,
            has_polls: true,
            sheds_records,
            keys: Some(pick(rng, &[3, 12, 60])),
        }
    }

    pub fn draw_config(&self, rng: &mut Rng) -> LogConfig {
        use Cleanup::{Compact, CompactAndDelete, Delete};
        use TimestampType::{CreateTime, LogAppendTime};
        let config = LogConfig::default().index_interval_bytes(pick(rng, &[0, 500, 4096]));
        if !self.sheds_records {
            return config.segment_bytes(pick(rng, &[4 << 10, 16 << 10, 1 << 20]));
        }
        let (millis, hour) = (Duration::from_millis, Duration::from_secs(3600));
        config
            .segment_bytes(pick(rng, &[1 << 10, 4 << 10, 16 << 10]))
            .segment_age(pick(rng, &[millis(300), hour]))
            .cleanup(pick(rng, &[Delete, Compact, Compact, CompactAndDelete]))
            .retention_time(pick(rng, &[None, None, Some(400), Some(3000)]).map(millis))
            .retention_bytes(pick(rng, &[None, None, Some(2 << 10), Some(20 << 10)]))
            .tombstone_retention(pick(rng, &[millis(200), hour, hour]))
            .max_compaction_lag(pick(rng, &[None, Some(millis(500))]))
            .min_dirty_ratio(pick(rng, &[0.05, 0.5]))
            .timestamp_type(pick(rng, &[CreateTime, CreateTime, LogAppendTime]))
    }
}
