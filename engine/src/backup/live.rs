//! Backs up a running engine.
//!
//! A pass takes one [snapshot](super::snapshot) of all the logs, syncs them, and links or copies their
//! files up to there while they go on. If a job has changed a file that the pass needed, all the logs
//! get a new snapshot and another pass, which keeps what is still good.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::log_copy::{LogCopy, Original};
use super::snapshot::{self, LogSnapshot, Snapshot};
use super::target::{Purpose, Target};
use super::{Summary, not_copied};
use crate::error::Result;
use crate::ids::{DiskId, Offset, PartitionName};
use crate::jobs::{self, Appends, IfMoved, JobQueue};
use crate::recovery::remove_log_dir;
use crate::task::yield_now;
use crate::ticket::{self, Promise, Ticket};
use crate::volume::manifest::Ownership;
use crate::volume::{Partition, Volume};

/// After this many passes have been overtaken, each log's jobs wait until the next has copied it.
const OVERTAKEN_MAX: usize = 2;

type Logs = Vec<Arc<Partition>>;

pub(crate) struct Live {
    /// The volume whose threads do the work.
    pub home: Arc<Volume>,
    pub jobs: Arc<JobQueue>,
    /// The engine's logs by name, unless a volume has stopped. It takes no log's lock.
    pub logs: Box<dyn Fn() -> Result<Logs> + Send + Sync>,
    pub is_wanted: Box<dyn Fn(&PartitionName) -> bool + Send + Sync>,
    pub dir: PathBuf,
    pub id: DiskId,
    pub ownership: Ownership,
}

type Copies = BTreeMap<PartitionName, LogCopy>;
type Holds = BTreeMap<PartitionName, Hold>;

/// A log whose jobs wait until this is dropped.
struct Hold {
    log: Arc<Partition>,
    _until: Promise<()>,
}

impl Live {
    pub fn start(self) -> Ticket<Summary> {
        let home = Arc::clone(&self.home);
        home.executors().bulk().spawn(async move {
            let (outcome, dir) = (self.run().await, self.dir.display());
            match &outcome {
                Ok(summary) => tracing::info!(%dir, logs = summary.logs, "made a backup"),
                Err(error) => tracing::warn!(%dir, %error, "a backup has failed"),
            }
            outcome
        })
    }

    async fn run(&self) -> Result<Summary> {
        self.home.check_open()?;
        let mut target = Target::begin(self.home.disk(), &self.dir)?;
        match self.fill(&mut target).await {
            Ok(summary) => target.complete(Purpose::Backup).map(|()| summary),
            Err(error) => {
                target.discard();
                Err(error)
            }
        }
    }

    async fn fill(&self, target: &mut Target) -> Result<Summary> {
        let (mut copies, mut snapshot) = (Copies::new(), Snapshot::new());
        for overtaken in 0.. {
            let (next, holds) = self.take_snapshot(overtaken >= OVERTAKEN_MAX).await?;
            for (name, copy) in &mut copies {
                let both = snapshot.get(name).zip(next.get(name));
                copy.forget_below(
                    both.map_or(snapshot::BEYOND, |(old, new)| old.changed_until(new)),
                );
            }
            snapshot = next;
            if self.pass(target, &snapshot, &mut copies, holds).await? {
                break;
            }
        }

        let mut summary = Summary::default();
        for (name, copy) in &copies {
            match snapshot.get(name) {
                Some(taken) => {
                    target.add(copy.describe(taken.meta().clone()))?;
                    copy.count_in(&mut summary);
                }
                None => remove_log_dir(target.disk(), &target.log_dir(name))?,
            }
            yield_now().await;
        }
        let ownership = Ownership {
            set: None,
            ..self.ownership.clone()
        };
        target.write_manifest(self.id, ownership).map(|()| summary)
    }

