//! One data directory at run time: its logs, and the I/O that makes their appends durable.
//!
//! An append goes from [`Partition::append`] into its log's state. Small ones then share a round of
//! the [`journal`], and the [`flusher`] writes and syncs segments. A [`checkpoint`] records what is
//! synced in the [`manifest`], and frees the journal. None of these waits for a job.

mod allocator;
mod budget;
mod cache;
mod checkpoint;
pub(crate) mod closing;
mod costs;
mod counters;
mod creations;
mod executors;
mod flusher;
mod free_space;
mod indexes;
pub(crate) mod journal;
pub(crate) mod manifest;
mod partition;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::RwLock;

use self::budget::Budget;
pub(crate) use self::cache::BatchCache;
use self::checkpoint::Checkpoints;
use self::costs::Costs;
pub(crate) use self::counters::Counters;
use self::creations::Creations;
pub(crate) use self::executors::Executors;
use self::flusher::Flusher;
use self::free_space::FreeSpace;
pub(crate) use self::indexes::{Due, store_indexes};
use self::journal::{Journal, Writer};
use self::manifest::{Change, Manifest, ManifestFile};
pub(crate) use self::partition::Partition;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::fs::{DEPTH, DirLock, Disk, IoQueue, Reactor};
use crate::ids::{DiskId, LogId, PartitionName};
use crate::log::Load;
use crate::log::meta::LogMeta;
use crate::log::segment::{FileCache, LogDir};
use crate::task::Notify;
use crate::ticket::Ticket;

/// What all the volumes of an engine share.
pub(crate) struct Shared {
    pub settings: Arc<Settings>,
    pub files: Arc<FileCache>,
    pub batches: BatchCache,
    /// How many there are.
    pub volumes: usize,
}

/// A directory that has been locked and recovered.
pub(crate) struct Recovered {
    pub root: PathBuf,
    pub disk: Disk,
    /// `None` on a simulated disk.
    pub reactor: Option<Reactor>,
    pub lock: Weak<dyn DirLock>,
    pub manifest: ManifestFile,
    pub log_ids: Vec<LogId>,
    /// `None` in page-cache mode.
    pub journal: Option<Writer>,
}

pub(crate) struct Volume {
    id: DiskId,
    root: PathBuf,
    disk: Disk,
    lock: Weak<dyn DirLock>,
    shared: Arc<Shared>,
    logs: RwLock<BTreeMap<PartitionName, Arc<Partition>>>,
    executors: Executors,
    journal: Option<Journal>,
    flusher: Flusher,
    manifest: Manifest,
    checkpoints: Checkpoints,
    creations: Creations,
    budget: Budget,
    costs: Costs,
    counters: Counters,
    free_space: FreeSpace,
    yield_requests: AtomicU64,
    is_closing: AtomicBool,
    failure: OnceLock<Error>,
}

impl Volume {
    pub fn new(recovered: Recovered, shared: Arc<Shared>, seed: u64) -> Arc<Self> {
        let settings = &shared.settings;
        Arc::new_cyclic(|this| Self {
            executors: Executors::new(this, recovered.disk.clone(), recovered.reactor, seed),
            id: recovered.manifest.volume.disk_id,
            root: recovered.root,
            disk: recovered.disk,
            lock: recovered.lock,
            logs: RwLock::default(),
            journal: recovered.journal.map(Journal::new),
            flusher: Flusher::new(),
            manifest: Manifest::new(recovered.manifest, recovered.log_ids),
            checkpoints: Checkpoints::new(settings),
            creations: Creations::default(),
            budget: Budget::new(settings.max_queued_bytes),
            costs: Costs::new(settings.direct_sync_bytes),
            counters: Counters::default(),
            free_space: FreeSpace::default(),
            shared: Arc::clone(&shared),
            yield_requests: 0.into(),
            is_closing: false.into(),
            failure: OnceLock::new(),
        })
    }

