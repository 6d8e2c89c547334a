//! The settings of an engine and of each log.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::record::BatchHeader;

/// No batch is larger, whatever the settings.
pub(crate) const BATCH_BYTES_MAX: u32 = 64 << 20;
/// Kafka's file positions are signed 32-bit numbers.
pub(crate) const SEGMENT_BYTES_MAX: u32 = i32::MAX as u32;

/// What must have happened to a write before it is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    /// It is on the device, and survives a power loss.
    #[default]
    Fsync,
    /// It is in the page cache, and survives only the death of the process. Kafka's default.
    /// Only a batch that begins an epoch or follows a gap is synced first, as no CRC covers that.
    PageCache,
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fsync => "fsync",
            Self::PageCache => "page-cache",
        })
    }
}

/// How stored bytes reach a reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadMode {
    /// As views of a read-only mapping, with no copy. Failing media, or another program that
    /// shortens a segment, kill the process with `SIGBUS`.
    #[default]
    Mapped,
    /// As copies made by `pread`. Such failures become errors.
    Copied,
}

/// The settings of one log, which are stored with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogConfig {
    pub(crate) segment_bytes: u32,
    pub(crate) max_batch_bytes: u32,
    pub(crate) index_interval_bytes: u32,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            max_batch_bytes: 1_048_588,
            index_interval_bytes: 4096,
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

    /// Names the first setting that is out of its range.
    pub fn check(&self) -> Result<()> {
        let header = BatchHeader::LEN as u64;
        let (segment_max, batch_max) = (SEGMENT_BYTES_MAX.into(), BATCH_BYTES_MAX.into());
        within(
            "segment_bytes",
            self.segment_bytes.into(),
            header..=segment_max,
        )?;
        within(
            "max_batch_bytes",
            self.max_batch_bytes.into(),
            header..=batch_max,
        )?;
        within(
            "index_interval_bytes",
            self.index_interval_bytes.into(),
            0..=segment_max,
        )
    }
}

/// The settings of an engine; its builder documents them.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub durability: Durability,
    pub read_mode: ReadMode,
    pub journal_bytes: u64,
    pub direct_sync_bytes: usize,
    pub bulk_cache_bytes: u32,
    pub checkpoint_bytes: u64,
    pub checkpoint_interval: Duration,
    pub max_queued_bytes: usize,
    pub max_queued_bytes_per_log: usize,
    pub max_logs: usize,
    pub max_open_files: Option<usize>,
    pub adopted_config: LogConfig,
    pub adopted_as_replicas: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            durability: Durability::default(),
            read_mode: ReadMode::default(),
            journal_bytes: 256 << 20,
            direct_sync_bytes: 256 << 10,
            bulk_cache_bytes: 32 << 20,
            checkpoint_bytes: 256 << 20,
            checkpoint_interval: Duration::from_secs(5),
            max_queued_bytes: 64 << 20,
            max_queued_bytes_per_log: 48 << 20,
            max_logs: 100_000,
            max_open_files: None,
            adopted_config: LogConfig::default(),
            adopted_as_replicas: false,
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let positive = |name, value: usize| within(name, value as u64, 1..=u64::MAX);
        within("journal_bytes", self.journal_bytes, 16 << 10..=4 << 30)?;
        within("checkpoint_bytes", self.checkpoint_bytes, 1..=u64::MAX)?;
        positive("direct_sync_bytes", self.direct_sync_bytes)?;
        positive("max_queued_bytes", self.max_queued_bytes)?;
        positive("max_queued_bytes_per_log", self.max_queued_bytes_per_log)?;
        positive("max_open_files", self.max_open_files.unwrap_or(1))?;
        self.adopted_config.check()
    }

    /// Journalled bytes reach their segment once this many have gathered.
    pub fn piece_bytes(&self) -> usize {
        (self.direct_sync_bytes / 4).min(64 << 10)
    }
}

pub(crate) fn within(name: &'static str, value: u64, range: RangeInclusive<u64>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let (min, max) = range.into_inner();
    Err(Error::Setting {
        name,
        value,
        min,
        max,
    })
}
