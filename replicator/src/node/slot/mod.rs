//! One partition on this node: its replica, its log, and whoever waits on them, under one lock.
//!
//! Epochs are checked under the lock that appends, so a deposed leader or a stale session can
//! never slip a batch in.

mod backlog;
mod disk;
mod drive;
mod hosting;
mod publisher;
mod read_ahead;
mod repairs;
mod requests;
mod shares;
mod space;
mod waiters;
mod watchers;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Wake, Waker};

use parking_lot::{Mutex, MutexGuard};
use strandline_engine::{DiskId, LogId, PartitionName, ReplicaLog, Shedding, Tombstones, wake_all};

use self::backlog::Backlog;
use self::disk::Running;
use self::drive::StepGuard;
use self::hosting::Hosting;
pub(super) use self::hosting::gives_part;
use self::publisher::EventPublisher;
pub(super) use self::publisher::publish_state;
use self::read_ahead::ReadAhead;
use self::repairs::Repairs;
use self::requests::Requests;
use self::shares::Shares;
use self::space::Space;
use self::waiters::Waiters;
use self::watchers::Watchers;
pub use self::watchers::{LeaderTerm, Threshold, Watch};
use super::cluster_state::ClusterSnapshot;
use super::context::NodeContext;
use super::driver::Task;
use super::routes::Routes;
use super::ticket::Ticket;
use super::timers::{Timer, Timers};
use crate::error::Cause;
use crate::protocol::{
    Body, Edit, LinkId, Message, NodeId, PartitionState, Replica, Standing, SwapResult,
};
use crate::store::{StoreError, SwapOutcome, Version};
use crate::wire::decode_state;

/// Tells a node's slots apart, and says which shard each is in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SlotId {
    /// The same on every node, so a leader and its followers keep to one connection.
    name_hash: u32,
    random: u32,
}

impl SlotId {
    pub fn shard(self, shards: usize) -> usize {
        // The high bits, as the low ones of a CRC follow the partition's number too closely.
        let mixed = self.name_hash.wrapping_mul(0x9e37_79b1);
        ((u64::from(mixed) * shards as u64) >> 32) as usize
    }
}

pub struct Slot {
    name: PartitionName,
    id: SlotId,
    is_step_queued: AtomicBool,
    is_stream_queued: AtomicBool,
    context: Arc<NodeContext>,
    routes: Arc<Routes>,
    state: Mutex<State>,
}

pub struct State {
    replica: Replica,
    log: Option<ReplicaLog>,
    waiters: Waiters,
    is_closed: bool,
    /// Which copy `log` is.
    disk: Option<DiskId>,
    watchers: Watchers,
    publisher: EventPublisher,
    read_ahead: ReadAhead,
    repairs: Repairs,
    requests: Requests,
    shares: Shares,
    running: Option<Running>,
    backlog: Backlog,
    space: Space,
    timer: Option<Timer>,
    hosting: Hosting,
    /// The version that it had when it last asked for a read of its key.
    refresh_of: Option<Version>,
    /// Tells a simulator's oracle which records a front-end has given up.
    #[cfg(feature = "sim")]
    asked_start: Option<(LogId, strandline_engine::Offset)>,
}

