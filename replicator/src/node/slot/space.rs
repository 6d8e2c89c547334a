//! Has the engine make a log's space on a thread of its own, so that no append waits for the disk
//! under the slot's lock.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use strandline_engine::{ReplicaLog, Ticket};

use super::Slot;

#[derive(Default)]
pub(super) enum Space {
    #[default]
    Unasked,
    Reserving {
        ticket: Ticket<()>,
        size: usize,
        since: Duration,
    },
    /// The next append of up to this size goes ahead. If the reservation has failed, it meets the cause itself.
    Ended(usize),
}

impl Space {
    /// How many bytes can be appended now, which are at least the `size` of the next batch. While
    /// this is pending, a step of the slot will follow.
    pub fn poll(&mut self, log: &ReplicaLog, size: usize, slot: &Arc<Slot>) -> Poll<usize> {
        loop {
            if self.reserving_since(slot).is_some() {
                return Poll::Pending;
            }
            let reserved = log.reserved_bytes();
            if reserved >= size || matches!(*self, Self::Ended(asked) if asked >= size) {
                *self = Self::Unasked;
                return Poll::Ready(reserved.max(size));
            }
            let (ticket, since) = (log.reserve(size), slot.context.now());
            *self = Self::Reserving {
                ticket,
                size,
                since,
            };
            // The replica is to notice if this takes too long.
            slot.wake_by_ref();
        }
    }

    pub fn reserving_since(&mut self, slot: &Arc<Slot>) -> Option<Duration> {
        let Self::Reserving {
            ticket,
            size,
            since,
        } = self
        else {
            return None;
        };
        if (Pin::new(ticket).poll(&mut Context::from_waker(&slot.waker()))).is_pending() {
            return Some(*since);
        }
        *self = Self::Ended(*size);
        // The ticket wakes nobody if it was resolved while it was polled.
        slot.wake_by_ref();
        None
    }
}
