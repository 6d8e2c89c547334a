//! The memory of requests that have been read, until their replies are written.
//!
//! No stalled client or stuck partition may keep what a healthy one needs. So each use leaves part
//! of the pool to the more urgent ones, and a client that does not read its reply loses its
//! connection once memory is low.

use std::time::Duration;

use tokio::time::sleep;

use crate::memory::{MemoryPool, Permit};

/// While memory is low, a connection closes if it takes nothing of its reply for this long.
pub const STALL_MAX: Duration = Duration::from_secs(2);
/// What a connection may hold without a permit. It needs that for one request at a time, so small
/// requests pass whatever other clients do.
const RECORDS_ALLOWANCE_BYTES: usize = 64 << 10;
const OTHER_ALLOWANCE_BYTES: usize = 16 << 10;
/// The eighths of the pool that each use leaves free. A fetch can do without waiting, and a write
/// can keep its request's memory instead.
const LEFT_BY_LONG_POLLS: usize = 4;
const LEFT_BY_WRITES: usize = 3;
const LEFT_WHEN_LOW: usize = 2;
const LEFT_BY_RECORDS: usize = 1;
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub struct ReplyMemory(MemoryPool);

/// Leave to hold some bytes, until it is dropped.
#[derive(Default)]
pub struct Reservation(Option<Permit>);

impl ReplyMemory {
    pub fn new(bytes: usize) -> Self {
        Self(MemoryPool::new(bytes))
    }

    /// Long polls and writes alone cannot make it so.
    pub fn is_low(&self) -> bool {
        self.0.free_bytes_leaving(LEFT_WHEN_LOW) == 0
    }

    pub fn try_for_records(&self, bytes: usize) -> Option<Reservation> {
        self.reserve(
            bytes <= RECORDS_ALLOWANCE_BYTES,
            self.of_one_reply(bytes, LEFT_BY_RECORDS),
            LEFT_BY_RECORDS,
        )
    }

    /// It does not queue at the pool, where it would keep what is free from the more urgent uses.
    pub async fn for_records(&self, bytes: usize) -> Reservation {
        loop {
            match self.try_for_records(bytes) {
                Some(reservation) => return reservation,
                None => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    /// A size of records that fits now. It is half of what is free, so that a client that has
    /// stopped reading leaves some for the next.
    pub fn spare_record_bytes(&self) -> usize {
        (self.0.free_bytes_leaving(LEFT_BY_RECORDS) / 2).max(RECORDS_ALLOWANCE_BYTES)
    }

    pub fn try_for_long_poll(&self, bytes: usize) -> Option<Reservation> {
        self.reserve(bytes <= OTHER_ALLOWANCE_BYTES, bytes, LEFT_BY_LONG_POLLS)
    }

    /// A connection can have many of these at once, so none is free.
    pub fn try_for_writes(&self, bytes: usize) -> Option<Reservation> {
        self.reserve(false, bytes, LEFT_BY_WRITES)
    }

    pub fn try_for_reply(&self, bytes: usize) -> Option<Reservation> {
        self.reserve(
            bytes <= OTHER_ALLOWANCE_BYTES,
            self.of_one_reply(bytes, 0),
            0,
        )
    }

    /// One that is too large for what is free takes all of that, if it is a quarter of the pool. So
    /// any reply fits beside all that waits, but hardly two such at once.
    fn of_one_reply(&self, bytes: usize, eighths_left: usize) -> usize {
        bytes.min(
            self.0
                .free_bytes_leaving(eighths_left)
                .max(self.0.size() / 4),
        )
    }

    fn reserve(&self, is_free: bool, bytes: usize, eighths_left: usize) -> Option<Reservation> {
        match is_free {
            true => Some(Reservation(None)),
            false => self
                .0
                .try_acquire_leaving(bytes, eighths_left)
                .map(Some)
                .map(Reservation),
        }
    }
}

impl Reservation {
    /// Whether it takes from the pool, and not from its connection's allowance.
    pub fn is_pooled(&self) -> bool {
        self.0.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn each_use_leaves_memory_for_the_more_urgent_ones() {
        const PART: usize = 1 << 20;
        let memory = ReplyMemory::new(8 * PART);
        let fill = |reserve: fn(&ReplyMemory, usize) -> _| {
            Vec::from_iter(iter::from_fn(|| reserve(&memory, PART)))
        };
        let (polls, writes) = (
            fill(ReplyMemory::try_for_long_poll),
            fill(ReplyMemory::try_for_writes),
        );
        assert!(!memory.is_low());
        assert!(memory.try_for_records(100 * PART).is_some());
        let (records, replies) = (
            fill(ReplyMemory::try_for_records),
            fill(ReplyMemory::try_for_reply),
        );
        assert_eq!(
            [&polls, &writes, &records, &replies].map(Vec::len),
            [4, 1, 2, 1]
        );
        assert!(memory.is_low());
        assert!(memory.try_for_long_poll(OTHER_ALLOWANCE_BYTES).is_some());
        assert!(memory.try_for_reply(OTHER_ALLOWANCE_BYTES).is_some());
    }
}
