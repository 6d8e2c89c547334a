//! Settings, and opening an engine with them.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use super::engine::Engine;
use super::workers::Workers;
use crate::commit::{Committer, Upkeep};
use crate::config::{Clock, Durability, LogConfig, ReadMode, Settings};
use crate::disk::{self, Disk, IoBackend, IoMode};
use crate::error::{Error, Result};
use crate::ids::{LogId, PartitionName};
use crate::journal::Writer;
use crate::log::{LogCore, Shared};
use crate::recovery::{self, Finding, Opened, Report};
use crate::segment::FileCache;

/// Opens an [`Engine`]. Made by [`Engine::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineBuilder {
    dir: PathBuf,
    io: IoMode,
    settings: Settings,
}

impl EngineBuilder {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            io: IoMode::default(),
            settings: Settings::default(),
        }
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

    /// The size of the journal file, from 16 KiB to 4 GiB. It also bounds the bytes that wait in
    /// memory for their segments, and those that recovery reads. Default: 256 MiB.
    pub fn journal_bytes(mut self, bytes: u64) -> Self {
        self.settings.journal_bytes = bytes;
        self
    }

    /// A log with this much to commit at once skips the journal, and has its segment synced.
    /// While 16 times as much waits in all logs together, an eighth of it is enough. No log
    /// counts for more than this much in that sum, so it takes 16 logs or more.
    /// Default: 256 KiB, where the two take about as long.
    pub fn direct_sync_bytes(mut self, bytes: usize) -> Self {
        self.settings.direct_sync_bytes = bytes;
        self
    }

    /// How much of the synced end of a segment written in bulk stays in the page cache. Readers
    /// further behind go to the device. `u32::MAX` leaves it to the kernel. Default: 32 MiB.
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
    /// to 16 GiB. A pass covers the keys that fit, and the next goes on. Default: 64 MiB.
    pub fn compaction_map_bytes(mut self, bytes: usize) -> Self {
        self.settings.compaction_map_bytes = bytes;
        self
    }

    /// Appends wait while this many bytes are not yet durable. Copies from leaders count only
    /// each other, and leave producers a quarter, so twice as much can be held. Default: 64 MiB.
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

    /// How many segment files are kept open; up to 40 more are open during a sync.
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

    /// Creates or locks the directory, recovers it, and starts the engine's threads. Blocks
    /// meanwhile. A log that cannot be recovered is in the report, and stops no other.
    pub fn open(mut self) -> Result<(Engine, Report)> {
        self.settings.key_secret = [disk::random_seed(), disk::random_seed()];
        let selected = disk::select(self.io)
            .map_err(|cause| Error::io("set up io_uring for", &self.dir, cause))?;
        let mut report = Report::default();
        if let Some(cause) = selected.fallback {
            report.push(Finding::Fallback {
                facility: "io_uring",
                reason: cause.to_string(),
            });
        }
        let disk = Disk::new(selected.backend);
        let engine = self.recover(disk, selected.kind, disk::random_seed(), &mut report)?;
        engine.start_threads()?;
        Ok((engine, report))
    }

    /// Opens the engine on a simulated disk, with no threads. The caller drives it by
    /// [`Engine::step_commit`], [`Engine::step_upkeep`], [`Engine::step_compaction`] and, if it
    /// wishes, [`Engine::step_scrub`]. It must not block on a ticket.
    /// `seed` decides its ids, so each open needs another. Unless it was given a
    /// [clock](Self::clock), its time of day is the start of 2025 plus the `now` of its last step.
    #[cfg(feature = "sim")]
    pub fn open_simulated(
        mut self,
        disk: &crate::sim::SimDisk,
        seed: u64,
    ) -> Result<(Engine, Report)> {
        self.settings.max_open_files.get_or_insert(64);
        self.settings.clock.simulate();
        self.settings.key_secret = [seed, !seed];
        let mut report = Report::default();
        let engine = self.recover(
            Disk::new(disk.backend()),
            IoBackend::Simulated,
            seed,
            &mut report,
        )?;
        Ok((engine, report))
    }

    fn recover(
        self,
        disk: Disk,
        backend: IoBackend,
        seed: u64,
        report: &mut Report,
    ) -> Result<Engine> {
        let Self { dir, settings, .. } = self;
        settings.check()?;
        disk.ensure_dir(&dir)?;
        let lock = disk.lock(&dir)?;
        let mut rng = fastrand::Rng::with_seed(seed);
        let Opened { state_file, logs } = recovery::open(&disk, &dir, &settings, &mut rng, report)?;

        let (disk_id, tail) = (state_file.engine.disk_id, state_file.engine.journal_tail);
        let mut committer = None;
        if settings.durability == Durability::Fsync {
            let ring = state_file.engine.ring();
            let journal = Writer::open(&disk, &dir, ring, tail)?;
            if !journal.is_direct() {
                let reason = "the file system refuses it".to_owned();
                report.push(Finding::Fallback {
                    facility: "O_DIRECT",
                    reason,
                });
            }
            committer = Some(Committer::new(journal));
        }

        let default_open_files = || (disk::open_files_limit() / 8).clamp(1, 8192) as usize;
        let open_files = settings.max_open_files.unwrap_or_else(default_open_files);
        let files = FileCache::new(disk.clone(), &lock, settings.read_mode, open_files);
        let shared = Shared::new(dir, settings, disk, files);
        *shared.ownership.lock() = state_file.engine.ownership.clone();
        shared.journal_tail.store(tail, SeqCst);
        shared.journal_head.store(tail, SeqCst);
        for (record, offline) in logs {
            let log = LogCore::new(&shared, record, offline);
            if let Err(reason) = log.catch_up_producers(&shared) {
                if reason.is_out_of_descriptors() {
                    return Err(reason);
                }
                log.fail(&shared, &reason);
                let name = log.name.clone();
                report.push(Finding::Offline { name, reason });
            }
            shared.logs.write().insert(log.name.clone(), log);
        }
        let upkeep = Some(Upkeep::new(state_file)).into();
        let workers = Arc::new(Workers {
            shared,
            committer: committer.into(),
            upkeep,
            compactor: Default::default(),
            scrubber: Default::default(),
            rng: rng.into(),
            is_claimed: false.into(),
        });
        Ok(Engine::new(workers, lock, disk_id, backend))
    }
}
