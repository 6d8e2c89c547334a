//! The settings of an engine.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::clock::millis;
use super::{Clock, LogConfig, within};
use crate::error::Result;
use crate::ids::{LogId, PartitionName};

/// What must have happened to a write before it is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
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
    /// As views of a read-only mapping, with no copy. A read faults its pages in first, so bad
    /// media and truncated files give errors. Bytes that a reader still holds can raise `SIGBUS`
    /// if their file is then truncated, or their page is evicted and cannot be read again.
    #[default]
    Mapped,
    /// As copies made by `pread`. Nothing that happens to the file affects them.
    Copied,
}

/// The settings of an engine; its builder documents them.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub durability: Durability,
    pub read_mode: ReadMode,
    pub journal_bytes: u64,
    pub direct_sync_bytes: usize,
    pub cache_bytes: usize,
    pub bulk_cache_bytes: u32,
    pub checkpoint_bytes: u64,
    pub checkpoint_interval: Duration,
    pub maintenance_interval: Duration,
    pub scrub_bytes_per_second: Option<u64>,
    pub scrub_period: Duration,
    pub scrub_delay: Duration,
    pub scrub_rest: Duration,
    pub clock: Clock,
    pub compaction_map_bytes: usize,
    /// Keys the hash of compaction's map. It is drawn when the engine opens.
    pub key_secret: [u64; 2],
    pub max_queued_bytes: usize,
    pub max_queued_bytes_per_log: usize,
    pub max_logs: usize,
    pub max_open_files: Option<usize>,
    pub adopted_config: LogConfig,
    pub adopted_as_replicas: bool,
    pub restored_replicas: BTreeMap<PartitionName, LogId>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            durability: Durability::default(),
            read_mode: ReadMode::default(),
            journal_bytes: 256 << 20,
            direct_sync_bytes: 256 << 10,
            cache_bytes: 128 << 20,
            bulk_cache_bytes: u32::MAX,
            checkpoint_bytes: 256 << 20,
            checkpoint_interval: Duration::from_secs(5),
            maintenance_interval: Duration::from_secs(30),
            scrub_bytes_per_second: None,
            scrub_period: Duration::from_secs(7 * 24 * 60 * 60),
            scrub_delay: Duration::from_secs(10 * 60),
            scrub_rest: Duration::from_secs(24 * 60 * 60),
            clock: Clock::default(),
            compaction_map_bytes: 64 << 20,
            key_secret: [0; 2],
            max_queued_bytes: 64 << 20,
            max_queued_bytes_per_log: 48 << 20,
            max_logs: 100_000,
            max_open_files: None,
            adopted_config: LogConfig::default(),
            adopted_as_replicas: false,
            restored_replicas: BTreeMap::new(),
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
        let interval_ms = millis(self.maintenance_interval).cast_unsigned();
        within("maintenance_interval in ms", interval_ms, 1..=u64::MAX)?;
        let rest_ms = millis(self.scrub_rest).cast_unsigned();
        within("scrub_rest in ms", rest_ms, 1..=u64::MAX)?;
        let period_ms = millis(self.scrub_period).cast_unsigned();
        within("scrub_period in ms", period_ms, 1..=u64::MAX)?;
        let map_bytes = self.compaction_map_bytes as u64;
        within("compaction_map_bytes", map_bytes, 48..=16 << 30)?;
        self.adopted_config.check()
    }

    /// On an idle volume, journalled bytes are written to their segment once this many have
    /// gathered, if neither a checkpoint nor the cache has asked for them sooner.
    pub fn piece_bytes(&self) -> usize {
        self.direct_sync_bytes.min(256 << 10)
    }

    /// A smaller write goes through the page cache, as does every write in page-cache mode.
    pub fn direct_write_bytes(&self) -> usize {
        match self.durability {
            Durability::Fsync => self.piece_bytes() / 8,
            Durability::PageCache => usize::MAX,
        }
    }

    /// How much one log keeps in the cache of what is written and durable.
    pub fn log_cache_bytes(&self, is_replicated: bool) -> usize {
        match self.durability {
            // The kernel's cache serves its readers as well.
            Durability::PageCache if !is_replicated => 0,
            _ => self.bulk_cache_bytes as usize,
        }
    }
}
