//! Timestamps, and all that a log does as time passes.

mod dating;
mod power_loss;
mod retention;
mod searching;
mod settings;

use std::time::Duration;

use strandline_engine::{Codec, LogConfig};

use crate::fixture::timed::dated;

const HOUR: i64 = 3_600_000;

fn span(millis: i64) -> Duration {
    Duration::from_millis(millis as u64)
}

/// The size of a batch of one record.
fn batch_bytes() -> u32 {
    dated(Codec::None, &[0]).bytes().len() as u32
}

/// Segments of ten such batches, with an index entry for every second.
fn tens() -> LogConfig {
    let config = LogConfig::default().segment_bytes(10 * batch_bytes());
    config.index_interval_bytes(batch_bytes())
}

fn kept_for_an_hour() -> LogConfig {
    tens().retention_time(Some(span(HOUR)))
}
