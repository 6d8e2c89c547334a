//! The periodic pass over a volume's logs, for the work that time alone makes due.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::cleaner::Cleaner;
use super::queue::{Appends, IfMoved, JobQueue};
use super::retention::apply_retention;
use super::small::roll;
use crate::error::{Error, Result};
use crate::log::{LogState, Shedding};
use crate::task::{Notify, yield_now};
use crate::ticket::{self, Promise, Ticket};
use crate::volume::{Partition, Volume};

/// The logs looked at in one step. One with nothing due costs a lock, and no I/O.
const LOOKS_MAX: usize = 1024;
/// The jobs queued at one time, so that others do not wait behind a whole pass.
const JOBS_MAX: usize = 64;
const WAITERS_MAX: usize = 1 << 20;

pub(crate) struct Maintenance {
    volume: Arc<Volume>,
    jobs: Arc<JobQueue>,
    cleaner: Arc<Cleaner>,
    /// Those who have asked for a pass that has not begun.
    waiters: Mutex<Vec<Promise<()>>>,
    asked: Notify,
}

impl Maintenance {
    pub fn start(volume: &Arc<Volume>, jobs: &Arc<JobQueue>) -> Arc<Self> {
        let this = Arc::new(Self {
            volume: Arc::clone(volume),
            jobs: Arc::clone(jobs),
            cleaner: Cleaner::new(volume, jobs),
            waiters: Mutex::default(),
            asked: Notify::default(),
        });
        volume.io().events().detach(Arc::clone(&this).run());
        this
    }

    /// Resolves after a pass that begins from now on, and the compaction that it calls for.
    pub fn request(&self) -> Ticket<()> {
        let mut waiters = self.waiters.lock();
        let full = (waiters.len() >= WAITERS_MAX).then_some(Error::Busy);
        if let Some(refusal) = self.volume.check_open().err().or(full) {
            return Ticket::ready(Err(refusal));
        }
        let (promise, ticket) = ticket::pair();
        waiters.push(promise);
        self.asked.notify();
        ticket
    }

    async fn run(self: Arc<Self>) {
        let (volume, timers) = (&self.volume, self.volume.io().timers());
        let mut began = timers.now();
        loop {
            let due = began.saturating_add(volume.settings().maintenance_interval);
            timers.wait(&self.asked, due).await;
            let open = volume.check_open();
            let waiters = mem::take(&mut *self.waiters.lock());
            if let Err(reason) = open {
                return (waiters.into_iter()).for_each(|it| it.resolve(Err(reason.clone())));
            }
            let now = timers.now();
            if waiters.is_empty() && now < due {
                continue;
            }
            let elapsed = now.saturating_sub(began);
            began = began.max(now);
            let pass = Arc::clone(&self).pass(elapsed);
            let outcome = volume.executors().jobs().spawn(pass).await;
            let mut compacted = volume.logs();
            compacted.retain(|log| {
                let state = log.state();
                state.cleanup().may_compact(state.meta())
            });
            self.cleaner.order(compacted, waiters, &outcome);
        }
    }

    /// Gives each log its turn, and returns the first failure. `elapsed` is the time since the
    /// pass before.
    async fn pass(self: Arc<Self>, elapsed: Duration) -> Result<()> {
        let (mut queued, mut outcome) = (VecDeque::new(), Ok(()));
        for (index, log) in self.volume.logs().iter().enumerate() {
            if index % LOOKS_MAX == LOOKS_MAX - 1 {
                yield_now().await;
            }
            self.volume.check_open()?;
            expire_aside_files(log, elapsed);
            let now = self.volume.unix_millis();
            queued.extend(match log.update(|state| look_at(state, now)) {
                Some(Due::Retention) => {
                    Some(
                        self.jobs
                            .run(log, Appends::GoOn, IfMoved::Fail, apply_retention),
                    )
                }
                Some(Due::Roll) => Some(self.jobs.run(log, Appends::GoOn, IfMoved::Fail, roll)),
                None => None,
            });
            if let Some(oldest) = (queued.len() == JOBS_MAX)
                .then(|| queued.pop_front())
                .flatten()
            {
                outcome = outcome.and(heard(oldest.await));
            }
        }
        for job in queued {
            outcome = outcome.and(heard(job.await));
        }
        outcome
    }
}

fn heard(answer: Result<()>) -> Result<()> {
    match answer {
        Err(Error::Deleted { .. }) => Ok(()),
        answer => answer.inspect_err(|error| tracing::warn!(%error, "a log was not maintained")),
    }
}

enum Due {
    Retention,
    Roll,
}

/// Does what is due for one log in memory, at the time of day `now`. Returns the job that it needs.
fn look_at(state: &mut LogState, now: i64) -> Option<Due> {
    state.check_online().ok()?;
    let (meta, cleanup) = (state.meta(), state.cleanup());
    if cleanup.may_shed(meta, Shedding::Compaction) && !state.is_paused() {
        let deadline = (cleanup.removal_time(now)).saturating_sub(meta.config.producer_expiry_ms);
        state.edit_producers(|producers, settled| producers.expire(settled, now, deadline));
    }
    if state.meta().has_undated_segments() {
        state.edit_meta().date_segments(now);
    }
    let meta = state.meta();
    match state.cleanup().expired_end(meta, now, meta.high_watermark) {
        Some(_) => Some(Due::Retention),
        None => meta.is_roll_due(now).then_some(Due::Roll),
    }
}

/// An offline log keeps its files, which whoever repairs it may want.
fn expire_aside_files(log: &Arc<Partition>, elapsed: Duration) {
    if log.state().meta().aside.files.is_empty() {
        return;
    }
    // A truncation lists the files, and must not find one that is about to go.
    let _files = log.lock_files();
    let expired = log.update(|state| {
        state.check_online().ok()?;
        let age_max = state.cleanup().aside_age_max(state.meta());
        Some(state.age_aside_files(elapsed, age_max))
    });
    for name in expired.iter().flatten() {
        let path = log.dir().path().join(name);
        log.disk().expendable().forget(&path);
        let (file, name) = (path.display(), log.name());
        // One that stays, or that a crash brings back, is found again by the next opening.
        match log.disk().remove_file(&path) {
            Ok(()) => tracing::info!(log = %name, %file, "records kept aside have expired"),
            Err(error) => tracing::warn!(log = %name, %error, "an aside file stays"),
        }
    }
}
