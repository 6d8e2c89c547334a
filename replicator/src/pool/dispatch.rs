//! The production [`Driver`]: a real clock, and a channel to each thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, select_biased, unbounded};
use mio::{Poll, Token};
use parking_lot::Mutex;

use crate::node::{Driver, Link, ReadJob, Slot, StoreRequest, Task};
use crate::store::Swap;
use crate::transport::Stream;

pub(super) const DOORBELL: Token = Token(usize::MAX);
/// How many reads may wait for a reader thread.
const READS_MAX: usize = 1 << 14;

pub(super) enum Job {
    Step(Arc<Slot>),
    Flush(Arc<Link>),
    Adopt(Arc<Link>, Stream),
    /// Go round the loop once.
    Nudge,
    Stop,
}

/// Only callers' reads need a bound: a partition or link is in any other channel a few times at most.
pub(super) struct Dispatch {
    origin: Instant,
    pub mailboxes: Vec<Mailbox>,
    /// One of the node's threads has panicked.
    pub has_failed: AtomicBool,
    dials: Sender<(Arc<Link>, String)>,
    swaps: Sender<Swap>,
    gets: Sender<String>,
    reads: Sender<ReadJob>,
    reads_ahead: Sender<ReadJob>,
}

pub(super) struct Mailbox {
    jobs: Sender<Job>,
    doorbell: mio::Waker,
    /// The worker may be waiting for its sockets. A busy one is sent jobs with no system call.
    pub is_asleep: AtomicBool,
    /// When the worker began its present round, unless it is waiting.
    pub busy_since: Mutex<Option<Duration>>,
}

/// The other ends of a [`Dispatch`].
pub(super) struct Inboxes {
    pub workers: Vec<(Poll, Receiver<Job>)>,
    pub dials: Receiver<(Arc<Link>, String)>,
    pub swaps: Receiver<Swap>,
    pub gets: Receiver<String>,
    pub reads: Reads,
}

/// What the reader threads share.
#[derive(Clone)]
pub(super) struct Reads {
    for_followers: Receiver<ReadJob>,
    for_callers: Receiver<ReadJob>,
}

impl Reads {
    /// Followers go first, since the high watermark may be waiting for one.
    pub fn next(&self, stop: &Receiver<()>) -> Option<ReadJob> {
        select_biased! {
            recv(stop) -> _ => None,
            recv(self.for_followers) -> job => job.ok(),
            recv(self.for_callers) -> job => job.ok(),
        }
    }
}

impl Dispatch {
    pub fn new(threads: usize) -> io::Result<(Arc<Self>, Inboxes)> {
        let (mut mailboxes, mut workers) = (Vec::new(), Vec::new());
        for _ in 0..threads {
            let (poll, (jobs, inbox)) = (Poll::new()?, unbounded());
            let doorbell = mio::Waker::new(poll.registry(), DOORBELL)?;
            mailboxes.push(Mailbox {
                jobs,
                doorbell,
                is_asleep: AtomicBool::new(false),
                busy_since: Mutex::default(),
            });
            workers.push((poll, inbox));
        }
        let (dials, swaps, gets) = (unbounded(), unbounded(), unbounded());
        let (reads, reads_ahead) = (unbounded(), unbounded());
        let origin = Instant::now();
        Ok((
            Arc::new(Self {
                origin,
                mailboxes,
                has_failed: AtomicBool::new(false),
                dials: dials.0,
                swaps: swaps.0,
                gets: gets.0,
                reads: reads.0,
                reads_ahead: reads_ahead.0,
            }),
            Inboxes {
                workers,
                dials: dials.1,
                swaps: swaps.1,
                gets: gets.1,
                reads: Reads {
                    for_followers: reads_ahead.1,
                    for_callers: reads.1,
                },
            },
        ))
    }

    /// Jobs with the same `affinity` go to the same worker, in order.
    pub fn post(&self, affinity: u64, job: Job) {
        self.mailboxes[affinity as usize % self.mailboxes.len()].post(job);
    }

    pub fn stop_workers(&self) {
        for mailbox in &self.mailboxes {
            mailbox.post(Job::Stop);
        }
    }
}

impl Mailbox {
    pub fn post(&self, job: Job) {
        if self.jobs.send(job).is_ok()
            && self.is_asleep.swap(false, Ordering::SeqCst)
            && let Err(error) = self.doorbell.wake()
        {
            tracing::error!(%error, "cannot wake a worker");
        }
    }
}

// A send fails only once the node has stopped, when there is nothing left to do.
impl Driver for Dispatch {
    fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    fn schedule(&self, task: Task) {
        match task {
            Task::Step(slot) => self.post(slot.number(), Job::Step(slot)),
            Task::Flush(link) => self.post(link.id.get(), Job::Flush(link)),
            Task::Dial(link, address) => drop(self.dials.send((link, address))),
            Task::Advance => self.post(0, Job::Nudge),
            // A bounded channel would keep its jobs, and their callers waiting, after the node stops.
            Task::Read(_) if self.reads.len() >= READS_MAX => {}
            Task::Read(job) => drop(self.reads.send(job)),
            Task::ReadAhead(job) => drop(self.reads_ahead.send(job)),
        }
    }

    fn busy_for(&self) -> Duration {
        let began = |mailbox: &Mailbox| *mailbox.busy_since.lock();
        let earliest = self.mailboxes.iter().filter_map(began).min();
        earliest.map_or(Duration::ZERO, |since| self.now().saturating_sub(since))
    }

    fn request(&self, request: StoreRequest) {
        match request {
            StoreRequest::Swap(swap) => drop(self.swaps.send(swap)),
            StoreRequest::Get(key) => drop(self.gets.send(key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_is_read_for_first_however_many_callers_wait() {
        let (dispatch, inboxes) = Dispatch::new(1).unwrap();
        for _ in 0..READS_MAX {
            dispatch.schedule(Task::Read(Box::new(|| {})));
        }
        let (done, is_done) = unbounded();
        dispatch.schedule(Task::ReadAhead(Box::new(move || done.send(()).unwrap())));
        inboxes.reads.next(&crossbeam_channel::never()).unwrap()();
        assert_eq!(is_done.try_recv(), Ok(()));
    }
}
