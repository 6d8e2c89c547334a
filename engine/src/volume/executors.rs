//! Where each kind of a volume's work runs. A disk that hangs holds up only its own threads.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_task::Runnable;
use parking_lot::Mutex;

use super::Volume;
use crate::error::Result;
use crate::fs::{Disk, IoQueue, Reactor};
use crate::task::{Executor, Supervisor, Threads};

const JOB_THREADS: usize = 4;
/// Enough for creations to share the device's flushes.
pub(super) const CREATION_THREADS: usize = 16;

pub(crate) struct Executors {
    supervisor: Arc<Supervisor>,
    io: IoQueue,
    jobs: Executor,
    creations: Executor,
    bulk: Executor,
    cleaner: Executor,
    /// Orders the steps on a simulated disk.
    rng: Mutex<fastrand::Rng>,
    disk: Disk,
    /// The steps that a simulated disk holds up, and until when.
    held: Mutex<Vec<(Duration, Runnable)>>,
}

impl Executors {
    pub(super) fn new(
        volume: &Weak<Volume>,
        disk: Disk,
        reactor: Option<Reactor>,
        seed: u64,
    ) -> Self {
        let failing = volume.clone();
        let supervisor =
            Supervisor::new(move || failing.upgrade().iter().for_each(|it| it.fail_on_panic()));
        let io = IoQueue::new(disk.clone(), reactor, &supervisor);
        let executor = |threads| match io.is_simulated() {
            true => Executor::new(Threads::Owner(Box::new(|| ())), &supervisor),
            false => Executor::new(threads, &supervisor),
        };
        let throttled = |name| Threads::Throttled {
            name,
            is_busy: Box::new(takes_appends(volume.clone())),
        };
        Self {
            jobs: executor(Threads::Pool {
                name: "strand-jobs",
                max: JOB_THREADS,
            }),
            creations: executor(Threads::Pool {
                name: "strand-create",
                max: CREATION_THREADS,
            }),
            bulk: executor(throttled("strand-bulk")),
            cleaner: executor(throttled("strand-cleaner")),
            rng: fastrand::Rng::with_seed(seed).into(),
            disk,
            held: Mutex::default(),
            io,
            supervisor,
        }
    }

    pub(super) fn io(&self) -> &IoQueue {
        &self.io
    }

    /// For jobs that somebody waits for. They may block.
    pub fn jobs(&self) -> &Executor {
        &self.jobs
    }

    /// For making the files of new logs. Thousands may come at once, and nothing else queues behind them.
    pub fn creations(&self) -> &Executor {
        &self.creations
    }

    /// For the long parts of jobs, in short steps: removing files, and reading whole logs.
    pub fn bulk(&self) -> &Executor {
        &self.bulk
    }

    /// For compaction, also in short steps.
    pub fn cleaner(&self) -> &Executor {
        &self.cleaner
    }

    /// Fails the volume if `work` panics.
    pub fn guard(&self, work: impl FnOnce()) {
        self.supervisor.guard(work);
    }

    pub(super) fn has_panicked(&self) -> bool {
        self.supervisor.has_panicked()
    }

    pub(super) fn start(&self) -> io::Result<()> {
        self.io.start()?;
        let others = [&self.jobs, &self.creations, &self.bulk, &self.cleaner];
        others.into_iter().try_for_each(Executor::start)
    }

    pub(super) fn stop(&self) {
        let others = [&self.jobs, &self.creations, &self.bulk, &self.cleaner];
        others.into_iter().for_each(Executor::stop);
        self.io.stop();
        self.release(Duration::MAX);
    }

    /// Runs `task` on the event loop, and waits for it.
    pub fn block_on(&self, task: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
        let mut ticket = self.io.events().spawn(task);
        while self.io.is_simulated() && (self.step() || self.release(Duration::MAX)) {
            if let Some(result) = ticket.try_take() {
                return result;
            }
        }
        ticket.blocking()
    }

    pub(super) fn wait_until_idle(&self) {
        Self::wait_until_all_idle(&[self]);
    }

    /// Their tasks may wait for one another.
    pub(super) fn wait_until_all_idle(all: &[&Self]) {
        let step = |it: &&Self| it.step() || it.step_cleaner() || it.release(Duration::MAX);
        match all.iter().all(|it| it.io.is_simulated()) {
            true => while all.iter().any(step) {},
            false => all.iter().for_each(|it| it.supervisor.wait_until_idle()),
        }
    }

    /// On a simulated disk, takes one step of any task but the cleaner's, if one is ready.
    pub fn step(&self) -> bool {
        let (events, blocking) = (self.io.events(), self.io.blocking());
        self.step_one_of(&[events, blocking, &self.jobs, &self.creations, &self.bulk])
    }

    pub fn step_cleaner(&self) -> bool {
        self.step_one_of(&[&self.cleaner])
    }

    /// When the first of the steps that are held up may go on.
    #[cfg(feature = "sim")]
    pub fn held_until(&self) -> Option<Duration> {
        self.held.lock().iter().map(|&(until, _)| until).min()
    }

    /// Lets the steps go on that were held up until `now`. Returns whether there were any.
    fn release(&self, now: Duration) -> bool {
        let is_due = |(until, _): &mut (Duration, _)| *until <= now;
        let due: Vec<_> = self.held.lock().extract_if(.., is_due).collect();
        let has_any = !due.is_empty();
        due.into_iter().for_each(|(_, step)| step.schedule());
        has_any
    }

    /// Any task may be passed over again and again, or be held up by the disk.
    fn step_one_of(&self, executors: &[&Executor]) -> bool {
        let now = self.io.timers().now();
        self.release(now);
        let ready = executors.iter().map(|executor| executor.ready_count());
        let Some(mut index) = self.rng.lock().choice(0..ready.sum()) else {
            return false;
        };
        for executor in executors {
            match index.checked_sub(executor.ready_count()) {
                Some(rest) => index = rest,
                None => {
                    match self.disk.hold_up() {
                        Some(span) => {
                            let step = executor.take(index).map(|step| (now + span, step));
                            self.held.lock().extend(step);
                        }
                        None => executor.run(index),
                    }
                    break;
                }
            }
        }
        true
    }
}

/// Says whether the volume has taken an append since it was last asked.
fn takes_appends(volume: Weak<Volume>) -> impl Fn() -> bool {
    let seen = AtomicU64::new(0);
    move || {
        let appends = volume.upgrade().map_or(0, |it| it.counters.appends.get());
        seen.swap(appends, Relaxed) != appends
    }
}
