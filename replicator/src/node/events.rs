//! Tells subscribers how partitions change, within a bound.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use strandline_engine::{Epoch, PartitionName};

use crate::protocol::{NodeId, Role, Standing};

/// How many events a subscriber may leave unread.
const EVENTS_MAX: usize = 1 << 16;

/// A change, as this node has seen it. Those of one partition come in order.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is that of `Status` with its name")]
pub enum Event {
    /// This node has taken another role, or leads another epoch.
    Role {
        partition: PartitionName,
        role: Role,
        epoch: Option<Epoch>,
    },
    /// The partition has appeared, or has had an election, or its leader has given way.
    Leader {
        partition: PartitionName,
        leader: Option<NodeId>,
        epoch: Option<Epoch>,
    },
    /// The partition has appeared, or its in-sync replicas have changed.
    Isr {
        partition: PartitionName,
        isr: Vec<NodeId>,
    },
    /// The partition has appeared, or its replicas, min ISR, policy on unclean elections or log
    /// settings have changed.
    Settings { partition: PartitionName },
    /// This node's copy has become more or less trustworthy.
    Standing {
        partition: PartitionName,
        standing: Standing,
    },
    /// The partition has been deleted.
    Deleted { partition: PartitionName },
    /// The node has registered, or registered again, or its registration is gone.
    Node { node: NodeId },
    /// 65,536 events were left unread, and have been dropped. Look at every partition afresh.
    Missed,
}

/// A subscription, from [`Replicator::events`](crate::Replicator::events). The node never waits
/// for it: see [`Event::Missed`].
pub struct Events(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    waker: Option<Waker>,
    is_closed: bool,
}

impl Events {
    /// The next event; `None` once the node has stopped and all are read. Dropping the future
    /// loses nothing.
    pub async fn recv(&mut self) -> Option<Event> {
        poll_fn(|context| {
            let mut queue = self.0.lock();
            match queue.events.pop_front() {
                None if !queue.is_closed => {
                    let replaced = queue.waker.replace(context.waker().clone());
                    drop(queue);
                    drop(replaced);
                    Poll::Pending
                }
                event => Poll::Ready(event),
            }
        })
        .await
    }

    /// As [`recv`](Self::recv), but blocks this thread.
    pub fn recv_blocking(&mut self) -> Option<Event> {
        pollster::block_on(self.recv())
    }

    /// The next event, if there is one yet.
    pub fn try_recv(&mut self) -> Option<Event> {
        self.0.lock().events.pop_front()
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

#[derive(Default)]
pub struct Subscribers(Mutex<Roll>);

#[derive(Default)]
struct Roll {
    queues: Vec<Weak<Mutex<Queue>>>,
    is_closed: bool,
}

impl Subscribers {
    pub fn subscribe(&self) -> Events {
        let mut roll = self.0.lock();
        let queue = Arc::new(Mutex::new(Queue {
            is_closed: roll.is_closed,
            ..Queue::default()
        }));
        roll.queues.retain(|queue| queue.strong_count() > 0);
        roll.queues.push(Arc::downgrade(&queue));
        Events(queue)
    }

    /// Leaves the waking to the caller, who holds a lock.
    pub(super) fn publish(&self, event: &Event, wakers: &mut Vec<Waker>) {
        for queue in self.0.lock().queues.iter().filter_map(Weak::upgrade) {
            let mut queue = queue.lock();
            if queue.events.len() >= EVENTS_MAX {
                queue.events = [Event::Missed].into();
            }
            queue.events.push_back(event.clone());
            wakers.extend(queue.waker.take());
        }
    }

    pub(super) fn close(&self) {
        let queues = {
            let mut roll = self.0.lock();
            roll.is_closed = true;
            std::mem::take(&mut roll.queues)
        };
        for queue in queues.iter().filter_map(Weak::upgrade) {
            queue.lock().is_closed = true;
            let waker = queue.lock().waker.take();
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn a_subscriber_that_falls_behind_is_told_so_and_holds_up_no_other() {
        let subscribers = Subscribers::default();
        let (mut slow, mut quick) = (subscribers.subscribe(), subscribers.subscribe());
        let event = |index: usize| Event::Deleted {
            partition: PartitionName::new("orders", index as u32).unwrap(),
        };
        for index in 0..=EVENTS_MAX {
            subscribers.publish(&event(index), &mut Vec::new());
            assert_eq!(quick.try_recv(), Some(event(index)));
        }
        subscribers.close();
        let unread: Vec<_> = iter::from_fn(|| slow.recv_blocking()).collect();
        assert_eq!(unread, [Event::Missed, event(EVENTS_MAX)]);
    }
}
