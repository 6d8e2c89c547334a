//! One node's data directories and all their logs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use parking_lot::Mutex;

use super::builder::EngineBuilder;
use super::claim::Claim;
use super::log::Log;
use super::metrics::Metrics;
use super::shared::Shared;
use super::volumes::{DiskStatus, Needs, Volumes, gather};
use crate::backup::{self, Summary};
use crate::config::{Durability, LogConfig};
use crate::error::{Error, Result};
use crate::fs::{DirLock, IoBackend};
use crate::ids::{DiskId, LogId, Offset, PartitionName};
use crate::jobs::scrub::ScrubThread;
use crate::jobs::{self, Maintenance};
use crate::kafka::export;
use crate::log::meta::LogMeta;
use crate::owner::Owner;
use crate::task::{Supervisor, side_by_side};
use crate::ticket::Ticket;
use crate::volume::{Partition, Volume};

/// An open data directory, or [several](EngineBuilder::add_dir). Clones share it.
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
    /// One for each volume, in their order.
    tenants: Vec<Tenant>,
    backend: IoBackend,
    closed: Mutex<Option<Result<()>>>,
    /// Picks the volume that takes the next step.
    #[cfg(feature = "sim")]
    rng: Mutex<fastrand::Rng>,
}

/// A volume, the lock on its directory, and the work that comes round by itself there.
struct Tenant {
    volume: Arc<Volume>,
    lock: Arc<dyn DirLock>,
    maintenance: OnceLock<Arc<Maintenance>>,
    scrub: Mutex<Option<ScrubThread>>,
    #[cfg(feature = "sim")]
    scrubber: Mutex<jobs::scrub::Scrubber>,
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
        shared: Arc<Shared>,
        locks: Vec<Arc<dyn DirLock>>,
        backend: IoBackend,
        #[cfg_attr(not(feature = "sim"), expect(unused_variables))] seed: u64,
    ) -> Self {
        let tenant = |(volume, lock)| Tenant {
            volume,
            lock,
            maintenance: OnceLock::new(),
            scrub: Mutex::default(),
            #[cfg(feature = "sim")]
            scrubber: Mutex::default(),
        };
        let volumes = shared.volumes().all().iter().cloned();
        let inner = Inner {
            tenants: volumes.zip(locks).map(tenant).collect(),
            shared,
            backend,
            closed: Mutex::default(),
            #[cfg(feature = "sim")]
            rng: fastrand::Rng::with_seed(seed).into(),
        };
        Self {
            inner: Arc::new(inner),
        }
    }

    /// Starts the threads, and the work that comes round by itself.
    pub(super) fn start(&self) -> Result<()> {
        let Inner {
            shared, tenants, ..
        } = &*self.inner;
        tenants.iter().try_for_each(|it| it.start(shared))
    }

    fn volumes(&self) -> &Volumes {
        self.inner.shared.volumes()
    }

    /// One that has not failed, if there is any.
    pub(crate) fn volume(&self) -> &Arc<Volume> {
        self.volumes().any()
    }

    /// The data directory, or the first of several.
    pub fn dir(&self) -> &Path {
        self.volumes().first_dir()
    }

    /// Each of its directories, in the order given.
    pub fn disks(&self) -> Vec<DiskStatus> {
        self.volumes().statuses()
    }

    /// Tells this engine's data from wiped or replaced directories. It stays the same when a
    /// directory is added or is out of use.
    pub fn disk_id(&self) -> DiskId {
        self.volumes().disk_id()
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
        Metrics::of(self.volumes().all(), self.inner.backend)
    }

    /// Why it has stopped, if it has: it was closed, or could not sync its journal or its state.
    /// Every log is then offline until it is opened again. With several [disks](Self::disks), it
    /// stops only when all have failed.
    pub fn failure(&self) -> Option<Error> {
        self.volumes().failure().cloned()
    }

    /// All its logs, offline ones too, by name.
    pub fn logs(&self) -> Vec<Log> {
        let partitions = self.volumes().logs().into_iter();
        partitions
            .map(|partition| Log::new(&self.inner.shared, partition))
            .collect()
    }

    /// The log of this name.
    pub fn log(&self, name: &PartitionName) -> Option<Log> {
        let partition = self.volumes().log(name);
        partition.map(|partition| Log::new(&self.inner.shared, partition))
    }

    /// The logs that are not served, because one on another disk has the same name. They stay
    /// until they are deleted. See [`Finding::Duplicate`](crate::Finding::Duplicate).
    pub fn duplicates(&self) -> Vec<Log> {
        let mut copies = self.volumes().copies();
        copies.retain(|copies| copies.len() > 1);
        let is_served = |log: &_| {
            let served = self.volumes().log(Partition::name(log));
            served.is_some_and(|served| std::ptr::eq(&*served, log))
        };
        (copies.into_iter().flatten())
            .filter(|log| !log.volume().has_failed() && !is_served(log))
            .map(|partition| Log::new(&self.inner.shared, partition))
            .collect()
    }

    /// Creates a log that is not replicated, durably: its high watermark follows its durable end.
    /// Creations whose tickets are open together share their syncs. It goes on the disk with the
    /// most free space, or with the fewest logs among those that have about as much.
    pub fn create_log(&self, new: impl Into<NewLog>) -> Ticket<Log> {
        let shared = Arc::clone(&self.inner.shared);
        let meta = new.into().into_meta(&shared);
        (self.inner.shared).create_log(meta, move |partition| Log::new(&shared, partition))
    }

    /// The cluster and node that last [claimed](Self::claim) this directory, if any has.
    pub fn owner(&self) -> Option<Owner> {
        self.volumes().ownership().owner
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
        (self.volumes()).record_everywhere(|it| (it.owner, it.memo) = (Some(owner), Bytes::new()))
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
        let tenants = self.inner.tenants.iter();
        let passes = (tenants.filter(|it| !self.volumes().is_out(&it.volume)))
            .filter_map(|it| Some((&it.volume, it.maintenance.get()?.request())));
        gather(passes.collect(), Needs::All)
    }

    /// Makes a [backup] in `dir`, which must be empty or missing, while appends go on. It is
    /// durable when the ticket resolves, and nothing that the engine does later changes it.
    ///
    /// It holds all the logs as they were at one instant after this call, as a crash could have
    /// left them. So it has all that was acknowledged before, and with any append all that were
    /// acknowledged before that was made. A replica comes with its high watermark and the records
    /// above that.
    ///
    /// It fails with [`Error::NotCopied`] if a log is offline or known to be damaged, and with the
    /// disk's error if one is out. It then empties `dir` again. A [close](Self::close) gives it up.
    pub fn backup(&self, dir: impl Into<PathBuf>) -> Ticket<Summary> {
        self.backup_only(dir, |_| true)
    }

    /// Like [`backup`](Self::backup), for the logs that `is_wanted` picks. That is asked on a thread
    /// of the engine, as logs may be created meanwhile.
    pub fn backup_only(
        &self,
        dir: impl Into<PathBuf>,
        is_wanted: impl Fn(&PartitionName) -> bool + Send + Sync + 'static,
    ) -> Ticket<Summary> {
        let shared = Arc::clone(&self.inner.shared);
        // Nothing tells which logs a missing disk holds.
        let disk_out = self.disks().into_iter().find_map(|disk| disk.failure);
        if let Some(reason) = disk_out.or(self.volume().check_open().err()) {
            return Ticket::ready(Err(reason));
        }
        let live = backup::Live {
            home: Arc::clone(self.volume()),
            jobs: Arc::clone(shared.jobs()),
            is_wanted: Box::new(is_wanted),
            dir: dir.into(),
            id: shared.new_disk_id(),
            ownership: self.volumes().ownership(),
            logs: Box::new(move || {
                let (logs, volumes) = (shared.volumes().logs(), shared.volumes().all());
                // Asked afterwards, as a volume that has stopped forgets its logs.
                volumes.iter().try_for_each(|it| it.check_open())?;
                Ok(logs)
            }),
        };
        live.start()
    }

    /// Finishes what was accepted, syncs everything in either mode, and unlocks the directory.
    /// Blocks meanwhile. After an error nothing acknowledged is lost, and the next open recovers;
    /// the directory then stays locked as if the engine had not been closed.
    ///
    /// A disk that failed earlier, while others went on, gives no error here. A move that is still
    /// copying is given up, and its ticket says so.
    pub fn close(&self) -> Result<()> {
        let mut closed = self.inner.closed.lock();
        closed.get_or_insert_with(|| self.inner.close()).clone()
    }
}

