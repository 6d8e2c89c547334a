//! One data directory and all its logs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use super::builder::EngineBuilder;
use super::claim::Claim;
use super::log::Log;
use super::metrics::Metrics;
use super::shared::Shared;
use crate::config::{Durability, LogConfig};
use crate::error::{Error, Result};
use crate::fs::{DirLock, IoBackend};
use crate::ids::{DiskId, LogId, Offset, PartitionName};
use crate::jobs::scrub::ScrubThread;
use crate::jobs::{self, Maintenance};
use crate::kafka::export;
use crate::log::meta::LogMeta;
use crate::owner::Owner;
use crate::ticket::Ticket;
use crate::volume::Volume;
use crate::volume::manifest::Ownership;

/// An open data directory. Clones share it.
///
/// End it with [`close`](Self::close). Dropping the last clone is merely a crash: nothing
/// acknowledged is lost, but the next open has to recover, and the directory stays locked while
/// any [`Records`](crate::Records) from it live.
#[derive(Clone)]
pub struct Engine {
    inner: Arc<Inner>,
}

struct Inner {
    shared: Arc<Shared>,
    maintenance: OnceLock<Arc<Maintenance>>,
    scrub: Mutex<Option<ScrubThread>>,
    #[cfg(feature = "sim")]
    scrubber: Mutex<jobs::scrub::Scrubber>,
    lock: Arc<dyn DirLock>,
    backend: IoBackend,
    closed: Mutex<Option<Result<()>>>,
}

/// Describes a log for [`Engine::create_log`] or [`Claim::create_log`].
#[derive(Clone, Debug)]
#[must_use]
pub struct NewLog {
    name: PartitionName,
    id: Option<LogId>,
    config: LogConfig,
}

impl NewLog {
    /// An empty log with a random id and default settings.
    pub fn new(name: PartitionName) -> Self {
        Self {
            name,
            id: None,
            config: LogConfig::default(),
        }
    }

    /// Sets the id, as all replicas of a log have the same.
    pub fn id(mut self, id: LogId) -> Self {
        self.id = Some(id);
        self
    }

    /// Sets its settings.
    pub fn config(mut self, config: LogConfig) -> Self {
        self.config = config;
        self
    }

    pub(super) fn into_meta(self, shared: &Shared) -> LogMeta {
        let id = self.id.unwrap_or_else(|| shared.new_log_id());
        LogMeta::empty(id, self.name, self.config, Offset::ZERO)
    }
}

impl From<PartitionName> for NewLog {
    fn from(name: PartitionName) -> Self {
        Self::new(name)
    }
}

impl Engine {
    /// Starts to open the data directory `dir`.
    pub fn builder(dir: impl Into<PathBuf>) -> EngineBuilder {
        EngineBuilder::new(dir.into())
    }

    pub(super) fn new(
        volume: Arc<Volume>,
        lock: Arc<dyn DirLock>,
        backend: IoBackend,
        rng: fastrand::Rng,
    ) -> Self {
        let inner = Inner {
            shared: Shared::new(volume, rng).into(),
            maintenance: OnceLock::new(),
            scrub: Mutex::default(),
            #[cfg(feature = "sim")]
            scrubber: Mutex::default(),
            lock,
            backend,
            closed: Mutex::default(),
        };
        Self {
            inner: Arc::new(inner),
        }
    }

    /// Starts the threads, and the work that comes round by itself.
    pub(super) fn start(&self) -> Result<()> {
        let (volume, inner) = (self.volume(), &self.inner);
        volume.start()?;
        (inner.maintenance).get_or_init(|| Maintenance::start(volume, inner.shared.jobs()));
        volume.io().events().detach(export::run(Arc::clone(volume)));
        if !volume.io().is_simulated() && volume.settings().scrub_bytes_per_second != Some(0) {
            let failed = |cause| Error::io("start a thread for", volume.root(), cause);
            *inner.scrub.lock() = Some(ScrubThread::start(volume).map_err(failed)?);
        }
        Ok(())
    }

