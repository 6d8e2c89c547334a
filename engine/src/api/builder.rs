//! Settings, and opening an engine with them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::engine::Engine;
use crate::config::{Clock, Durability, LogConfig, ReadMode, Settings};
use crate::error::{Error, Result};
use crate::fs::{self, Disk, IoBackend, IoMode, Reactor};
use crate::ids::{LogId, PartitionName};
use crate::log::segment::FileCache;
use crate::read::catch_up_producers;
use crate::recovery::{self, Finding, Opened, Report};
use crate::volume::journal::Writer;
use crate::volume::{self, BatchCache, Recovered, Volume};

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

    /// Creates or locks the directory, recovers it, and starts the engine's threads. Blocks
    /// meanwhile. A log that cannot be recovered is in the report, and stops no other.
    pub fn open(mut self) -> Result<(Engine, Report)> {
        self.settings.key_secret = [fs::random_seed(), fs::random_seed()];
        let selected = fs::select(self.io)
            .map_err(|cause| Error::io("set up io_uring for", &self.dir, cause))?;
        let mut report = Report::default();
        if let Some(cause) = selected.fallback {
            report.push(Finding::Fallback {
                facility: "io_uring",
                reason: cause.to_string(),
            });
        }
        let reactor = Reactor::new(selected.ring);
        let reactor = reactor.map_err(|cause| Error::io("set up I/O for", &self.dir, cause))?;
        let disk = (Disk::new(selected.backend), Some(reactor));
        let engine = self.recover(disk, selected.kind, fs::random_seed(), &mut report)?;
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
            (Disk::new(disk.backend()), None),
            IoBackend::Simulated,
            seed,
            &mut report,
        )?;
        Ok((engine, report))
    }

    fn recover(
        self,
        (disk, reactor): (Disk, Option<Reactor>),
        backend: IoBackend,
        seed: u64,
        report: &mut Report,
    ) -> Result<Engine> {
        let Self { dir, settings, .. } = self;
        settings.check()?;
        disk.ensure_dir(&dir)?;
        let lock = disk.lock(&dir)?;
        let mut rng = fastrand::Rng::with_seed(seed);
        let Opened { manifest, logs } = recovery::open(&disk, &dir, &settings, &mut rng, report)?;

        let mut journal = None;
        if settings.durability == Durability::Fsync {
            let (ring, tail) = (manifest.engine.ring(), manifest.engine.journal_tail);
            let writer = journal.insert(Writer::open(&disk, &dir, ring, tail)?);
            if !writer.is_direct() {
                let reason = "the file system refuses it".to_owned();
                report.push(Finding::Fallback {
                    facility: "O_DIRECT",
                    reason,
                });
            }
        }
        let default_open_files = || (fs::open_files_limit() / 8).clamp(1, 8192) as usize;
        let open_files = settings.max_open_files.unwrap_or_else(default_open_files);
        let shared = volume::Shared {
            files: FileCache::new(settings.read_mode, open_files).into(),
            batches: BatchCache::new(settings.cache_bytes),
            settings: settings.into(),
        };
        let recovered = Recovered {
            root: dir,
            disk,
            reactor,
            lock: Arc::downgrade(&lock),
            manifest,
            log_ids: logs.iter().map(|(meta, _)| meta.id).collect(),
            journal,
        };
        let volume = Volume::new(recovered, shared.into(), seed);
        // From here on, dropping the engine stops the volume.
        let engine = Engine::new(Arc::clone(&volume), lock, backend, rng);
        for (meta, offline) in logs {
            let log = volume.add_log(meta, offline);
            if let Err(reason) = catch_up_producers(&log) {
                if reason.is_out_of_descriptors() {
                    return Err(reason);
                }
                log.fail(&reason);
                let name = log.name().clone();
                report.push(Finding::Offline { name, reason });
            }
        }
        engine.start()?;
        Ok(engine)
    }
}