#[cfg(feature = "sim")]
impl Engine {
    /// Takes one step of a journal round in a simulated engine. Returns whether there was one.
    pub fn step_commit(&self) -> bool {
        self.step(|Tenant { volume, .. }| volume.journal().is_some_and(|it| it.step(volume)))
    }

    /// Takes one step of a write, a sync, a checkpoint or a job in a simulated engine, at the time
    /// `now`. The engine's seed picks among those that are ready. Returns whether there was one.
    pub fn step_upkeep(&self, now: Duration) -> bool {
        self.volume().settings().clock.step_to(now);
        for volume in self.volumes().all() {
            volume.io().timers().advance(now);
        }
        self.step(|tenant| tenant.volume.executors().step())
    }

    /// When a step that the disk [holds up](crate::sim::Fault::SlowOperation) may next go on. Until
    /// then the engine has work, though it may have no step to take.
    pub fn held_until(&self) -> Option<Duration> {
        let volumes = self.volumes().all().iter();
        volumes.filter_map(|it| it.executors().held_until()).min()
    }

    /// Takes one step of compaction in a simulated engine. Returns whether there was one.
    /// Maintenance starts it, and upkeep records what it does, so step that too.
    pub fn step_compaction(&self) -> bool {
        self.step(|tenant| tenant.volume.executors().step_cleaner())
    }

