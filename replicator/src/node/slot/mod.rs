//! One partition on this node: its replica, its log, and whoever waits on them, under one lock.
//!
//! Epochs are checked under the lock that appends, so a deposed leader or a stale session can
//! never slip a batch in.

mod backlog;
mod disk;
mod drive;
mod herald;
mod read_ahead;
mod repairs;
mod requests;
mod shares;
mod waiters;
mod watchers;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};

use parking_lot::{Mutex, MutexGuard};
use strandline_engine::{DiskId, LogId, PartitionName, ReplicaLog, Shedding, Tombstones};

use self::backlog::Backlog;
use self::disk::Running;
use self::herald::Herald;
use self::read_ahead::ReadAhead;
use self::repairs::Repairs;
use self::requests::Requests;
use self::shares::Shares;

use self::waiters::Waiters;
use self::watchers::Watchers;
pub use self::watchers::{Office, Threshold, Watch};
use super::alarms::Alarm;
use super::driver::{Driver, Task};
use crate::error::Cause;
use crate::protocol::Replica;
use crate::store::Version;

pub struct Slot {
    pub name: PartitionName,
    /// Random, and fixed for the slot's life.
    pub number: u64,
    is_queued: AtomicBool,
    driver: Arc<dyn Driver>,
    state: Mutex<State>,
}

pub struct State {
    pub replica: Replica,
    pub log: Option<ReplicaLog>,
    pub waiters: Waiters,
    pub is_closed: bool,
    /// Which copy `log` is.
    disk: Option<DiskId>,
    watchers: Watchers,
    herald: Herald,
    read_ahead: ReadAhead,
    repairs: Repairs,
    requests: Requests,
    shares: Shares,
    running: Option<Running>,
    backlog: Backlog,
    alarm: Option<Alarm>,
    route: Option<LogId>,
}

impl Slot {
    pub(super) fn new(
        name: PartitionName,
        log: Option<ReplicaLog>,
        seed: u64,
        driver: Arc<dyn Driver>,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            replica: Replica::new(seed),
            log: None,
            disk: None,
            waiters: Waiters::default(),
            is_closed: false,
            watchers: Watchers::default(),
            herald: Herald::default(),
            read_ahead: ReadAhead::default(),
            repairs: Repairs::default(),
            requests: Requests::default(),
            shares: Shares::default(),
            running: None,
            backlog: Backlog::default(),
            alarm: None,
            route: None,
        });
        let is_queued = AtomicBool::new(false);
        let slot = Arc::new(Self {
            name,
            number: seed,
            is_queued,
            driver,
            state,
        });
        slot.lock().attach(log, &slot);
        slot
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn waker(self: &Arc<Self>) -> Waker {
        self.clone().into()
    }

    pub(super) fn close(self: &Arc<Self>) {
        let mut answers = Answers::default();
        let mut state = self.lock();
        state.is_closed = true;
        state.waiters.abandon(&Cause::Closed, &mut answers);
        state.requests.abandon(&mut answers);
        state.watchers.collect(None, &mut answers);
        state.attach(None, self);
        (state.running, state.backlog, state.shares, state.read_ahead) = Default::default();
        state.repairs = Repairs::default();
        drop(state);
        answers.give();
    }
}

impl State {
    fn attach(&mut self, log: Option<ReplicaLog>, slot: &Arc<Slot>) {
        // The log holds the slot's waker, and the slot the log.
        if let Some(former) = &self.log {
            former.watch(Waker::noop().clone());
            former.allow_shedding(Shedding::Nothing, Tombstones::Keep);
        }
        if let Some(log) = &log {
            log.watch(slot.waker());
        }
        self.disk = log.as_ref().map(|log| log.disk_id());
        self.log = log;
    }

    /// Whether nothing is left of a partition whose key was gone at `version`.
    pub(in crate::node) fn is_spent(&self, version: Version) -> bool {
        self.replica.record().is_none()
            && self.replica.version() <= version
            && !self.replica.is_proposing()
            && self.log.is_none()
            && self.running.is_none()
            && self.requests.is_empty()
    }
}

/// Waking a slot queues it for a step, once however often it is woken.
impl Wake for Slot {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_queued.swap(true, Ordering::AcqRel) {
            self.driver.schedule(Task::Step(self.clone()));
        }
    }
}

/// What callers are owed, given only once the lock is released: their wakers run their code,
/// and a woken thread's first act is often to take that lock.
#[derive(Default)]
struct Answers {
    writes: Vec<waiters::Outcome>,
    requests: Vec<requests::Outcome>,
    wakers: Vec<Waker>,
}

impl Answers {
    fn give(self) {
        // Watchers first, so that a writer who has its answer finds its write in a watch set.
        self.wakers.into_iter().for_each(Waker::wake);
        self.writes
            .into_iter()
            .for_each(|(promise, result)| promise.resolve(result));
        self.requests
            .into_iter()
            .for_each(|(promise, result)| promise.resolve(result));
    }
}
