//! What a node needs of whoever runs it: the pool in production, or a simulator.

use std::sync::Arc;
use std::time::Duration;

use async_task::Runnable;

use super::connection::Connection;
use super::slot::Slot;
use crate::store::Swap;

pub type ReadJob = Box<dyn FnOnce() + Send>;

/// Called from any thread, with the node's locks held, so it only queues.
pub trait Driver: Send + Sync {
    /// The time since a fixed origin. It never goes back.
    fn now(&self) -> Duration;
    fn schedule(&self, task: Task);
    fn request(&self, request: StoreRequest);
    /// Whether time stands still while a caller blocks.
    fn is_simulated(&self) -> bool {
        false
    }
    /// How long the slowest of its threads has been away from its tasks and sockets.
    fn busy_for(&self) -> Duration {
        Duration::ZERO
    }
}

pub enum Task {
    /// Call [`Slot::step`].
    Step(Arc<Slot>),
    /// Call [`Slot::stream`], or [`Slot::try_stream`] until that succeeds.
    Stream(Arc<Slot>),
    /// Send the connection's outbox.
    Flush(Arc<Connection>),
    /// Hang up.
    Close(Arc<Connection>),
    /// Connect to this address.
    Dial(Arc<Connection>, String),
    /// Call [`Node::advance`](super::Node::advance) for this shard, which may now be due sooner.
    Advance(usize),
    /// Run this where waiting for the disk holds up nothing else, or drop it if too many wait.
    Read(ReadJob),
    /// The same for a follower, whom commits may be waiting for: run it first, and never drop it.
    ReadAhead(ReadJob),
    /// Run this step of async work where it holds up no connection. Dropping it cancels the work.
    Poll(Runnable),
}

/// Something to ask of the metadata store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreRequest {
    /// Needs exactly one reply. No other swap of its key is requested until then.
    Swap(Swap, Priority),
    /// A read of this key, whose reply may be lost.
    Get(String),
}

/// Which swaps overtake which, when more wait than one call takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Its partition serves nothing until it lands, and the next candidate stands if it is late.
    Election,
    /// Any other change to a key that exists.
    Change,
    /// These come in thousands, and hold up no write.
    Creation,
}
