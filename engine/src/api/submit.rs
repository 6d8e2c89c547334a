//! The first step of an append: waiting for room, and fixing the order.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::log::Log;
use crate::cork;
use crate::error::{Error, Result};
use crate::format::batch::Batch;
use crate::log::Appended;
use crate::ticket::Ticket;

/// Waits for room, then gives the batch its offsets. Dropping it before that writes nothing.
#[derive(Debug)]
#[must_use = "nothing is appended until this is awaited"]
pub struct Submit<'a> {
    pub(super) log: &'a Log,
    pub(super) batch: Batch,
}

impl Submit<'_> {
    /// Blocks this thread until the batch has its offsets.
    pub fn blocking(self) -> Result<Ticket<Appended>> {
        match self.log.try_submit(&self.batch) {
            Err(Error::Busy) => cork::lifted(|| pollster::block_on(self)),
            result => result,
        }
    }
}

impl Future for Submit<'_> {
    type Output = Result<Ticket<Appended>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            match self.log.try_submit(&self.batch) {
                Err(Error::Busy) => ready!(self.log.poll_room(context)),
                result => return Poll::Ready(result),
            }
        }
    }
}
