//! What a leader does with the timestamps of a producer's batch.

use crate::config::{LogConfig, TimestampType};
use crate::error::{Error, Result};
use crate::record::{Batch, BatchHeader};

/// Checks the producer's timestamps against the time of day `now`; or if the log puts its own
/// in their place, returns the header that does so.
pub(super) fn date(batch: &Batch, config: &LogConfig, now: i64) -> Result<Option<BatchHeader>> {
    let header = batch.header();
    match config.timestamp_type {
        TimestampType::LogAppendTime => Ok(Some(header.with_append_time(now, batch.bytes()))),
        // No clock may keep a transaction from ending.
        TimestampType::CreateTime if header.is_control() => Ok(None),
        TimestampType::CreateTime => check_skew(batch, config, now).map(|()| None),
    }
}

fn check_skew(batch: &Batch, config: &LogConfig, now: i64) -> Result<()> {
    let (before, after) = (
        config.timestamp_before_max_ms,
        config.timestamp_after_max_ms,
    );
    let min = before.map_or(i64::MIN, |limit| now.saturating_sub(limit));
    let max = after.map_or(i64::MAX, |limit| now.saturating_add(limit));
    let check = |timestamp: Option<i64>| match timestamp {
        Some(timestamp) if !(min..=max).contains(&timestamp) => Err(Error::TimestampOutOfRange {
            timestamp,
            min,
            max,
        }),
        _ => Ok(()),
    };
    match before {
        // Only the greatest timestamp is in the header.
        Some(_) => batch
            .records()
            .try_for_each(|record| check(record?.timestamp())),
        None => check(batch.header().max_timestamp()),
    }
}
