//! The settings of an engine and of each log.

mod clock;
mod engine;
mod getters;
mod log;

use std::ops::RangeInclusive;

pub(crate) use clock::Clock;
pub(crate) use engine::Settings;
pub use engine::{Durability, ReadMode};
pub(crate) use log::{BATCH_BYTES_MAX, SEGMENT_BYTES_MAX};
pub use log::{Cleanup, LogConfig, TimestampType};

use crate::error::{Error, Result};

pub(crate) fn within(name: &'static str, value: u64, range: RangeInclusive<u64>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let (min, max) = range.into_inner();
    Err(Error::InvalidSetting {
        name,
        value,
        min,
        max,
    })
}
