//! The answering end of requests between nodes.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_channel::mpsc::UnboundedReceiver;
use futures_util::{Stream, StreamExt};

use super::connection::Connection;
use super::context::NodeContext;
use super::memory_pool::Permit;
use super::ticket::Promise;
use super::timers::Timers;
use crate::protocol::NodeId;
use crate::wire::{Frame, Outcome, REQUEST_BYTES_MAX};

/// A reply up to this size is queued even for a peer that is slow to read.
const SMALL_REPLY_BYTES: usize = 1 << 10;

/// The requests for one name on this node, from [`Replicator::serve`](crate::Replicator::serve).
/// Those that one node makes come in order. Dropping it frees the name.
#[must_use = "requests are refused once this is dropped"]
pub struct Service {
    requests: UnboundedReceiver<Request>,
    timers: Arc<Timers>,
}

impl Service {
    pub(super) fn new(requests: UnboundedReceiver<Request>, timers: Arc<Timers>) -> Self {
        Self { requests, timers }
    }

    /// The next request; `None` once the node has stopped. Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Option<Request> {
        self.requests.next().await
    }

    /// As [`recv`](Self::recv), but blocks this thread.
    pub fn recv_blocking(&mut self) -> Option<Request> {
        let timers = self.timers.clone();
        timers.block(|| pollster::block_on(self.recv()))
    }
}

impl Stream for Service {
    type Item = Request;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Request>> {
        self.requests.poll_next_unpin(context)
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").finish_non_exhaustive()
    }
}

/// A node's request. If it is dropped without a reply, its sender gets
/// [`Cause::NoReply`](crate::Cause::NoReply).
pub struct Request {
    from: NodeId,
    body: Bytes,
    caller: Option<Caller>,
    _permit: Permit,
}

impl Request {
    pub(super) fn new(from: NodeId, body: Bytes, caller: Caller, permit: Permit) -> Self {
        Self {
            from,
            body,
            caller: Some(caller),
            _permit: permit,
        }
    }

    /// The node that sent it.
    pub fn sender(&self) -> NodeId {
        self.from
    }

    /// What it says.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// Answers it, with at most 80 MiB. This never blocks.
    pub fn reply(mut self, body: impl Into<Bytes>) {
        let body = body.into();
        if let Some(caller) = self.caller.take_if(|_| body.len() <= REQUEST_BYTES_MAX) {
            caller.answer(Outcome::Answered, body);
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Some(caller) = self.caller.take() {
            caller.answer(Outcome::Dropped, Bytes::new());
        }
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Request({} bytes from node {})",
            self.body.len(),
            self.from
        )
    }
}

/// Where a reply goes.
pub(super) enum Caller {
    Local(NodeId, Promise<Bytes>),
    Peer {
        id: u64,
        connection: Arc<Connection>,
        context: Arc<NodeContext>,
    },
}

impl Caller {
    pub fn answer(self, outcome: Outcome, body: Bytes) {
        match self {
            Self::Local(node, promise) => promise.resolve(outcome.into_result(node, body)),
            Self::Peer {
                id,
                connection,
                context,
            } => {
                let (outcome, body) = match body.len() > SMALL_REPLY_BYTES {
                    true if connection.is_backed_up() => (Outcome::Dropped, Bytes::new()),
                    _ => (outcome, body),
                };
                connection.send(Frame::Reply { id, outcome, body }, &context);
            }
        }
    }
}
