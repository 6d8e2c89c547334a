//! The settings of a history. Most are tiny, so that a short one reaches every limit.

use std::time::Duration;

use fastrand::Rng;
use strandline_engine::{Durability, Engine, EngineBuilder, LogConfig, PartitionName, ReadMode};

pub(super) const ROOT: &str = "/srv/data";

pub(super) fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// What stays the same for a whole history.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub logs: usize,
    /// Most values are up to this long, and a few are many times longer.
    pub value_bytes: usize,
    /// The share of disk operations at which a crash is tried.
    pub crash_point_share: f64,
    /// The share of operations that fail, whenever the disk has not just healed.
    pub failure_rate: f64,
}

impl Shape {
    pub fn draw(rng: &mut Rng) -> Self {
        // More logs than the engine flushes at once, now and then.
        let is_wide = rng.u32(..100) == 0;
        let (logs, crash_point_share) = match is_wide {
            true => (70, 0.01),
            false => (
                one_of(rng, &[1, 1, 2, 2, 3, 4, 6]),
                one_of(rng, &[0.01, 0.01, 0.05, 0.1, 0.4]),
            ),
        };
        Self {
            logs,
            value_bytes: one_of(rng, &[8, 60, 200, 700]),
            crash_point_share,
            failure_rate: one_of(rng, &[0.0, 0.0, 0.0, 0.003, 0.02, 0.06]),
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
    checkpoint_bytes: u64,
    checkpoint_interval: Duration,
    max_queued_bytes: usize,
    max_queued_bytes_per_log: usize,
    max_open_files: usize,
}

impl Tuning {
    pub fn draw(rng: &mut Rng) -> Self {
        use Durability::{Fsync, PageCache};
        Self {
            durability: one_of(rng, &[Fsync, Fsync, Fsync, PageCache]),
            journal_bytes: one_of(rng, &[16, 16, 20, 32, 64, 128]) << 10,
            read_mode: one_of(rng, &[ReadMode::Mapped, ReadMode::Mapped, ReadMode::Copied]),
            direct_sync_bytes: one_of(rng, &[1, 400, 2000, 6000, 20_000, 256 << 10]),
            checkpoint_bytes: one_of(rng, &[1000, 20_000, 1 << 30, 1 << 30]),
            checkpoint_interval: Duration::from_millis(one_of(rng, &[1, 500, 5000, 600_000])),
            max_queued_bytes: one_of(rng, &[1, 4000, 1 << 20, 1 << 20, 1 << 20]),
            max_queued_bytes_per_log: one_of(rng, &[2000, 1 << 20, 1 << 20]),
            max_open_files: one_of(rng, &[1, 2, 64]),
        }
    }

    pub fn builder(&self) -> EngineBuilder {
        Engine::builder(ROOT)
            .durability(self.durability)
            .journal_bytes(self.journal_bytes)
            .read_mode(self.read_mode)
            .direct_sync_bytes(self.direct_sync_bytes)
            .checkpoint_bytes(self.checkpoint_bytes)
            .checkpoint_interval(self.checkpoint_interval)
            .max_queued_bytes(self.max_queued_bytes)
            .max_queued_bytes_per_log(self.max_queued_bytes_per_log)
            .max_open_files(self.max_open_files)
    }
}

pub(super) fn draw_log_config(rng: &mut Rng) -> LogConfig {
    LogConfig::default()
        .segment_bytes(one_of(rng, &[600, 2000, 5000, 20_000, 1 << 20]))
        .index_interval_bytes(one_of(rng, &[0, 100, 1000, 4096]))
}

/// The name of the log numbered `slot`.
pub(super) fn name_of(slot: usize) -> PartitionName {
    PartitionName::new("log", slot as u32).expect("the name is valid")
}