    /// Takes one step of the scrub in a simulated engine, at the time `now`. Returns whether there
    /// was one. Its [delay](EngineBuilder::scrub_delay) counts from the first call.
    pub fn step_scrub(&self, now: Duration) -> bool {
        self.step(|tenant| tenant.scrubber.lock().step(&tenant.volume, now))
    }

    /// Offers the step to each volume in turn, from any, until one takes it.
    fn step(&self, step: impl Fn(&Tenant) -> bool) -> bool {
        let tenants = &self.inner.tenants;
        let (before, from) = tenants.split_at(self.inner.rng.lock().usize(..tenants.len()));
        from.iter().chain(before).any(step)
    }
}

impl Inner {
    fn close(&self) -> Result<()> {
        let volumes = self.shared.volumes();
        let tenants = self.tenants.iter();
        let tenants: Vec<_> = tenants.map(|it| (it, volumes.is_out(&it.volume))).collect();
        volumes.all().iter().for_each(|it| it.begin_closing());
        // In this order, as a move that has ended may have left jobs that follow its log.
        let is_moving = self.shared.is_moving();
        // Otherwise each goes its own pace, so that one that hangs lets the others close cleanly.
        if self.shared.jobs().has_crossing_jobs() || is_moving {
            Volume::finish_work(volumes.all());
        }
        let is_real = self.backend != IoBackend::Simulated;
        let results = side_by_side(is_real, tenants, |(tenant, was_out)| {
            let result = jobs::close(&tenant.volume);
            tenant.stop();
            (result, was_out)
        });
        let mut outcome = Ok(());
        for (tenant, (result, was_out)) in self.tenants.iter().zip(results) {
            // After a failure, the next recovery may cut bytes that a reader still has mapped.
            match result {
                Ok(()) => tenant.lock.release(),
                Err(_) if was_out => {}
                failed => outcome = outcome.and(failed),
            }
        }
        outcome
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let tenants = std::mem::take(&mut self.tenants);
        let stop = move || {
            tenants.iter().for_each(Tenant::stop);
            tenants.iter().for_each(|it| it.volume.forget_logs());
        };
        // The engine's tasks run callers' wakers, and cannot wait for themselves. Nor can a thread
        // wait for the I/O that its cork holds back.
        match Supervisor::is_guarding() || crate::cork::is_held() {
            true => drop(std::thread::Builder::new().spawn(stop)),
            false => stop(),
        }
    }
}

impl Tenant {
    fn start(&self, shared: &Shared) -> Result<()> {
        let volume = &self.volume;
        volume.start()?;
        (self.maintenance).get_or_init(|| Maintenance::start(volume, shared.jobs()));
        volume.io().events().detach(export::run(Arc::clone(volume)));
        if !volume.io().is_simulated() && volume.settings().scrub_bytes_per_second != Some(0) {
            let failed = |cause| Error::io("start a thread for", volume.root(), cause);
            *self.scrub.lock() = Some(ScrubThread::start(volume).map_err(failed)?);
        }
        Ok(())
    }

    /// Answers everyone who waits and closes every file, with no more writes.
    fn stop(&self) {
        self.volume.stop();
        self.scrub.lock().take();
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("dir", &self.dir())
            .finish_non_exhaustive()
    }
}