impl Slot {
    /// `known` is what the image held of the partition, which subscribers have heard of.
    pub(super) fn new(
        name: PartitionName,
        known: Option<(Version, PartitionState)>,
        context: Arc<NodeContext>,
        routes: Arc<Routes>,
    ) -> Arc<Self> {
        let (seed, log) = (context.fresh_seed(), context.storage().log(&name));
        let mut replica = Replica::new(seed);
        if let Some((version, record)) = known {
            replica.handle_record(version, Some(Arc::new(record)));
        }
        let state = Mutex::new(State {
            publisher: EventPublisher::knowing(replica.live_state().cloned()),
            replica,
            log: None,
            disk: None,
            waiters: Waiters::default(),
            is_closed: false,
            watchers: Watchers::default(),
            read_ahead: ReadAhead::default(),
            repairs: Repairs::default(),
            requests: Requests::default(),
            shares: Shares::default(),
            running: None,
            backlog: Backlog::default(),
            space: Space::default(),
            timer: None,
            hosting: Hosting::default(),
            refresh_of: None,
            #[cfg(feature = "sim")]
            asked_start: None,
        });
        let id = SlotId {
            name_hash: crc32c::crc32c(name.to_string().as_bytes()),
            random: seed as u32,
        };
        let slot = Arc::new(Self {
            name,
            id,
            is_step_queued: AtomicBool::new(false),
            is_stream_queued: AtomicBool::new(false),
            context,
            routes,
            state,
        });
        let mut state = slot.lock();
        state.attach(log, &slot);
        let (record, has_log) = (state.replica.record().cloned(), state.log.is_some());
        state.hosting.route(&slot, record.as_deref());
        state.hosting.review(&slot, record.as_deref(), has_log);
        drop(state);
        slot
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn name(&self) -> &PartitionName {
        &self.name
    }

    pub fn id(&self) -> SlotId {
        self.id
    }

    /// Those of its shard.
    pub fn timers(&self) -> &Arc<Timers> {
        (self.context).timers_of(self.id.shard(self.context.config().shards))
    }

    /// The cluster as this partition sees it now.
    pub fn cluster(&self) -> ClusterSnapshot {
        self.context.snapshot_for(self.id)
    }

    /// Steps a slot that was woken.
    pub fn step(self: &Arc<Self>) {
        self.is_step_queued.swap(false, Ordering::AcqRel);
        StepGuard::run(self, |guard| guard.drain_backlog());
    }

    /// Has it [stream](Self::stream) soon, as its log has grown, is durable further, or can be pushed.
    pub fn wake_stream(self: &Arc<Self>) {
        if !self.is_stream_queued.swap(true, Ordering::AcqRel) {
            self.context.driver().schedule(Task::Stream(self.clone()));
        }
    }

    /// Pushes, acknowledges and commits. Only a replica that is not steady takes a whole step for that.
    pub fn stream(self: &Arc<Self>) {
        self.is_stream_queued.swap(false, Ordering::AcqRel);
        StepGuard::stream_or_step(self, self.lock(), |_| {});
    }

    /// The same, for a thread that is not the pool's, which leaves any step to the pool. Returns
    /// false, and does nothing, if the slot is locked.
    pub fn try_stream(self: &Arc<Self>) -> bool {
        let Some(state) = self.state.try_lock() else {
            return false;
        };
        self.is_stream_queued.swap(false, Ordering::AcqRel);
        StepGuard::stream_or_wake(self, state);
        true
    }

    /// Queues an edit, which is only for the partition `log_id` and the version `as_of`, if they
    /// are given. The ticket resolves when it is in the store.
    pub fn request(
        self: &Arc<Self>,
        log_id: Option<LogId>,
        as_of: Option<Version>,
        edit: Edit,
    ) -> Ticket<()> {
        let (promise, ticket) = Ticket::promised(self.timers());
        let mut state = self.lock();
        if state.is_closed {
            promise.resolve(Err(Cause::Closed.into()));
        } else if let Err(promise) = state.requests.push(log_id, as_of, edit, promise) {
            promise.resolve(Err(Cause::Busy.into()));
        } else {
            self.wake_by_ref();
        }
        ticket
    }

    pub(super) fn deliver(self: &Arc<Self>, from: NodeId, link: LinkId, message: Message) {
        match message.body {
            Body::Push(_) | Body::Ack(_) => {
                StepGuard::stream_or_step(self, self.lock(), |guard| {
                    guard.deliver(from, link, message)
                });
            }
            _ => StepGuard::run(self, |guard| guard.deliver(from, link, message)),
        }
    }

    /// Takes in what the partition's key held at `version`.
    pub(super) fn observe(self: &Arc<Self>, version: Version, stored: Stored) {
        StepGuard::run(self, |guard| match stored {
            Stored::Absent => guard.state.replica.handle_record(version, None),
            Stored::Unreadable => guard.state.replica.handle_unreadable(version),
            Stored::State(record) => guard.state.replica.handle_record(version, Some(record)),
        });
    }

    /// Ends the slot of another node's partition, if only the caller holds it and it is idle.
    /// Returns the state to keep.
    pub(super) fn evict(
        self: &Arc<Self>,
        followed: Version,
    ) -> Option<(Version, Option<Arc<PartitionState>>)> {
        let mut state = self.lock();
        if !state.hosting.is_evictable() {
            return None;
        }
        if Arc::strong_count(self) > 1 || !state.is_idle(followed) {
            self.routes.note_evictable(&self.name);
            return None;
        }
        state.is_closed = true;
        state.hosting.route(self, None);
        Some((state.replica.version(), state.replica.record().cloned()))
    }

    pub(super) fn handle_swapped(self: &Arc<Self>, result: Result<SwapOutcome, StoreError>) {
        let (result, error) = match result {
            Ok(SwapOutcome::Applied(version)) => (SwapResult::Applied(version), None),
            Ok(SwapOutcome::Conflict(None)) => (SwapResult::Conflict(None), None),
            Ok(SwapOutcome::Conflict(Some(entry))) => {
                match Stored::decode(&self.name, Some(&entry.value)) {
                    Stored::State(record) => {
                        (SwapResult::Conflict(Some((entry.version, record))), None)
                    }
                    _ => (SwapResult::Unknown, None),
                }
            }
            Err(error) => (SwapResult::Unknown, Some(error)),
        };
        StepGuard::run(self, |guard| guard.settle(result, error));
    }

    /// Settles the swap that is yet to be sent as lost, if a state after `expected` has come.
    pub(super) fn withdraw_swap(self: &Arc<Self>, expected: Version) -> bool {
        let state = self.lock();
        let (version, record) = (state.replica.version(), state.replica.record().cloned());
        let is_outdated = version > expected && !state.replica.is_unreadable();
        drop(state);
        if is_outdated {
            let conflict = SwapResult::Conflict(record.map(|record| (version, record)));
            StepGuard::run(self, |guard| guard.settle(conflict, None));
        }
        is_outdated
    }

    /// Whether it has heard of no later state since it asked for a read.
    pub(super) fn awaits_refresh(&self) -> bool {
        let state = self.lock();
        state.refresh_of == Some(state.replica.version())
    }

    /// Whether a stopping node need wait for this partition no longer.
    pub(super) fn is_released(&self) -> bool {
        let state = self.lock();
        state.is_closed || (state.replica).is_released(self.context.id(), &self.cluster())
    }

    fn waker(self: &Arc<Self>) -> Waker {
        self.clone().into()
    }

    fn stream_waker(self: &Arc<Self>) -> Waker {
        Arc::new(StreamWaker(self.clone())).into()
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
        (state.repairs, state.space) = Default::default();
        drop(state);
        answers.give();
    }
}

impl State {
    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub fn log(&self) -> Option<&ReplicaLog> {
        self.log.as_ref()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn waiters(&self) -> &Waiters {
        &self.waiters
    }

    pub fn waiters_mut(&mut self) -> &mut Waiters {
        &mut self.waiters
    }

    #[cfg(feature = "sim")]
    pub fn asked_start(&self) -> Option<(LogId, strandline_engine::Offset)> {
        self.asked_start
    }

    #[cfg(feature = "sim")]
    pub fn note_asked_start(&mut self, log_id: LogId, start: strandline_engine::Offset) {
        let earlier = self.asked_start.filter(|&(own, _)| own == log_id);
        self.asked_start = earlier.max(Some((log_id, start)));
    }

    /// The disk has refused a producer's batch of `size` bytes.
    pub fn handle_disk_refused(&mut self, size: usize, slot: &Arc<Slot>) {
        self.replica.handle_disk_refused(size);
        slot.wake_by_ref();
    }

    /// Ready with how many bytes the log can take with no call to the file system, which are at least
    /// `size`. Otherwise the space is being made, and a step follows.
    pub fn poll_space(&mut self, size: usize, slot: &Arc<Slot>) -> Poll<usize> {
        match &self.log {
            Some(log) => self.space.poll(log, size, slot),
            None => Poll::Ready(usize::MAX),
        }
    }

    fn attach(&mut self, log: Option<ReplicaLog>, slot: &Arc<Slot>) {
        // The log holds the slot's waker, and the slot the log.
        if let Some(former) = &self.log {
            former.watch(Waker::noop().clone(), Waker::noop().clone());
            former.allow_shedding(Shedding::Nothing, Tombstones::Keep);
        }
        if let Some(log) = &log {
            log.watch(slot.stream_waker(), slot.waker());
        }
        self.disk = log.as_ref().map(|log| log.disk_id());
        self.log = log;
    }

    /// Whether it holds nothing but the partition's state, as of no later than `followed`.
    fn is_idle(&self, followed: Version) -> bool {
        self.replica.version() <= followed
            && self.replica.standing() == Standing::NotReplica
            && !self.replica.is_proposing()
            && self.running.is_none()
            && self.requests.is_empty()
    }
}

/// What a partition's key holds.
pub(super) enum Stored {
    Absent,
    Unreadable,
    State(Arc<PartitionState>),
}

impl Stored {
    pub fn decode(name: &PartitionName, value: Option<&[u8]>) -> Self {
        match value.map(decode_state) {
            None => Self::Absent,
            Some(Ok(record)) => Self::State(Arc::new(record)),
            Some(Err(error)) => {
                tracing::error!(%name, %error, "cannot read a record");
                Self::Unreadable
            }
        }
    }
}

/// Waking a slot queues it for a step, once however often it is woken.
impl Wake for Slot {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_step_queued.swap(true, Ordering::AcqRel) {
            self.context.driver().schedule(Task::Step(self.clone()));
        }
    }
}

struct StreamWaker(Arc<Slot>);

impl Wake for StreamWaker {
    fn wake(self: Arc<Self>) {
        self.0.wake_stream();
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
        wake_all(self.wakers);
        self.writes
            .into_iter()
            .for_each(|(promise, result)| promise.resolve(result));
        self.requests
            .into_iter()
            .for_each(|(promise, result)| promise.resolve(result));
    }
}