    /// Starts its threads and its checkpoints.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        let start = || {
            self.executors.start()?;
            (self.journal.iter()).try_for_each(|journal| journal.start(self))
        };
        start().map_err(|cause| Error::io("start a thread for", &self.root, cause))?;
        self.io().events().detach(checkpoint::run(Arc::clone(self)));
        Ok(())
    }

    /// Has its free space measured from now on.
    pub fn watch_free_space(self: &Arc<Self>) {
        free_space::watch(self);
    }

    pub fn free_space(&self) -> &FreeSpace {
        &self.free_space
    }

    pub fn id(&self) -> DiskId {
        self.id
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    pub fn executors(&self) -> &Executors {
        &self.executors
    }

    pub fn io(&self) -> &IoQueue {
        self.executors.io()
    }

    pub fn journal(&self) -> Option<&Journal> {
        self.journal.as_ref()
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Notified after each checkpoint.
    pub fn checkpointed(&self) -> &Notify {
        self.checkpoints.finished()
    }

    /// Starts a checkpoint now, at full speed.
    pub fn request_checkpoint(&self) {
        self.checkpoints.request();
    }

    /// Asks the background work that is under way, and can wait, to leave the CPU to others.
    pub fn request_yield(&self) {
        self.yield_requests.fetch_add(1, SeqCst);
    }

    /// How often that has been asked.
    pub fn yield_requests(&self) -> u64 {
        self.yield_requests.load(SeqCst)
    }

    pub fn appended_bytes(&self) -> u64 {
        self.counters.appended_bytes.get()
    }

    /// The time of day by the engine's clock, which may jump either way.
    pub fn unix_millis(&self) -> i64 {
        self.settings().clock.unix_millis()
    }

    pub fn load(&self) -> Load {
        Load {
            appended_bytes: self.counters.appended_bytes.get(),
            queued_bytes: self.budget.queued_bytes(),
            break_even_bytes: self.costs.break_even_bytes(),
        }
    }

    /// How many files to write at once. Each takes two descriptors, and the syncs beside it one each.
    pub fn width(&self) -> usize {
        let descriptors = 2 + self.io().syncs_per_write();
        (self.shared.files.files_max() / descriptors / self.shared.volumes).clamp(2, DEPTH)
    }

    /// Has `changes` written to the manifest, together with any others that are waiting.
    pub fn record(self: &Arc<Self>, changes: Vec<Change>) -> Ticket<()> {
        self.manifest.commit(self, changes)
    }

    pub fn log(&self, name: &PartitionName) -> Option<Arc<Partition>> {
        self.logs.read().get(name).cloned()
    }

    /// By name.
    pub fn logs(&self) -> Vec<Arc<Partition>> {
        self.logs.read().values().cloned().collect()
    }

    pub fn log_dir(&self, name: &PartitionName) -> LogDir {
        let (path, files) = (self.root.join(name.to_string()), &self.shared.files);
        LogDir::new(path, self.disk.clone(), self.lock.clone(), files.clone())
    }

    /// Makes a new log's directory and empty files, and syncs that directory.
    pub fn make_files(self: &Arc<Self>, meta: &LogMeta) -> Ticket<()> {
        (self.creations).add(self, self.log_dir(&meta.name), meta.active.base)
    }

    /// Starts to serve a log that the manifest has.
    pub fn add_log(self: &Arc<Self>, meta: LogMeta, offline: Option<Error>) -> Arc<Partition> {
        let log = Partition::new(self, meta);
        (self.logs.write()).insert(log.name().clone(), Arc::clone(&log));
        // The volume may have failed, on another thread, without seeing this log.
        for reason in offline.into_iter().chain(self.failure().cloned()) {
            log.update(|state| state.go_offline(reason));
        }
        log
    }

    pub fn remove_log(&self, name: &PartitionName) {
        let _dropped_unlocked = self.logs.write().remove(name);
    }

    /// Why it has stopped, if it has.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.get()
    }

    /// Whether it has stopped for any other reason than being closed.
    pub fn has_failed(&self) -> bool {
        self.failure()
            .is_some_and(|it| !matches!(it, Error::Closed))
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(SeqCst)
    }

    /// Fails once it takes no new work.
    pub fn check_open(&self) -> Result<()> {
        match self.failure() {
            Some(reason) => Err(reason.clone()),
            None if self.is_closing() => Err(Error::Closed),
            None => Ok(()),
        }
    }

    /// Ends all work until the directory is opened again, and answers everyone who waits.
    pub fn fail(&self, reason: Error) {
        let reason = self.failure.get_or_init(|| {
            if !matches!(reason, Error::Closed) {
                let dir = self.root.display();
                tracing::error!(%dir, %reason, "the directory is out of use until it is reopened");
            }
            reason
        });
        self.io().timers().cancel();
        for log in self.logs() {
            log.update(|state| state.go_offline(reason.clone()));
            log.drop_watcher();
        }
    }

    fn fail_on_panic(&self) {
        let cause = io::Error::other("a thread of the engine panicked");
        self.fail(Error::io("go on serving", &self.root, cause));
        // The panic may have cut a write or a sync short, whose end a flush would wait for.
        for log in self.logs() {
            log.update(|state| {
                state.end_write();
                state.end_sync(None);
            });
        }
    }

    /// Takes no new work from now on.
    pub fn begin_closing(&self) {
        self.is_closing.store(true, SeqCst);
        self.budget.announce_room();
        self.io().timers().cancel();
    }

    /// For volumes that are closing: finishes the work that they have, which may span several.
    pub fn finish_work(volumes: &[Arc<Self>]) {
        for volume in volumes {
            (volume.journal.iter()).for_each(|journal| journal.finish(volume));
        }
        Executors::wait_until_all_idle(&Vec::from_iter(volumes.iter().map(|it| &it.executors)));
    }

    /// For a volume that is closing, and has finished its work.
    pub async fn checkpoint_all(self: &Arc<Self>) -> Result<()> {
        checkpoint::last(Arc::clone(self)).await
    }

    /// Answers everyone who waits, and ends its threads. Once this returns, it touches no file.
    pub fn stop(self: &Arc<Self>) {
        self.fail(Error::Closed);
        self.journal.iter().for_each(|journal| journal.close(self));
        let logs = self.logs();
        // A caller's thread may still be writing.
        let quiet: Vec<_> = logs.iter().map(|log| log.flush()).collect();
        self.executors.wait_until_idle();
        if !self.executors.has_panicked() {
            quiet.into_iter().for_each(|quiet| drop(quiet.blocking()));
        }
        self.executors.wait_until_idle();
        self.executors.stop();
        logs.iter().for_each(|log| log.close_files());
        self.manifest.close();
        self.checkpoints.clear();
    }

    /// Lets go of its logs, each of which holds it in turn.
    pub fn forget_logs(&self) {
        let _dropped_unlocked = std::mem::take(&mut *self.logs.write());
    }
}
