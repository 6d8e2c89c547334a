//! Backs up a running engine.
//!
//! A short job syncs each log and takes a snapshot of its metadata. The files are then linked or
//! copied while the log goes on. If another job has changed them meanwhile, the log gets a new
//! snapshot and another pass, which keeps what is still good.

use std::path::PathBuf;
use std::sync::Arc;

use super::log_copy::{LogCopy, Original};
use super::target::{Purpose, Target};
use super::{Summary, not_copied};
use crate::error::{Error, Result};
use crate::ids::{DiskId, Offset};
use crate::jobs::{Appends, IfMoved, JobQueue};
use crate::log::meta::LogMeta;
use crate::recovery::remove_log_dir;
use crate::ticket::{self, Promise, Ticket};
use crate::volume::manifest::Ownership;
use crate::volume::{Partition, Volume};

/// After this many passes have been overtaken, the log's other jobs wait for the next.
const OVERTAKEN_MAX: usize = 2;

pub(crate) struct Live {
    /// The volume whose threads do the work.
    pub home: Arc<Volume>,
    pub jobs: Arc<JobQueue>,
    pub dir: PathBuf,
    pub id: DiskId,
    pub ownership: Ownership,
}

/// A log at one moment, all of it synced and recorded.
struct Snapshot {
    log: Arc<Partition>,
    meta: LogMeta,
    repairs: usize,
}

/// A job that takes a [`Snapshot`].
struct Asked {
    job: Ticket<()>,
    snapshot: Ticket<Snapshot>,
}

impl Live {
    pub fn start(self, logs: Vec<Arc<Partition>>) -> Ticket<Summary> {
        let home = Arc::clone(&self.home);
        home.executors().bulk().spawn(async move {
            let (outcome, dir) = (self.run(logs).await, self.dir.display());
            match &outcome {
                Ok(summary) => tracing::info!(%dir, logs = summary.logs, "made a backup"),
                Err(error) => tracing::warn!(%dir, %error, "a backup has failed"),
            }
            outcome
        })
    }

    async fn run(&self, logs: Vec<Arc<Partition>>) -> Result<Summary> {
        self.home.check_open()?;
        let mut target = Target::begin(self.home.disk(), &self.dir)?;
        match self.fill(&mut target, logs).await {
            Ok(summary) => target.complete(Purpose::Backup).map(|()| summary),
            Err(error) => {
                target.discard();
                Err(error)
            }
        }
    }

    async fn fill(&self, target: &mut Target, logs: Vec<Arc<Partition>>) -> Result<Summary> {
        // All at once, so that they are close in time and share their syncs.
        let asked = Vec::from_iter(logs.iter().map(|log| self.ask(log, None)));
        let mut summary = Summary::default();
        for (log, asked) in logs.iter().zip(asked) {
            match self.add_log(target, log, asked).await {
                Ok(copy) => copy.count_in(&mut summary),
                Err(Error::Deleted { .. }) => {
                    remove_log_dir(target.disk(), &target.log_dir(log.name()))?;
                }
                Err(cause) => return Err(not_copied(log.name(), cause)),
            }
        }
        let ownership = Ownership {
            set: None,
            ..self.ownership.clone()
        };
        target.write_manifest(self.id, ownership).map(|()| summary)
    }

    async fn add_log(
        &self,
        target: &mut Target,
        log: &Arc<Partition>,
        asked: Asked,
    ) -> Result<LogCopy> {
        let (mut copy, mut snapshot) = (LogCopy::new(target, log.name()), asked.take().await?);
        let (mut overtaken, mut hold) = (0, None::<Promise<()>>);
        loop {
            let (source, mut meta) = (&snapshot.log, snapshot.meta.clone());
            let original = Original {
                disk: source.disk(),
                dir: source.dir().path(),
                linkable_below: meta.active.base,
            };
            let check = || {
                self.home.check_open()?;
                source.volume().check_open()?;
                source.state().check_online()
            };
            let filled = copy.fill(target, &original, &mut meta, check).await;
            // Asked after the last link is made, so a later truncation is sure to see that link.
            if hold.is_some() || !snapshot.is_overtaken() {
                return filled.and_then(|()| target.add(meta)).map(|()| copy);
            }
            overtaken += 1;
            let until;
            (hold, until) = (overtaken == OVERTAKEN_MAX).then(ticket::pair).unzip();
            let next = self.ask(log, until).take().await?;
            copy.forget_below(next.changed_below(&snapshot));
            snapshot = next;
        }
    }

    /// The log's later jobs wait `until` that ticket's promise is dropped.
    fn ask(&self, log: &Arc<Partition>, until: Option<Ticket<()>>) -> Asked {
        let (promise, snapshot) = ticket::pair();
        let job = move |log| async move {
            promise.resolve(Ok(Snapshot::take(log).await?));
            if let Some(until) = until {
                let _ = until.await;
            }
            Ok(())
        };
        let job = self.jobs.run(log, Appends::GoOn, IfMoved::Follow, job);
        Asked { job, snapshot }
    }
}

impl Asked {
    async fn take(self) -> Result<Snapshot> {
        match self.snapshot.await {
            Ok(snapshot) => Ok(snapshot),
            // Only the job knows why it gave none.
            Err(unanswered) => self.job.await.and(Err(unanswered)),
        }
    }
}

impl Snapshot {
    async fn take(log: Arc<Partition>) -> Result<Self> {
        log.flush().await?;
        let (meta, repairs) = {
            let state = log.state();
            state.check_online()?;
            if let Some(damage) = state.health().damage {
                return Err(damage.into());
            }
            (state.snapshot(), state.repaired().len())
        };
        // Or a crash could make a segment that is sealed here the active one again.
        log.record().await?;
        Ok(Self { log, meta, repairs })
    }

    /// Whether a job may have removed or changed one of its files.
    fn is_overtaken(&self) -> bool {
        let layout = |meta: &LogMeta| (meta.generation, meta.compacted.swaps, meta.first_base());
        let state = self.log.state();
        state.check_online().is_err()
            || state.is_changing_files()
            || state.repaired().len() != self.repairs
            || layout(state.meta()) != layout(&self.meta)
    }

    /// The segments from this offset on have only grown since `earlier`.
    fn changed_below(&self, earlier: &Self) -> Offset {
        let (compacted, before) = (self.meta.compacted, &earlier.meta);
        if !Arc::ptr_eq(&self.log, &earlier.log)
            || (self.meta.generation, self.repairs) != (before.generation, earlier.repairs)
        {
            Offset::new(u64::MAX)
        } else if compacted.swaps != before.compacted.swaps {
            compacted.goal.max(compacted.clean_to)
        } else {
            Offset::ZERO
        }
    }
}
