//! Writes that are in the log and not yet answered.

use std::collections::VecDeque;

use strandline_engine::{Appended, Offset};

use super::Answers;
use crate::error::{Cause, Error, Result};
use crate::node::ticket::Promise;
use crate::protocol::Extent;

/// With the high watermark stuck, nothing else would bound them. Each queue has this many
/// places, so that writes which cannot commit do not keep out those which need not.
const WAITERS_MAX: usize = 1 << 16;

pub(super) type Outcome = (Promise<Appended>, Result<Appended>);
type Queue = VecDeque<(Appended, Promise<Appended>)>;

/// They belong to the epoch being led. Later, their offsets may hold another's records.
#[derive(Default)]
pub struct Waiters {
    durable: Queue,
    committed: Queue,
}

impl Waiters {
    pub fn has_room_until_durable(&self) -> bool {
        self.durable.len() < WAITERS_MAX
    }

    pub fn has_room_until_committed(&self) -> bool {
        self.committed.len() < WAITERS_MAX
    }

    pub fn count(&self) -> usize {
        self.durable.len() + self.committed.len()
    }

    pub fn until_durable(&mut self, appended: Appended, promise: Promise<Appended>) {
        enqueue(&mut self.durable, appended, promise);
    }

    pub fn until_committed(&mut self, appended: Appended, promise: Promise<Appended>) {
        enqueue(&mut self.committed, appended, promise);
    }

    pub(super) fn release(&mut self, extent: Extent, answers: &mut Answers) {
        release(&mut self.durable, extent.durable_end, answers);
        release(&mut self.committed, extent.high_watermark, answers);
    }

    pub(super) fn abandon(&mut self, cause: &Cause, answers: &mut Answers) {
        let Self { durable, committed } = std::mem::take(self);
        let unknown = |(_, promise)| (promise, Err(Error::Unconfirmed(cause.clone())));
        answers
            .writes
            .extend(durable.into_iter().chain(committed).map(unknown));
    }
}

/// Keeps the queue in the order of offsets. Only a retry, which has those of its first try, does
/// not go last.
fn enqueue(queue: &mut Queue, appended: Appended, promise: Promise<Appended>) {
    let is_earlier = |(other, _): &(Appended, _)| other.end_offset <= appended.end_offset;
    match queue.back().is_none_or(is_earlier) {
        true => queue.push_back((appended, promise)),
        false => queue.insert(queue.partition_point(is_earlier), (appended, promise)),
    }
}

fn release(queue: &mut Queue, end: Offset, answers: &mut Answers) {
    while let Some((appended, promise)) = queue.pop_front_if(|(write, _)| write.end_offset <= end) {
        answers.writes.push((promise, Ok(appended)));
    }
}
