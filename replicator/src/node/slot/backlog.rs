//! Holds a leader's pushes until the log has room for them.

use std::collections::VecDeque;
use std::task::{Context, Wake};

use strandline_engine::Error;

use super::drive::Visit;
use crate::protocol::{Body, LinkId, Message, NodeId, Replica};

/// Pushes that came while the log was busy, in order.
#[derive(Default)]
pub(super) struct Backlog {
    pushes: VecDeque<(NodeId, LinkId, Message)>,
    bytes: usize,
    /// The log has turned the first away. Trying again costs a checksum of all its batches.
    awaits_room: bool,
}

impl Visit<'_> {
    pub(super) fn deliver(&mut self, from: NodeId, link: LinkId, message: Message) {
        if !matches!(message.body, Body::Push(_)) {
            return self.turn(|replica, turn| replica.handle_message(from, link, message, turn));
        }
        let backlog = &mut self.state.backlog;
        if backlog.bytes > 2 * self.node.config().protocol.partition_window_bytes {
            // More than a leader's window allows. The next handshake picks up where the log ends.
            *backlog = Backlog::default();
            return self.turn(Replica::handle_append_failed);
        }
        backlog.bytes += size_of::<Message>() + batch_bytes(&message);
        backlog.pushes.push_back((from, link, message));
        self.drain_backlog();
    }

    pub(super) fn drain_backlog(&mut self) {
        if self.state.backlog.awaits_room && !self.poll_room() {
            return;
        }
        self.state.backlog.awaits_room = false;
        while let Some((from, link, message)) = self.state.backlog.pushes.front().cloned() {
            let bytes = size_of::<Message>() + batch_bytes(&message);
            self.turn(|replica, turn| replica.handle_message(from, link, message, turn));
            match self.append_error.take() {
                Some(Error::Busy) => {
                    self.state.backlog.awaits_room = true;
                    if self.poll_room() {
                        self.slot.wake_by_ref();
                    }
                    return;
                }
                Some(error) => {
                    let (node, partition) = (self.node.id(), &self.slot.name);
                    tracing::warn!(%node, %partition, %error, "cannot append the leader's records");
                    self.turn(Replica::handle_append_failed);
                }
                None => {}
            }
            self.state.backlog.pushes.pop_front();
            self.state.backlog.bytes -= bytes;
        }
    }

    /// Whether the log has room. If not, the slot is woken when it may have.
    fn poll_room(&self) -> bool {
        let waker = self.slot.waker();
        let log = self.state.log.as_ref();
        log.is_none_or(|log| {
            log.poll_room_to_copy(&mut Context::from_waker(&waker))
                .is_ready()
        })
    }
}

pub(super) fn batch_bytes(message: &Message) -> usize {
    match &message.body {
        Body::Push(push) => push.batches.len(),
        _ => 0,
    }
}
