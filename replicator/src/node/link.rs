//! A connection as the node sees it: an outbox, and a window that its partitions share.

use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::driver::{Driver, Task};
use super::timers::Timers;
use crate::protocol::{Heartbeat, LinkId, NodeId};
use crate::wire::{Frame, Hello};

/// Up to this size, copying batches next to their head is cheaper than a slice of their own.
const INLINE_BYTES_MAX: usize = 2048;
/// How long news of a high watermark waits for a frame to travel with. Under load one always
/// comes, so a commit costs no system call and wakes no follower.
const NEWS_DELAY: Duration = Duration::from_millis(1);
/// What may be queued beyond the window before the peer is taken not to be reading.
const OVERDRAFT_BYTES: usize = 128 << 20;

pub struct Link {
    pub id: LinkId,
    /// Whom this node dialled; `None` if it accepted the connection.
    pub dialled: Option<NodeId>,
    /// Set once the peer has said who it is.
    pub hello: OnceLock<Hello>,
    pub peer_is_stopping: AtomicBool,
    /// The peer's latest.
    pub heartbeat: Mutex<Option<Heartbeat>>,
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
    /// The partitions waiting for room, by number, served in turn.
    line: VecDeque<(u64, Waker)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Flush {
    #[default]
    Idle,
    Soon,
    Scheduled,
}

impl Link {
    pub fn new(
        id: LinkId,
        dialled: Option<NodeId>,
        window_bytes: usize,
        driver: Arc<dyn Driver>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            dialled,
            hello: OnceLock::new(),
            peer_is_stopping: AtomicBool::new(false),
            heartbeat: Mutex::default(),
            was_heard: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            window_bytes,
            driver,
            flow: Mutex::default(),
        })
    }

    pub fn send(self: &Arc<Self>, frame: Frame, timers: &Timers) {
        let mut flow = self.flow.lock();
        if self.is_closed() {
            return;
        }
        let before = flow.tail.len();
        let batches = frame.encode(&mut flow.tail);
        flow.queued_bytes += flow.tail.len() - before + batches.len();

        let mut is_urgent = true;
        if let Frame::Message(message) = &frame
            && let Some(payload) = message.body.payload()
        {
            is_urgent = !payload.is_empty();
            if payload.len() <= INLINE_BYTES_MAX {
                flow.tail.extend_from_slice(payload);
            } else {
                flow.seal_tail();
                flow.chunks.push_back(payload.clone());
            }
        }
        if is_urgent {
            self.schedule_flush(&mut flow);
        } else if flow.flush == Flush::Idle {
            flow.flush = Flush::Soon;
            if !mem::replace(&mut flow.has_timer, true) {
                drop(flow);
                timers.set(timers.now() + NEWS_DELAY, self.clone().into(), None);
            }
        }
    }

    fn schedule_flush(self: &Arc<Self>, flow: &mut Flow) {
        if mem::replace(&mut flow.flush, Flush::Scheduled) != Flush::Scheduled {
            self.driver.schedule(Task::Flush(self.clone()));
        }
    }

    /// Moves all that is queued to `out`. A driver that cannot send it all calls this again
    /// when it has, and is not asked to flush meanwhile.
    pub fn take_outbox(&self, out: &mut VecDeque<Bytes>) {
        let mut flow = self.flow.lock();
        flow.seal_tail();
        out.append(&mut flow.chunks);
        (flow.queued_bytes, flow.flush) = (0, Flush::Idle);
        self.call_next(&flow);
    }

    /// Whether more than its window waits to be sent.
    pub(super) fn is_backed_up(&self) -> bool {
        self.flow.lock().queued_bytes > self.window_bytes
    }

    /// Notes that bytes have come.
    pub fn note_heard(&self) {
        self.was_heard.store(true, Ordering::Relaxed);
    }

    /// Whether a peer that has said hello was heard since the last call.
    pub(super) fn take_heard(&self) -> bool {
        self.was_heard.swap(false, Ordering::Relaxed) && self.hello.get().is_some()
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        self.flow.lock().queued_bytes > self.window_bytes.saturating_add(OVERDRAFT_BYTES)
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    pub(super) fn close(self: &Arc<Self>) {
        self.is_closed.store(true, Ordering::Release);
        *self.flow.lock() = Flow::default();
        self.driver.schedule(Task::Flush(self.clone()));
    }

    /// What the window has left for this partition: nothing while others wait before it.
    pub(super) fn room(&self, partition: u64) -> usize {
        let flow = self.flow.lock();
        let is_next = flow
            .line
            .front()
            .is_none_or(|&(first, _)| first == partition);
        if is_next { self.free_bytes(&flow) } else { 0 }
    }

    /// Replaces one partition's share of the bytes in flight.
    pub(super) fn recharge(&self, before: usize, after: usize) {
        let mut flow = self.flow.lock();
        flow.in_flight_bytes = (flow.in_flight_bytes + after).saturating_sub(before);
        self.call_next(&flow);
    }

    pub(super) fn join_line(&self, partition: u64, waker: Waker) {
        let mut flow = self.flow.lock();
        if !self.is_closed() {
            flow.line.push_back((partition, waker));
            self.call_next(&flow);
        }
    }

    /// Leaves the line if at its head, and says whether the partition is now out of it.
    pub(super) fn leave_line(&self, partition: u64) -> bool {
        let mut flow = self.flow.lock();
        let left = flow
            .line
            .pop_front_if(|(first, _)| *first == partition)
            .is_some();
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
    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.chunks.push_back(Bytes::copy_from_slice(&self.tail));
            self.tail.clear();
            self.tail.shrink_to(64 << 10);
        }
    }
}

/// The timer for news that found no frame to travel with.
impl Wake for Link {
    fn wake(self: Arc<Self>) {
        let mut flow = self.flow.lock();
        flow.has_timer = false;
        if flow.flush == Flush::Soon {
            self.schedule_flush(&mut flow);
        }
    }
}
