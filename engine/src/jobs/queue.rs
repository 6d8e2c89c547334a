//! Runs the jobs of each partition one after another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::ids::PartitionName;
use crate::log::LogState;
use crate::ticket::{self, Ticket};
use crate::volume::{Partition, Volume};

/// Room for several jobs for each log of a full engine.
const JOBS_MAX: usize = 1 << 20;

/// What becomes of a log's appends from the moment that a job is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Appends {
    GoOn,
    Wait,
}

/// What becomes of a job whose log is moved to another volume before its turn.
#[derive(Clone, Copy)]
pub(crate) enum IfMoved {
    Follow,
    /// As if the log had been deleted.
    Fail,
}

/// It goes by names, so a log is created only once an earlier one of its name is gone.
#[derive(Default)]
pub(crate) struct JobQueue(Mutex<State>);

#[derive(Default)]
struct State {
    last: BTreeMap<PartitionName, LastJob>,
    /// The names whose unfinished jobs involve more than one volume.
    crossing: BTreeSet<PartitionName>,
    asked: u64,
    unfinished: usize,
}

struct LastJob {
    number: u64,
    volume: Arc<Volume>,
    is_over: Ticket<()>,
}

impl JobQueue {
    /// Queues a job for a log that exists.
    pub fn run<F: Future<Output = Result<()>> + Send + 'static>(
        self: &Arc<Self>,
        log: &Arc<Partition>,
        appends: Appends,
        if_moved: IfMoved,
        job: impl FnOnce(Arc<Partition>) -> F + Send + 'static,
    ) -> Ticket<()> {
        let pause = (appends == Appends::Wait).then(|| Pause::new(log));
        let find = move |log: &Arc<Partition>| match if_moved {
            IfMoved::Follow => Arc::clone(log.current()),
            IfMoved::Fail => Arc::clone(log),
        };
        let asked = find(log);
        let volume = Arc::clone(asked.volume());
        self.run_named(&volume, log.name(), async move {
            let (_pause, log) = (pause, find(&asked));
            check_usable(&log)?;
            if Arc::ptr_eq(&log, &asked) {
                return job(log).await;
            }
            let volume = Arc::clone(log.volume());
            volume.failure().cloned().map_or(Ok(()), Err)?;
            volume.executors().jobs().spawn(job(log)).await
        })
    }

    pub fn run_named<T: Send + 'static>(
        self: &Arc<Self>,
        volume: &Arc<Volume>,
        name: &PartitionName,
        job: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Ticket<T> {
        let ((is_over, over), (promise, ticket)) = (ticket::pair(), ticket::pair());
        let mut state = self.0.lock();
        let is_full = state.unfinished >= JOBS_MAX;
        if let Some(refusal) = volume.check_open().err().or(is_full.then_some(Error::Busy)) {
            drop(state);
            return Ticket::ready(Err(refusal));
        }
        (state.asked, state.unfinished) = (state.asked + 1, state.unfinished + 1);
        let number = state.asked;
        let last = LastJob {
            number,
            volume: Arc::clone(volume),
            is_over: over,
        };
        // A job on another disk that has failed may never end.
        let earlier = (state.last.insert(name.clone(), last))
            .filter(|it| Arc::ptr_eq(&it.volume, volume) || !it.volume.has_failed());
        if (earlier.as_ref()).is_some_and(|it| !Arc::ptr_eq(&it.volume, volume)) {
            state.crossing.insert(name.clone());
        }
        let (queue, name, own) = (Arc::clone(self), name.clone(), Arc::clone(volume));
        // Under the lock, so that a close which has seen the queue waits for this job.
        volume.executors().jobs().detach(async move {
            if let Some(earlier) = earlier {
                // Its outcome is its own caller's concern.
                let _ = earlier.is_over.await;
            }
            let outcome = match own.failure().cloned() {
                Some(reason) => {
                    drop(job);
                    Err(reason)
                }
                None => job.await,
            };
            queue.finish(&name, number);
            promise.resolve(outcome);
            is_over.resolve(Ok(()));
        });
        ticket
    }

    fn finish(&self, name: &PartitionName, number: u64) {
        let mut state = self.0.lock();
        state.unfinished -= 1;
        if (state.last.get(name)).is_some_and(|last| last.number == number) {
            state.last.remove(name);
            state.crossing.remove(name);
        }
    }

    /// Where the last job of this name runs, until that is over.
    pub fn volume_of(&self, name: &PartitionName) -> Option<Arc<Volume>> {
        let state = self.0.lock();
        state.last.get(name).map(|last| Arc::clone(&last.volume))
    }

    /// For a job that waits for another volume, or moves the log there, as the jobs behind it follow.
    pub fn note_crossing(&self, name: &PartitionName) {
        self.0.lock().crossing.insert(name.clone());
    }

    /// Whether a job on one volume may need another. Any job that was being queued meanwhile has
    /// been when this returns.
    pub fn has_crossing_jobs(&self) -> bool {
        !self.0.lock().crossing.is_empty()
    }
}

fn check_usable(log: &Partition) -> Result<()> {
    // A job could bring it back online.
    if log.volume().manifest().meta().is_arriving(log.id()) {
        let path = log.dir().path().to_owned();
        return Err(Error::MoveInDoubt { path });
    }
    let name = || log.name().clone();
    match log.state().is_deleted() {
        true => Err(Error::Deleted { name: name() }),
        false => Ok(()),
    }
}

/// Has a log refuse appends as busy, until it is dropped.
pub(super) struct Pause(Arc<Partition>);

impl Pause {
    pub fn new(log: &Arc<Partition>) -> Self {
        log.update_current(LogState::pause);
        Self(Arc::clone(log))
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.update_current(LogState::unpause);
    }
}
