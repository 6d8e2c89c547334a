//! What `closed/` and `killed/` hold.

use std::time::Duration;

use strandline_engine::{Batch, Cleanup, Codec, LogConfig};

/// Written by the idempotent producer, in several segments and epochs, and every codec.
pub const PLAIN: &str = "t";
pub const COMPACTED: &str = "compacted";
pub const TRANSACTIONS: &str = "transactions";

pub const IDEMPOTENT: i64 = 0;
/// The producers of the aborted, the committed and the open transaction.
pub const TRANSACTIONAL: [i64; 3] = [7001, 7002, 7003];
pub const PLAIN_START: u64 = 1;
/// The first offset of its second epoch.
pub const PLAIN_SECOND_EPOCH: u64 = 8;
pub const PLAIN_END: u64 = 12;
pub const GROUP_OFFSET: i64 = 5;
pub const FIRST_TIMESTAMP: i64 = 1_700_000_000_000;

/// So that nothing expires, however old the directories become.
const FOR_AGES_MS: u64 = 40_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Closed,
    /// After one more record and one more commit, which only the journal holds.
    Killed,
}

impl Stop {
    pub fn folder(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Killed => "killed",
        }
    }

    pub fn extra(self) -> u64 {
        (self == Self::Killed).into()
    }
}

/// No two numbers are the same, so that settings which change places show.
pub fn log_config(cleanup: Cleanup) -> LogConfig {
    let ages = |more| Duration::from_millis(FOR_AGES_MS + more);
    LogConfig::default()
        .segment_bytes(400)
        .max_batch_bytes(300)
        .index_interval_bytes(100)
        .min_compaction_lag(Duration::ZERO)
        .retention_bytes(Some(1 << 40))
        .segment_age(ages(0))
        .retention_time(Some(ages(1)))
        .tombstone_retention(ages(2))
        .max_compaction_lag(Some(ages(3)))
        .timestamp_before_max(Some(ages(4)))
        .timestamp_after_max(Some(ages(5)))
        .producer_expiry(ages(6))
        .cleanup(cleanup)
        .min_dirty_ratio(0.01)
}

pub fn plain_value(offset: u64) -> String {
    format!("record {offset}")
}

pub fn plain_batch(offset: u64) -> Batch {
    use Codec::{Gzip, Lz4, Snappy, Zstd};
    let codec = [Codec::None, Gzip, Snappy, Lz4, Zstd][offset as usize % 5];
    let batch = Batch::builder().codec(codec);
    let batch = batch.producer(IDEMPOTENT, 0, offset as i32);
    let batch = batch.timestamp(FIRST_TIMESTAMP + offset as i64);
    let value = plain_value(offset);
    batch.record(None, Some(value.as_bytes())).build().unwrap()
}
