//! One TCP connection as the node sees it: an outbox, and a window that its partitions share.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::context::NodeContext;
use super::driver::{Driver, Task};
use super::link::Link;
use super::slot::SlotId;
use crate::protocol::NodeId;
use crate::wire::{Frame, Hello, Place};

/// Up to this size, copying batches next to their head is cheaper than a slice of their own.
const INLINE_BYTES_MAX: usize = 2048;
/// Batches are views of the engine's cache, each of which keeps up to 4 MiB in use. Smaller ones than
/// this are copied when they have to wait for the peer.
const HELD_VIEW_BYTES_MIN: usize = 256 << 10;
/// How long news of a high watermark waits for a frame to travel with. Under load one always
/// comes, so a commit costs no system call and wakes no follower.
const NEWS_DELAY: Duration = Duration::from_millis(1);
/// What may be queued beyond the window before the peer is taken not to be reading.
const OVERDRAFT_BYTES: usize = 128 << 20;

/// Numbers a node's connections, from the oldest up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub(crate) u64);

pub struct Connection {
    id: ConnectionId,
    /// Whom this node dialled, and for which place in the link; `None` if it accepted the connection.
    dialled: Option<(NodeId, Place)>,
    /// Set once the peer has said who it is.
    hello: OnceLock<Hello>,
    link: OnceLock<Weak<Link>>,
    was_heard: AtomicBool,
    is_closed: AtomicBool,
    window_bytes: usize,
    driver: Arc<dyn Driver>,
    flow: Mutex<Flow>,
}

#[derive(Default)]
struct Flow {
    chunks: VecDeque<Bytes>,
    /// Encoded frames that come after `chunks`.
    tail: Vec<u8>,
    queued_bytes: usize,
    flush: Flush,
    has_timer: bool,
    /// Pushed and not yet acknowledged, over all partitions.
    in_flight_bytes: usize,
    /// The partitions waiting for room, served in turn.
    line: VecDeque<(SlotId, Waker)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Flush {
    #[default]
    Idle,
    Soon,
    Scheduled,
    /// The socket is full. The driver comes back by itself once it is not.
    Blocked,
}

/// Who it is with.
impl Connection {
    pub(super) fn new(
        id: ConnectionId,
        dialled: Option<(NodeId, Place)>,
        node: &NodeContext,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            dialled,
            hello: OnceLock::new(),
            link: OnceLock::new(),
            was_heard: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            window_bytes: node.config().connection_window_bytes,
            driver: node.driver().clone(),
            flow: Mutex::default(),
        })
    }

    pub fn id(&self) -> ConnectionId {
        self.id
    }

    /// Whom this node dialled; `None` if it accepted the connection.
    pub fn dialled(&self) -> Option<NodeId> {
        self.dialled.map(|(node, _)| node)
    }

    /// `None` until a peer that has dialled says so.
    pub fn place(&self) -> Option<Place> {
        let dialled = self.dialled.map(|(_, place)| place);
        dialled.or_else(|| Some(self.hello()?.place))
    }

    /// The shard whose thread serves it. A stranger is the first's.
    pub fn shard(&self) -> usize {
        self.place().map_or(0, Place::shard)
    }

    pub(super) fn hello(&self) -> Option<&Hello> {
        self.hello.get()
    }

    pub(super) fn set_hello(&self, hello: Hello) {
        self.hello.get_or_init(|| hello);
    }

    pub(super) fn link(&self) -> Option<Arc<Link>> {
        self.link.get()?.upgrade()
    }

    pub(super) fn set_link(&self, link: &Arc<Link>) {
        self.link.get_or_init(|| Arc::downgrade(link));
    }

    /// Notes that bytes have come.
    pub(super) fn note_heard(&self) {
        self.was_heard.store(true, Ordering::Relaxed);
    }

    /// Whether a peer that has said hello was heard since the last call.
    pub(super) fn take_heard(&self) -> bool {
        self.was_heard.swap(false, Ordering::Relaxed) && self.hello().is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    pub(super) fn close(self: &Arc<Self>) {
        self.is_closed.store(true, Ordering::Release);
        let _dropped_unlocked = mem::take(&mut *self.flow.lock());
        self.driver.schedule(Task::Close(self.clone()));
    }
}

