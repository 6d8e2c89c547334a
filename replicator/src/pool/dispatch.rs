//! The production [`Driver`]: a real clock, and a channel to each thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use async_task::Runnable;
use crossbeam_channel::{Receiver, Sender, select_biased, unbounded};
use mio::Poll;
use strandline_engine::cork;

use super::mailbox::{Job, Mailbox};
use crate::node::{Connection, Driver, Priority, ReadJob, Slot, StoreRequest, Task};
use crate::store::Swap;

/// How many reads may wait for a reader thread.
const READS_MAX: usize = 1 << 14;

/// Only callers' reads need a bound: a partition or connection is in any other channel a few times at most.
pub(super) struct Dispatch {
    origin: Instant,
    mailboxes: Vec<Arc<Mailbox>>,
    /// One of the node's threads has panicked.
    pub has_failed: AtomicBool,
    dials: Sender<(Arc<Connection>, String)>,
    swaps: Sender<(Swap, Priority)>,
    gets: Sender<String>,
    reads: Sender<ReadJob>,
    reads_ahead: Sender<ReadJob>,
    polls: Sender<Runnable>,
}

/// The other ends of a [`Dispatch`].
pub(super) struct Inboxes {
    pub workers: Vec<(Poll, Receiver<Job>)>,
    pub dials: Receiver<(Arc<Connection>, String)>,
    pub swaps: Receiver<(Swap, Priority)>,
    pub gets: Receiver<String>,
    pub reads: Reads,
    pub polls: Receiver<Runnable>,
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
            let (mailbox, poll, inbox) = Mailbox::new()?;
            mailboxes.push(mailbox);
            workers.push((poll, inbox));
        }
        let (dials, swaps, gets) = (unbounded(), unbounded(), unbounded());
        let (reads, reads_ahead, polls) = (unbounded(), unbounded(), unbounded());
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
                polls: polls.0,
            }),
            Inboxes {
                workers,
                dials: dials.1,
                swaps: swaps.1,
                gets: gets.1,
                polls: polls.1,
                reads: Reads {
                    for_followers: reads_ahead.1,
                    for_callers: reads.1,
                },
            },
        ))
    }

    /// A peer that has dialled may have more shards than this node.
    pub fn mailbox(&self, shard: usize) -> &Arc<Mailbox> {
        &self.mailboxes[shard % self.mailboxes.len()]
    }

    fn mailbox_of(&self, slot: &Slot) -> &Arc<Mailbox> {
        self.mailbox(slot.id().shard(self.mailboxes.len()))
    }

    pub fn stop_workers(&self) {
        for mailbox in &self.mailboxes {
            mailbox.post(Job::Stop);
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
            Task::Step(slot) => self.mailbox_of(&slot).post(Job::Step(slot)),
            // A corked thread does these two itself, once it has let go of its locks.
            Task::Stream(slot) if cork::is_held() => {
                let mailbox = self.mailbox_of(&slot).clone();
                cork::defer(move || mailbox.stream(slot));
            }
            Task::Flush(connection) if cork::is_held() => {
                let mailbox = self.mailbox(connection.shard()).clone();
                cork::defer(move || mailbox.flush(connection));
            }
            Task::Stream(slot) => self.mailbox_of(&slot).post(Job::Stream(slot)),
            Task::Flush(connection) => self
                .mailbox(connection.shard())
                .post(Job::Flush(connection)),
            Task::Close(connection) => self
                .mailbox(connection.shard())
                .post(Job::Close(connection.id())),
            Task::Dial(connection, address) => drop(self.dials.send((connection, address))),
            Task::Advance(shard) => self.mailbox(shard).post(Job::Wake),
            // A bounded channel would keep its jobs, and their callers waiting, after the node stops.
            Task::Read(_) if self.reads.len() >= READS_MAX => {}
            Task::Read(job) => drop(self.reads.send(job)),
            Task::ReadAhead(job) => drop(self.reads_ahead.send(job)),
            Task::Poll(ready) => drop(self.polls.send(ready)),
        }
    }

    fn busy_for(&self) -> Duration {
        let earliest = self.mailboxes.iter().filter_map(|it| it.busy_since()).min();
        earliest.map_or(Duration::ZERO, |since| self.now().saturating_sub(since))
    }

    fn request(&self, request: StoreRequest) {
        match request {
            StoreRequest::Swap(swap, priority) => drop(self.swaps.send((swap, priority))),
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
