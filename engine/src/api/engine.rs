//! One data directory and all its logs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use super::builder::EngineBuilder;
use super::claim::Claim;
use super::log::Log;
use super::metrics::Metrics;
use super::workers::Workers;
use crate::config::{Durability, LogConfig};
use crate::disk::{DirLock, IoBackend};
use crate::error::{Error, Result};
use crate::ids::{DiskId, LogId, Offset, PartitionName};
use crate::log::{Request, Shared};
use crate::owner::Owner;
use crate::state::{LogRecord, Ownership};
use crate::ticket::{self, Ticket};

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
    workers: Arc<Workers>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    lock: Arc<dyn DirLock>,
    disk_id: DiskId,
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

    pub(super) fn into_record(self, workers: &Workers) -> LogRecord {
        let id = (self.id).unwrap_or_else(|| LogId::new(workers.rng.lock().u128(..)));
        LogRecord::empty(id, self.name, self.config, Offset::ZERO)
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
        workers: Arc<Workers>,
        lock: Arc<dyn DirLock>,
        disk_id: DiskId,
        backend: IoBackend,
    ) -> Self {
        let (threads, closed) = Default::default();
        let inner = Inner {
            workers,
            threads,
            lock,
            disk_id,
            backend,
            closed,
        };
        Self {
            inner: Arc::new(inner),
        }
    }

    pub(super) fn start_threads(&self) -> Result<()> {
        self.inner.workers.spawn(&mut self.inner.threads.lock())
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.inner.workers.shared
    }

    /// The data directory.
    pub fn dir(&self) -> &Path {
        &self.shared().root
    }

    /// Tells this directory from a wiped or replaced one.
    pub fn disk_id(&self) -> DiskId {
        self.inner.disk_id
    }

    /// The mode that it was opened in.
    pub fn durability(&self) -> Durability {
        self.shared().settings.durability
    }

    /// What carries its journal writes and syncs.
    pub fn io_backend(&self) -> IoBackend {
        self.inner.backend
    }

    /// The time of day by its [clock](EngineBuilder::clock), in milliseconds since the Unix epoch.
    pub fn unix_millis(&self) -> i64 {
        self.shared().unix_millis()
    }

    /// The same as a [`SystemTime`].
    pub fn time_of_day(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.unix_millis().unsigned_abs())
    }

    /// Its counters at this moment.
    pub fn metrics(&self) -> Metrics {
        Metrics::of(self.shared(), self.inner.backend)
    }

    /// Why it has stopped, if it has: it was closed, or could not sync its journal or its state.
    /// Every log is then offline until the directory is opened again.
    pub fn failure(&self) -> Option<Error> {
        self.shared().stopped().cloned()
    }

    /// All its logs, offline ones too, by name.
    pub fn logs(&self) -> Vec<Log> {
        let cores = self.shared().all_logs().into_iter();
        cores
            .map(|core| Log::new(&self.inner.workers, core))
            .collect()
    }

    /// The log of this name.
    pub fn log(&self, name: &PartitionName) -> Option<Log> {
        let core = self.shared().logs.read().get(name).cloned();
        core.map(|core| Log::new(&self.inner.workers, core))
    }

    /// Creates a log that is not replicated, durably: its high watermark follows its durable end.
    /// Creations whose tickets are open together share their syncs.
    pub fn create_log(&self, new: impl Into<NewLog>) -> Ticket<Log> {
        let workers = Arc::clone(&self.inner.workers);
        let record = new.into().into_record(&workers);
        (self.inner.workers).create_log(record, move |core| Log::new(&workers, core))
    }

    /// The cluster and node that last [claimed](Self::claim) this directory, if any has.
    pub fn owner(&self) -> Option<Owner> {
        self.shared().ownership.lock().owner
    }

    /// Takes the right to create and change replicated logs, for the replicator of `owner`.
    /// It blocks while a new owner is recorded durably.
    ///
    /// It fails with [`Error::Claimed`] while another claim is held. It fails with
    /// [`Error::OtherOwner`], and changes nothing, if the directory holds replicated logs and has
    /// another owner.
    pub fn claim(&self, owner: Owner) -> Result<Claim> {
        let claim = Claim::take(&self.inner.workers)?;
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
        let _claim = Claim::take(&self.inner.workers)?;
        match self.owner().filter(|owner| owner.cluster() != cluster) {
            Some(former) => self.record_owner(Owner::new(cluster, former.node())),
            None => Ok(()),
        }
    }

    /// The caller holds the claim.
    fn record_owner(&self, owner: Owner) -> Result<()> {
        let (shared, (reply, ticket)) = (self.shared(), ticket::pair());
        *shared.ownership.lock() = Ownership {
            owner: Some(owner),
            ..Ownership::default()
        };
        let request = Request::RecordOwnership { reply };
        #[cfg(feature = "sim")]
        if self.io_backend() == IoBackend::Simulated
            && let Some(upkeep) = &mut *self.inner.workers.upkeep.lock()
        {
            upkeep.carry_out_now(shared, request);
            return ticket.blocking();
        }
        shared.request(request);
        ticket.blocking()
    }

    /// Like [`claim`](Self::claim), for a tool that repairs a stopped node. The owner is neither checked
    /// nor recorded.
    ///
    /// The other replicas hear nothing of what it changes, unless it leaves a
    /// [loss note](crate::ReplicaLog::note_loss), as a [salvage](Log::salvage) does.
    pub fn claim_for_repair(&self) -> Result<Claim> {
        Claim::take(&self.inner.workers)
    }

    /// Does now, by the engine's [clock](EngineBuilder::clock), what is otherwise done once in
    /// each [interval](EngineBuilder::maintenance_interval): rolls, retention, expiry of
    /// producers, and a pass of compaction for each log that is due. Offline logs are passed
    /// over. The ticket has the first failure, which stops no other log's turn.
    pub fn maintain(&self) -> Ticket<()> {
        let (reply, ticket) = ticket::pair();
        self.shared().agenda.request_maintenance(reply);
        ticket
    }

    /// Finishes what was accepted, syncs everything in either mode, and unlocks the directory.
    /// Blocks meanwhile. After an error nothing acknowledged is lost, and the next open recovers;
    /// the directory then stays locked as if the engine had not been closed.
    pub fn close(&self) -> Result<()> {
        let Inner {
            workers,
            lock,
            closed,
            ..
        } = &*self.inner;
        let close = || {
            workers.join(&self.inner.threads);
            workers.drain_committer();
            let upkeep = &mut *workers.upkeep.lock();
            let closed = upkeep
                .as_mut()
                .map_or(Err(Error::Closed), |upkeep| upkeep.close(&workers.shared));
            workers.compactor.lock().abandon(&workers.shared);
            closed
        };
        let mut closed = closed.lock();
        let result = closed.get_or_insert_with(close).clone();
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
        let mut committer = self.inner.workers.committer.lock();
        committer
            .as_mut()
            .is_some_and(|committer| committer.step(self.shared()))
    }

    /// Takes one step of a direct sync, a request or a checkpoint in a simulated engine, at the
    /// time `now`. Returns whether there was one.
    pub fn step_upkeep(&self, now: Duration) -> bool {
        self.shared().settings.clock.step_to(now);
        let mut upkeep = self.inner.workers.upkeep.try_lock();
        let upkeep = upkeep.as_mut().and_then(|upkeep| upkeep.as_mut());
        upkeep.is_some_and(|upkeep| upkeep.step(self.shared(), now))
    }

    /// Takes one step of compaction in a simulated engine. Returns whether there was one.
    /// Maintenance starts it, and upkeep records what it does, so step that too.
    pub fn step_compaction(&self) -> bool {
        self.inner.workers.compactor.lock().step(self.shared())
    }

    /// Takes one step of the scrub in a simulated engine, at the time `now`. Returns whether there
    /// was one. Its [delay](EngineBuilder::scrub_delay) counts from the first call.
    pub fn step_scrub(&self, now: Duration) -> bool {
        self.inner.workers.scrubber.lock().step(self.shared(), now)
    }
}

impl Inner {
    /// Answers everyone who waits and closes every file, with no more writes.
    fn stop(&self) {
        let Workers {
            shared,
            committer,
            upkeep,
            compactor,
            ..
        } = &*self.workers;
        shared.stop(Error::Closed);
        self.workers.join(&self.threads);
        committer.lock().take();
        compactor.lock().abandon(shared);
        if let Some(mut upkeep) = upkeep.lock().take() {
            upkeep.abandon(shared);
        }
        // Once this returns, another engine may own the files.
        for log in shared.all_logs() {
            drop(log.files_stay.write());
            drop(log.writer.lock());
        }
        shared.files.clear();
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("dir", &self.dir())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