    /// With `holds_jobs`, every log of the snapshot comes with a hold.
    async fn take_snapshot(&self, holds_jobs: bool) -> Result<(Snapshot, Holds)> {
        let list = || -> Result<Logs> {
            let logs = (self.logs)()?;
            Ok(logs.iter().map(|log| Arc::clone(log.current())).collect())
        };
        loop {
            let all = list()?;
            let mut wanted = all.clone();
            wanted.retain(|log| (self.is_wanted)(log.name()));
            let holds = match holds_jobs {
                true => self.hold(&wanted).await,
                false => Holds::new(),
            };
            let is_current = || {
                Ok(list()?
                    .iter()
                    .map(Arc::as_ptr)
                    .eq(all.iter().map(Arc::as_ptr)))
            };
            let is_held = |it: &LogSnapshot| {
                (holds.get(it.log().name())).is_some_and(|hold| Arc::ptr_eq(&hold.log, it.log()))
            };
            if let Some(snapshot) = snapshot::take(&wanted, is_current)?
                && (!holds_jobs || snapshot.values().all(is_held))
            {
                return Ok((snapshot, holds));
            }
            drop(holds);
            yield_now().await;
        }
    }

    /// Waits for the jobs that each log has. One that has been deleted meanwhile gets no hold.
    async fn hold(&self, logs: &[Arc<Partition>]) -> Holds {
        // All are queued before any is awaited, so two backups cannot wait for each other.
        let mut asked = Vec::new();
        for log in logs {
            let ((promise, begun), (release, until)) = (ticket::pair(), ticket::pair::<()>());
            let queue = Arc::clone(&self.jobs);
            let job = move |log: Arc<Partition>| async move {
                // It may wait for the logs of other volumes, which a close must know.
                queue.note_crossing(log.name());
                log.volume().check_open()?;
                promise.resolve(Ok(log));
                let _ = until.await;
                Ok(())
            };
            drop(self.jobs.run(log, Appends::GoOn, IfMoved::Follow, job));
            asked.push((begun, release));
        }
        let mut holds = Holds::new();
        for (begun, _until) in asked {
            if let Ok(log) = begun.await {
                holds.insert(log.name().clone(), Hold { log, _until });
            }
        }
        holds
    }

    /// Returns whether `copies` now have all of `snapshot`. If not, they are still nearer to the next.
    async fn pass(
        &self,
        target: &mut Target,
        snapshot: &Snapshot,
        copies: &mut Copies,
        mut holds: Holds,
    ) -> Result<bool> {
        // All at once, so that they share their syncs. Each records its log too, or a crash could
        // make a segment that is sealed in the snapshot the active one again.
        let flush = |log: &Arc<Partition>| match holds.contains_key(log.name()) {
            true => (log.volume().executors().jobs()).spawn(jobs::flush(Arc::clone(log))),
            false => (self.jobs).run(log, Appends::GoOn, IfMoved::Fail, jobs::flush),
        };
        let flushes = Vec::from_iter(snapshot.values().map(LogSnapshot::log).map(flush));
        let (mut outcome, is_held) = (Ok(true), !holds.is_empty());
        for ((name, taken), flushed) in snapshot.iter().zip(flushes) {
            // A hold must outlast the flush that is done in its turn, even after a failure.
            if outcome.is_err() && !is_held {
                break;
            }
            let (flushed, _hold) = (flushed.await, holds.remove(name));
            let Ok(was_whole) = outcome else { continue };
            let copy = copies.entry(name.clone());
            let copy = copy.or_insert_with(|| LogCopy::new(target, name));
            let filled = match flushed {
                Ok(()) => self.copy_log(target, taken, copy).await,
                Err(error) => Err(error),
            };
            // Asked after the last link is made, so a later truncation is sure to see that link.
            let changed = match is_held {
                true => Offset::ZERO,
                false => taken.changed_so_far(),
            };
            outcome = match filled {
                Ok(read_from) if changed <= read_from => Ok(was_whole),
                Err(cause) if changed == Offset::ZERO => Err(not_copied(name, cause)),
                _ => {
                    copy.forget_below(changed);
                    Ok(false)
                }
            };
        }
        outcome
    }

    async fn copy_log(
        &self,
        target: &mut Target,
        taken: &LogSnapshot,
        copy: &mut LogCopy,
    ) -> Result<Offset> {
        let (source, meta) = (taken.log(), taken.meta());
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
        copy.fill(target, &original, meta, check).await
    }
}