/// The outbox.
impl Connection {
    pub(super) fn send(self: &Arc<Self>, frame: Frame, node: &NodeContext) {
        let mut flow = self.flow.lock();
        if self.is_closed() {
            return;
        }
        let before = flow.tail.len();
        let batches = frame.encode(&mut flow.tail);
        flow.queued_bytes += flow.tail.len() - before + batches.len();

        let mut is_urgent = true;
        if let Some(payload) = frame.payload() {
            is_urgent = !payload.is_empty() || !matches!(frame, Frame::Message(_));
            flow.push_payload(payload);
        }
        if is_urgent {
            self.schedule_flush(&mut flow);
        } else if flow.flush == Flush::Idle {
            flow.flush = Flush::Soon;
            if !mem::replace(&mut flow.has_timer, true) {
                drop(flow);
                let timers = node.timers_of(self.shard());
                timers.set(timers.now() + NEWS_DELAY, self.clone().into(), None);
            }
        }
    }

    fn schedule_flush(self: &Arc<Self>, flow: &mut Flow) {
        if flow.flush < Flush::Scheduled {
            flow.flush = Flush::Scheduled;
            self.driver.schedule(Task::Flush(self.clone()));
        }
    }

    /// Moves all that is queued to `out`, unless all of it can wait.
    pub fn take_outbox(&self, out: &mut VecDeque<Bytes>) {
        let mut flow = self.flow.lock();
        if flow.flush >= Flush::Scheduled {
            flow.seal_tail();
            out.append(&mut flow.chunks);
            (flow.queued_bytes, flow.flush) = (0, Flush::Idle);
            self.call_next(&flow);
        }
    }

    /// The socket had no room for `unsent`. The driver is not asked to flush again, and takes the
    /// outbox once it has sent that.
    pub fn handle_blocked(&self, unsent: &mut VecDeque<Bytes>) {
        let mut flow = self.flow.lock();
        if mem::replace(&mut flow.flush, Flush::Blocked) != Flush::Blocked {
            flow.chunks.iter_mut().for_each(copy_if_small);
            drop(flow);
            unsent.iter_mut().for_each(copy_if_small);
        }
    }

    /// Whether more than its window waits to be sent.
    pub(super) fn is_backed_up(&self) -> bool {
        self.flow.lock().queued_bytes > self.window_bytes
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        self.flow.lock().queued_bytes > self.window_bytes.saturating_add(OVERDRAFT_BYTES)
    }
}

/// The window.
impl Connection {
    /// What it has left for this partition: nothing while others wait before it.
    pub(super) fn room(&self, partition: SlotId) -> usize {
        let flow = self.flow.lock();
        let is_next = (flow.line.front()).is_none_or(|&(first, _)| first == partition);
        if is_next { self.free_bytes(&flow) } else { 0 }
    }

    /// Replaces one partition's share of the bytes in flight.
    pub(super) fn recharge(&self, before: usize, after: usize) {
        let mut flow = self.flow.lock();
        flow.in_flight_bytes = (flow.in_flight_bytes + after).saturating_sub(before);
        self.call_next(&flow);
    }

    pub(super) fn join_line(&self, partition: SlotId, waker: Waker) {
        let mut flow = self.flow.lock();
        if !self.is_closed() {
            flow.line.push_back((partition, waker));
            self.call_next(&flow);
        }
    }

    /// Leaves the line if at its head, and says whether the partition is now out of it.
    pub(super) fn leave_line(&self, partition: SlotId) -> bool {
        let mut flow = self.flow.lock();
        let left = (flow.line.pop_front_if(|(first, _)| *first == partition)).is_some();
        self.call_next(&flow);
        left || self.is_closed()
    }

    fn free_bytes(&self, flow: &Flow) -> usize {
        self.window_bytes
            .saturating_sub(flow.in_flight_bytes.max(flow.queued_bytes))
    }

    fn call_next(&self, flow: &Flow) {
        if let Some((_, waker)) = flow.line.front().filter(|_| self.free_bytes(flow) > 0) {
            waker.wake_by_ref();
        }
    }
}

impl Flow {
    fn push_payload(&mut self, payload: &Bytes) {
        if payload.len() <= INLINE_BYTES_MAX {
            return self.tail.extend_from_slice(payload);
        }
        self.seal_tail();
        let mut payload = payload.clone();
        if self.flush == Flush::Blocked {
            copy_if_small(&mut payload);
        }
        self.chunks.push_back(payload);
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.chunks.push_back(Bytes::copy_from_slice(&self.tail));
            self.tail.clear();
            self.tail.shrink_to(64 << 10);
        }
    }
}

fn copy_if_small(chunk: &mut Bytes) {
    if chunk.len() < HELD_VIEW_BYTES_MIN && !chunk.is_unique() {
        *chunk = Bytes::copy_from_slice(chunk);
    }
}

/// The timer for news that found no frame to travel with.
impl Wake for Connection {
    fn wake(self: Arc<Self>) {
        let mut flow = self.flow.lock();
        flow.has_timer = false;
        if flow.flush == Flush::Soon {
            self.schedule_flush(&mut flow);
        }
    }
}
