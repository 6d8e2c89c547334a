//! Writes that are in the log and not yet answered.

use std::cell::{Cell, OnceCell};
use std::collections::VecDeque;
use std::time::Duration;

use strandline_engine::{Appended, Offset};

use super::Answers;
use crate::error::{Cause, Error, Result};
use crate::node::ticket::Promise;
use crate::protocol::Extent;

/// With the high watermark stuck, nothing else would bound them. Each queue has this many
/// places, so that writes which cannot commit do not keep out those which need not.
const WAITERS_MAX: usize = 1 << 16;
/// How far one partition's writers can run ahead of its followers, however many they are.
const UNCOMMITTED_BYTES_MAX: usize = 64 << 20;

pub(super) type Outcome = (Promise<Appended>, Result<Appended>);

/// They belong to the epoch being led. Later, their offsets may hold another's records.
#[derive(Default)]
pub struct Waiters {
    durable: Queue,
    committed: Queue,
    unconfirmed_since: OnceCell<Duration>,
}

#[derive(Default)]
struct Queue {
    /// In the order of their offsets.
    writes: VecDeque<Write>,
    bytes: usize,
    /// When it first had no room for a write, unless it has released one since.
    full_since: Cell<Option<Duration>>,
}

struct Write {
    appended: Appended,
    bytes: usize,
    promise: Promise<Appended>,
}

impl Waiters {
    /// If no more writes may wait for the disk, since when that has been so. The engine bounds
    /// their bytes.
    pub fn durable_full_since(&self, now: impl FnOnce() -> Duration) -> Option<Duration> {
        self.durable.full_since(usize::MAX, now)
    }

    /// If no more writes may wait for a commit, since when that has been so.
    pub fn committed_full_since(&self, now: impl FnOnce() -> Duration) -> Option<Duration> {
        self.committed.full_since(UNCOMMITTED_BYTES_MAX, now)
    }

    /// When a write first had to wait for this epoch's leader to be confirmed.
    pub fn unconfirmed_since(&self, now: impl FnOnce() -> Duration) -> Duration {
        *self.unconfirmed_since.get_or_init(now)
    }

    pub fn count(&self) -> usize {
        self.durable.writes.len() + self.committed.writes.len()
    }

    pub fn until_durable(&mut self, appended: Appended, bytes: usize, promise: Promise<Appended>) {
        self.durable.push(appended, bytes, promise);
    }

    pub fn until_committed(
        &mut self,
        appended: Appended,
        bytes: usize,
        promise: Promise<Appended>,
    ) {
        self.committed.push(appended, bytes, promise);
    }

    pub(super) fn release(&mut self, extent: Extent, answers: &mut Answers) {
        self.durable.release(extent.durable_end, answers);
        self.committed.release(extent.high_watermark, answers);
    }

    pub(super) fn abandon(&mut self, cause: &Cause, answers: &mut Answers) {
        let Self {
            durable, committed, ..
        } = std::mem::take(self);
        let unknown = |write: Write| (write.promise, Err(Error::Unconfirmed(cause.clone())));
        let writes = durable.writes.into_iter().chain(committed.writes);
        answers.writes.extend(writes.map(unknown));
    }
}

impl Queue {
    fn full_since(&self, bytes_max: usize, now: impl FnOnce() -> Duration) -> Option<Duration> {
        let is_full = self.writes.len() >= WAITERS_MAX || self.bytes >= bytes_max;
        let since = is_full.then(|| self.full_since.get().unwrap_or_else(now));
        self.full_since.set(since);
        since
    }

    /// Only a retry, which has the offsets of its first try, does not go last.
    fn push(&mut self, appended: Appended, bytes: usize, promise: Promise<Appended>) {
        let is_earlier = |other: &Write| other.appended.end_offset <= appended.end_offset;
        let place = match self.writes.back().is_none_or(is_earlier) {
            true => self.writes.len(),
            false => self.writes.partition_point(is_earlier),
        };
        self.bytes += bytes;
        self.writes.insert(
            place,
            Write {
                appended,
                bytes,
                promise,
            },
        );
    }

    fn release(&mut self, end: Offset, answers: &mut Answers) {
        while let Some(write) = (self.writes).pop_front_if(|write| write.appended.end_offset <= end)
        {
            self.bytes -= write.bytes;
            self.full_since.set(None);
            answers.writes.push((write.promise, Ok(write.appended)));
        }
    }
}