    pub(crate) fn volume(&self) -> &Arc<Volume> {
        self.inner.shared.volume()
    }

    /// The data directory.
    pub fn dir(&self) -> &Path {
        self.volume().root()
    }

    /// Tells this directory from a wiped or replaced one.
    pub fn disk_id(&self) -> DiskId {
        self.volume().manifest().meta().disk_id
    }

    /// The mode that it was opened in.
    pub fn durability(&self) -> Durability {
        self.volume().settings().durability
    }

    /// What carries its segment writes and syncs.
    pub fn io_backend(&self) -> IoBackend {
        self.inner.backend
    }

    /// The time of day by its [clock](EngineBuilder::clock), in milliseconds since the Unix epoch.
    pub fn unix_millis(&self) -> i64 {
        self.volume().unix_millis()
    }

    /// The same as a [`SystemTime`].
    pub fn time_of_day(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.unix_millis().unsigned_abs())
    }

    /// Its counters at this moment.
    pub fn metrics(&self) -> Metrics {
        Metrics::of(self.volume(), self.inner.backend)
    }

    /// Why it has stopped, if it has: it was closed, or could not sync its journal or its state.
    /// Every log is then offline until the directory is opened again.
    pub fn failure(&self) -> Option<Error> {
        self.volume().failure().cloned()
    }

    /// All its logs, offline ones too, by name.
    pub fn logs(&self) -> Vec<Log> {
        let partitions = self.volume().logs().into_iter();
        partitions
            .map(|partition| Log::new(&self.inner.shared, partition))
            .collect()
    }

    /// The log of this name.
    pub fn log(&self, name: &PartitionName) -> Option<Log> {
        let partition = self.volume().log(name);
        partition.map(|partition| Log::new(&self.inner.shared, partition))
    }

    /// Creates a log that is not replicated, durably: its high watermark follows its durable end.
    /// Creations whose tickets are open together share their syncs.
    pub fn create_log(&self, new: impl Into<NewLog>) -> Ticket<Log> {
        let shared = Arc::clone(&self.inner.shared);
        let meta = new.into().into_meta(&shared);
        (self.inner.shared).create_log(meta, move |partition| Log::new(&shared, partition))
    }

    /// The cluster and node that last [claimed](Self::claim) this directory, if any has.
    pub fn owner(&self) -> Option<Owner> {
        self.volume().manifest().meta().ownership.owner
    }

    /// Takes the right to create and change replicated logs, for the replicator of `owner`.
    /// It blocks while a new owner is recorded durably.
    ///
    /// It fails with [`Error::Claimed`] while another claim is held. It fails with
    /// [`Error::OtherOwner`], and changes nothing, if the directory holds replicated logs and has
    /// another owner.
    pub fn claim(&self, owner: Owner) -> Result<Claim> {
        let claim = Claim::take(&self.inner.shared)?;
        let has_replicas = || self.logs().iter().any(Log::is_replicated);
        match self.owner() {
            Some(recorded) if recorded == owner => {}
            Some(recorded) if has_replicas() => {
                return Err(Error::OtherOwner {
                    dir: self.dir().to_owned(),
                    owner: recorded.into(),
                    claimant: owner.into(),
                });
            }
            _ => self.record_owner(owner)?,
        }
        Ok(claim)
    }

    /// Hands the directory to another cluster, under the same node id, and clears its
    /// [memo](Claim::memo). This is for a cluster whose metadata was rebuilt from these logs.
    ///
    /// It blocks until that is durable. It fails while a claim is held, and does nothing if the
    /// directory has no owner or is that cluster's already.
    pub fn change_cluster(&self, cluster: u128) -> Result<()> {
        let _claim = Claim::take(&self.inner.shared)?;
        match self.owner().filter(|owner| owner.cluster() != cluster) {
            Some(former) => self.record_owner(Owner::new(cluster, former.node())),
            None => Ok(()),
        }
    }

    /// The caller holds the claim.
    fn record_owner(&self, owner: Owner) -> Result<()> {
        let volume = self.volume();
        volume.check_open()?;
        volume.manifest().meta().ownership = Ownership {
            owner: Some(owner),
            ..Ownership::default()
        };
        volume.executors().block_on(volume.record(Vec::new()))
    }

    /// Like [`claim`](Self::claim), for a tool that repairs a stopped node. The owner is neither checked
    /// nor recorded.
    ///
    /// The other replicas hear nothing of what it changes, unless it leaves a
    /// [loss note](crate::ReplicaLog::note_loss), as a [salvage](Log::salvage) does.
    pub fn claim_for_repair(&self) -> Result<Claim> {
        Claim::take(&self.inner.shared)
    }

    /// Does now, by the engine's [clock](EngineBuilder::clock), what is otherwise done once in
    /// each [interval](EngineBuilder::maintenance_interval): rolls, retention, expiry of
    /// producers, and a pass of compaction for each log that is due. Offline logs are passed
    /// over. The ticket has the first failure, which stops no other log's turn.
    pub fn maintain(&self) -> Ticket<()> {
        let maintenance = self.inner.maintenance.get();
        maintenance.map_or_else(|| Ticket::ready(Err(Error::Closed)), |it| it.request())
    }

    /// Finishes what was accepted, syncs everything in either mode, and unlocks the directory.
    /// Blocks meanwhile. After an error nothing acknowledged is lost, and the next open recovers;
    /// the directory then stays locked as if the engine had not been closed.
    pub fn close(&self) -> Result<()> {
        let Inner {
            shared,
            lock,
            closed,
            ..
        } = &*self.inner;
        let mut closed = closed.lock();
        let result =
            (closed.get_or_insert_with(|| jobs::close(shared.volume(), shared.jobs()))).clone();
        self.inner.stop();
        // After a failure, the next recovery may cut bytes that a reader still has mapped.
        if result.is_ok() {
            lock.release();
        }
        result
    }
}

