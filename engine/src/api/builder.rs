//! Settings, and opening an engine with them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::engine::Engine;
use super::opening::{self, Mount};
use crate::config::{Clock, Durability, LogConfig, ReadMode, Settings};
use crate::error::{Error, Result};
use crate::fs::{self, Disk, IoBackend, IoMode, Reactor};
use crate::ids::{LogId, PartitionName};
use crate::report::{Finding, Report};

/// Opens an [`Engine`]. Made by [`Engine::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineBuilder {
    dirs: Vec<PathBuf>,
    io: IoMode,
    settings: Settings,
}

impl EngineBuilder {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self {
            dirs: vec![dir],
            io: IoMode::default(),
            settings: Settings::default(),
        }
    }

    /// Adds a data directory, which should be on a disk of its own. Each has its own journal and
    /// threads, and one that fails or is missing takes only its own logs out.
    ///
    /// While a directory that the engine has had is absent, an empty one may be its mount point.
    /// It is then left alone, unless it holds a file named `strandline-new-disk`.
    pub fn add_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dirs.push(dir.into());
        self
    }

    /// What must have happened to a write before it is acknowledged. Default: fsync.
    pub fn durability(mut self, durability: Durability) -> Self {
        self.settings.durability = durability;
        self
    }

    /// Whether to use io_uring. Default: wherever the kernel allows it.
    pub fn io(mut self, mode: IoMode) -> Self {
        self.io = mode;
        self
    }

    /// How stored bytes reach readers. Default: mapped.
    pub fn read_mode(mut self, mode: ReadMode) -> Self {
        self.settings.read_mode = mode;
        self
    }

    /// The size of each directory's journal file, from 16 KiB to 4 GiB. It also bounds the bytes that wait in
    /// memory for their segments, and those that recovery reads. Default: 256 MiB.
    pub fn journal_bytes(mut self, bytes: u64) -> Self {
        self.settings.journal_bytes = bytes;
        self
    }

    /// A log with this much to commit at once skips the journal, and has its segment synced. Where
    /// the engine measures that syncs are cheap, as little as an eighth of it is enough.
    /// Default: 256 KiB.
    pub fn direct_sync_bytes(mut self, bytes: usize) -> Self {
        self.settings.direct_sync_bytes = bytes;
        self
    }

    /// The memory for recent batches, which followers and consumers then read without the device.
    /// Batches that are not written yet stay even beyond it. Default: 128 MiB.
    pub fn cache_bytes(mut self, bytes: usize) -> Self {
        self.settings.cache_bytes = bytes;
        self
    }

    /// The most that any one log keeps in the [cache](Self::cache_bytes), so that a bulk writer
    /// leaves room for the others. Default: no limit.
    pub fn bulk_cache_bytes(mut self, bytes: u32) -> Self {
        self.settings.bulk_cache_bytes = bytes;
        self
    }

    /// A checkpoint starts once this much has been appended since the last. Default: 256 MiB.
    pub fn checkpoint_bytes(mut self, bytes: u64) -> Self {
        self.settings.checkpoint_bytes = bytes;
        self
    }

    /// A checkpoint starts at most this long after any change. Default: 5 s.
    pub fn checkpoint_interval(mut self, interval: Duration) -> Self {
        self.settings.checkpoint_interval = interval;
        self
    }

    /// How often logs are looked at for retention, age and compaction. Default: 30 s.
    pub fn maintenance_interval(mut self, interval: Duration) -> Self {
        self.settings.maintenance_interval = interval;
        self
    }

    /// Makes the log `name` a replica with this `id` again, if it lost those
    /// [with the manifest](crate::Flaw::StateLost) and has not been salvaged since. It stays offline
    /// until it is. This is for a repair tool, which learns the id from the metadata store.
    pub fn restore_replica(mut self, name: PartitionName, id: LogId) -> Self {
        self.settings.restored_replicas.insert(name, id);
        self
    }

    /// The time within which the scrub reads all cold segments from the device, from 1 ms. It
    /// reads at least 4 MiB a second, so small logs take less. What it finds bad shows as
    /// [damage](crate::Health::damage), which a replicator repairs. Default: 7 days.
    pub fn scrub_period(mut self, period: Duration) -> Self {
        self.settings.scrub_period = period;
        self
    }

    /// Has the scrub read at this rate, whatever its [period](Self::scrub_period); 0 turns it off.
    pub fn scrub_bytes_per_second(mut self, bytes: u64) -> Self {
        self.settings.scrub_bytes_per_second = Some(bytes);
        self
    }

    /// How long after opening the scrub begins, or goes on where it was. Default: 10 minutes.
    pub fn scrub_delay(mut self, delay: Duration) -> Self {
        self.settings.scrub_delay = delay;
        self
    }

    /// How long the scrub rests between two passes, from 1 ms. Default: 24 hours.
    pub fn scrub_rest(mut self, rest: Duration) -> Self {
        self.settings.scrub_rest = rest;
        self
    }

    /// What tells the time of day, for timestamps, retention and expiry. It is called under the
    /// engine's locks, so it must not call the engine. Default: the host's clock.
    pub fn clock(mut self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.settings.clock = Clock::Given(Arc::new(clock));
        self
    }

    /// The most memory that a pass of compaction takes for keys, at 32 bytes each, from 48 bytes
    /// to 16 GiB. A pass covers the keys that fit, and the next goes on. Several directories get
    /// equal parts. Default: 64 MiB.
    pub fn compaction_map_bytes(mut self, bytes: usize) -> Self {
        self.settings.compaction_map_bytes = bytes;
        self
    }

    /// Appends wait while this many bytes are not yet durable. Copies from leaders count only
    /// each other, and leave producers a quarter, so twice as much can be held. Several
    /// directories get equal parts. Default: 64 MiB.
    pub fn max_queued_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_queued_bytes = bytes;
        self
    }

    /// The same limit for any one log. Default: 48 MiB.
    pub fn max_queued_bytes_per_log(mut self, bytes: usize) -> Self {
        self.settings.max_queued_bytes_per_log = bytes;
        self
    }

    /// No log is created beyond this many. Default: 100,000.
    pub fn max_logs(mut self, count: usize) -> Self {
        self.settings.max_logs = count;
        self
    }

    /// How many segment files are kept open. Up to as many again stay open until they are synced.
    /// Default: an eighth of the process's limit, and at most 8,192.
    pub fn max_open_files(mut self, count: usize) -> Self {
        self.settings.max_open_files = Some(count);
        self
    }

    /// The settings of the logs found in a directory that Kafka wrote.
    pub fn adopted_config(mut self, config: LogConfig) -> Self {
        self.settings.adopted_config = config;
        self
    }

    /// Makes the logs found in a directory that Kafka wrote [replicated](crate::Log::is_replicated),
    /// with Kafka's high watermarks. By default all their records count as committed.
    pub fn adopt_as_replicas(mut self) -> Self {
        self.settings.adopted_as_replicas = true;
        self
    }

    /// Creates or locks the directories, recovers them, and starts the engine's threads. Blocks
    /// meanwhile. A log that cannot be recovered is in the report, and stops no other.
    pub fn open(mut self) -> Result<(Engine, Report)> {
        self.settings.key_secret = [fs::random_seed(), fs::random_seed()];
        let (mut report, mut backend) = (Report::default(), IoBackend::Uring);
        let mut mounts = Vec::new();
        for dir in self.dirs {
            let selected = fs::select(self.io);
            let selected = selected.map_err(|it| Error::io("set up io_uring for", &dir, it))?;
            if let Some(cause) = selected.fallback.filter(|_| backend == IoBackend::Uring) {
                report.push(Finding::Fallback {
                    facility: "io_uring",
                    reason: cause.to_string(),
                });
            }
            if selected.kind != IoBackend::Uring {
                backend = selected.kind;
            }
            let reactor = Reactor::new(selected.ring);
            let reactor = Some(reactor.map_err(|it| Error::io("set up I/O for", &dir, it))?);
            let disk = Disk::new(selected.backend);
            mounts.push(Mount { dir, disk, reactor });
        }
        let seed = fs::random_seed();
        let engine = opening::open(mounts, self.settings, backend, seed, &mut report)?;
        Ok((engine, report))
    }

    /// Opens the engine on a simulated disk, with no threads. The caller drives it by
    /// [`Engine::step_commit`], [`Engine::step_upkeep`], [`Engine::step_compaction`] and, if it
    /// wishes, [`Engine::step_scrub`]. It must not block on a ticket.
    /// `seed` decides its ids, so each open needs another. Unless it was given a
    /// [clock](Self::clock), its time of day is the start of 2025 plus the `now` of its last step.
    #[cfg(feature = "sim")]
    pub fn open_simulated(self, disk: &crate::sim::SimDisk, seed: u64) -> Result<(Engine, Report)> {
        self.open_simulated_on(|_| disk, seed)
    }

    /// Like [`open_simulated`](Self::open_simulated), with each directory on the disk that
    /// `disk_of` gives for its index.
    #[cfg(feature = "sim")]
    pub fn open_simulated_on<'a>(
        mut self,
        disk_of: impl Fn(usize) -> &'a crate::sim::SimDisk,
        seed: u64,
    ) -> Result<(Engine, Report)> {
        self.settings.max_open_files.get_or_insert(64);
        self.settings.clock.simulate();
        self.settings.key_secret = [seed, !seed];
        let mount = |(index, dir)| Mount {
            dir,
            disk: Disk::new(disk_of(index).backend()),
            reactor: None,
        };
        let mounts = self.dirs.into_iter().enumerate().map(mount).collect();
        let (mut report, backend) = (Report::default(), IoBackend::Simulated);
        let engine = opening::open(mounts, self.settings, backend, seed, &mut report)?;
        Ok((engine, report))
    }
}
