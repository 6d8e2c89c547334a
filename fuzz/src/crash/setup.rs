//! The settings of a history. Most are tiny, so that a short one reaches every limit.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use strandline_engine::{
    Cleanup, Durability, Engine, EngineBuilder, LogConfig, PartitionName, ReadMode, TimestampType,
};

use crate::campaign::pick;

pub(super) const ROOTS: [&str; 2] = ["/srv/data", "/srv/more"];

/// What a history uses beside plain appends and cuts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Features {
    pub producers: bool,
    /// Timestamps near the clock, and all that goes by it.
    pub time: bool,
    pub compaction: bool,
    /// A second data directory, and moves between the two.
    pub disks: bool,
    pub backups: bool,
}

impl Features {
    /// Four seeds in ten use none, and so spend all their steps on the journal and on cuts.
    pub fn of(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed.rotate_left(32));
        let bits = match rng.u8(..10) {
            0..4 => 0,
            4 | 5 => 0b111,
            _ => rng.u8(1..8),
        };
        Self {
            producers: bits & 1 > 0,
            time: bits & 2 > 0,
            compaction: bits & 4 > 0,
            disks: rng.u8(..5) == 0,
            backups: rng.u8(..5) == 0,
        }
    }
}

/// What stays the same for a whole history.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub features: Features,
    pub logs: usize,
    /// Most values are up to this long, and a few are many times longer.
    pub value_bytes: usize,
    /// The share of disk operations at which a crash is tried.
    pub crash_point_share: f64,
    /// The share of operations that fail, whenever the disk has not just healed.
    pub failure_rate: f64,
}

impl Shape {
    pub fn draw(rng: &mut Rng, features: Features) -> Self {
        // More logs than the engine flushes at once, now and then.
        let is_wide = rng.u32(..100) == 0;
        let (logs, crash_point_share) = match is_wide {
            true => (70, 0.01),
            false => (
                pick(rng, &[1, 1, 2, 2, 3, 4, 6]),
                pick(rng, &[0.01, 0.01, 0.05, 0.1, 0.4]),
            ),
        };
        Self {
            features,
            logs,
            value_bytes: pick(rng, &[8, 60, 200, 700]),
            crash_point_share,
            failure_rate: pick(rng, &[0.0, 0.0, 0.0, 0.003, 0.02, 0.06]),
        }
    }
}

/// What may change whenever the engine is opened.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    pub durability: Durability,
    pub journal_bytes: u64,
    read_mode: ReadMode,
    direct_sync_bytes: usize,
    cache_bytes: usize,
    checkpoint_bytes: u64,
    checkpoint_interval: Duration,
    max_queued_bytes: usize,
    max_queued_bytes_per_log: usize,
    max_open_files: usize,
    maintenance_interval: Duration,
    compaction_map_bytes: usize,
}

impl Tuning {
    pub fn draw(rng: &mut Rng) -> Self {
        use Durability::{Fsync, PageCache};
        Self {
            durability: pick(rng, &[Fsync, Fsync, Fsync, PageCache]),
            journal_bytes: pick(rng, &[16, 16, 20, 32, 64, 128]) << 10,
            read_mode: pick(rng, &[ReadMode::Mapped, ReadMode::Mapped, ReadMode::Copied]),
            direct_sync_bytes: pick(rng, &[1, 400, 2000, 6000, 20_000, 256 << 10]),
            cache_bytes: pick(rng, &[0, 0, 16 << 10, 1 << 20]),
            checkpoint_bytes: pick(rng, &[1000, 20_000, 1 << 30, 1 << 30]),
            checkpoint_interval: Duration::from_millis(pick(rng, &[1, 500, 5000, 600_000])),
            max_queued_bytes: pick(rng, &[1, 4000, 1 << 20, 1 << 20, 1 << 20]),
            max_queued_bytes_per_log: pick(rng, &[2000, 1 << 20, 1 << 20]),
            max_open_files: pick(rng, &[1, 2, 64]),
            maintenance_interval: Duration::from_millis(pick(rng, &[100, 5000, 30_000])),
            compaction_map_bytes: pick(rng, &[48, 200, 4096, 4096]),
        }
    }

    pub fn builder(&self, features: Features, clock: Arc<AtomicI64>) -> EngineBuilder {
        let second = features.disks.then_some(ROOTS[1]);
        (second.into_iter())
            .fold(Engine::builder(ROOTS[0]), EngineBuilder::add_dir)
            .clock(move || UNIX_EPOCH + Duration::from_millis(clock.load(Relaxed) as u64))
            .maintenance_interval(self.maintenance_interval)
            .compaction_map_bytes(self.compaction_map_bytes)
            .durability(self.durability)
            .journal_bytes(self.journal_bytes)
            .read_mode(self.read_mode)
            .direct_sync_bytes(self.direct_sync_bytes)
            .cache_bytes(self.cache_bytes)
            .checkpoint_bytes(self.checkpoint_bytes)
            .checkpoint_interval(self.checkpoint_interval)
            .max_queued_bytes(self.max_queued_bytes)
            .max_queued_bytes_per_log(self.max_queued_bytes_per_log)
            .max_open_files(self.max_open_files)
    }
}

pub(super) fn draw_log_config(rng: &mut Rng, features: Features) -> LogConfig {
    use Cleanup::{Compact, CompactAndDelete, Delete};
    use TimestampType::{CreateTime, LogAppendTime};
    let span = |rng: &mut Rng| Duration::from_secs(pick(rng, &[1, 5, 60, 10_000]));
    let limit = |rng: &mut Rng, odds: u8| (rng.u8(..odds) == 0).then(|| span(rng));
    let mut config = LogConfig::default()
        .segment_bytes(pick(rng, &[600, 2000, 5000, 20_000, 1 << 20]))
        .index_interval_bytes(pick(rng, &[0, 100, 1000, 4096]));
    if features.time {
        config = config
            .segment_age(span(rng))
            .retention_time(limit(rng, 2))
            .retention_bytes(pick(
                rng,
                &[None, None, None, Some(0), Some(1500), Some(6000)],
            ))
            .timestamp_type(pick(rng, &[CreateTime, CreateTime, LogAppendTime]))
            .timestamp_before_max(limit(rng, 8))
            .timestamp_after_max(limit(rng, 8))
            .producer_expiry(span(rng));
    }
    if features.compaction {
        config = config
            .segment_bytes(pick(rng, &[600, 600, 2000, 5000]))
            .cleanup(pick(
                rng,
                &[
                    Compact,
                    Compact,
                    Compact,
                    CompactAndDelete,
                    CompactAndDelete,
                    Delete,
                ],
            ))
            .tombstone_retention(limit(rng, 2).unwrap_or_default())
            .min_compaction_lag(Duration::from_secs(pick(rng, &[0, 0, 0, 1])))
            .max_compaction_lag(limit(rng, 3))
            .min_dirty_ratio(pick(rng, &[0.0, 0.0, 0.5]));
    }
    config
}

/// The name of the log numbered `slot`.
pub(super) fn name_of(slot: usize) -> PartitionName {
    PartitionName::new("log", slot as u32).expect("the name is valid")
}