#[cfg(feature = "sim")]
impl Engine {
    /// Takes one step of a journal round in a simulated engine. Returns whether there was one.
    pub fn step_commit(&self) -> bool {
        let volume = self.volume();
        volume.journal().is_some_and(|journal| journal.step(volume))
    }

    /// Takes one step of a write, a sync, a checkpoint or a job in a simulated engine, at the time
    /// `now`. The engine's seed picks among those that are ready. Returns whether there was one.
    pub fn step_upkeep(&self, now: Duration) -> bool {
        let volume = self.volume();
        volume.settings().clock.step_to(now);
        volume.io().timers().advance(now);
        volume.executors().step()
    }

    /// When a step that the disk [holds up](crate::sim::Fault::SlowOperation) may next go on. Until
    /// then the engine has work, though it may have no step to take.
    pub fn held_until(&self) -> Option<Duration> {
        self.volume().executors().held_until()
    }

    /// Takes one step of compaction in a simulated engine. Returns whether there was one.
    /// Maintenance starts it, and upkeep records what it does, so step that too.
    pub fn step_compaction(&self) -> bool {
        self.volume().executors().step_cleaner()
    }

    /// Takes one step of the scrub in a simulated engine, at the time `now`. Returns whether there
    /// was one. Its [delay](EngineBuilder::scrub_delay) counts from the first call.
    pub fn step_scrub(&self, now: Duration) -> bool {
        self.inner.scrubber.lock().step(self.volume(), now)
    }
}

impl Inner {
    /// Answers everyone who waits and closes every file, with no more writes.
    fn stop(&self) {
        self.shared.volume().stop();
        self.scrub.lock().take();
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.stop();
        self.shared.volume().forget_logs();
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("dir", &self.dir())
            .finish_non_exhaustive()
    }
}
