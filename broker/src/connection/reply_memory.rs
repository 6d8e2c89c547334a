//! The memory of requests that have been read, until their replies are written.
//!
//! No stalled client or stuck partition may keep what a healthy one needs. So whatever waits for a
//! partition leaves part of its pool free, and a client that does not read its reply loses its
//! connection once memory is low.

use std::time::Duration;

use crate::memory::{MemoryPool, Permit};

/// While memory is low, a connection closes if it takes nothing of its reply for this long.
pub const STALL_MAX: Duration = Duration::from_secs(2);
/// What a connection may hold of either pool without a permit. It needs that for one request at
/// a time, so small requests pass whatever other clients do.
const RECORDS_ALLOWANCE_BYTES: usize = 64 << 10;
const OTHER_ALLOWANCE_BYTES: usize = 16 << 10;

pub struct ReplyMemory {
    /// For fetched records.
    records: MemoryPool,
    /// For long polls, writes that await their commit, and the rest of a reply.
    other: MemoryPool,
}

/// Leave to hold some bytes, until it is dropped.
#[derive(Default)]
pub struct Reservation(Option<Permit>);

impl ReplyMemory {
    pub fn new(bytes_each: usize) -> Self {
        Self {
            records: MemoryPool::new(bytes_each),
            other: MemoryPool::new(bytes_each),
        }
    }

    pub fn is_low(&self) -> bool {
        self.records.is_low() || self.other.is_low()
    }

    pub fn try_for_records(&self, bytes: usize) -> Option<Reservation> {
        reserve(bytes <= RECORDS_ALLOWANCE_BYTES, || {
            self.records.try_acquire(bytes)
        })
    }

    pub async fn for_records(&self, bytes: usize) -> Reservation {
        Reservation(Some(self.records.acquire(bytes).await))
    }

    /// A size of records that fits now. It is half of what is free, so that a client that has
    /// stopped reading leaves some for the next.
    pub fn spare_record_bytes(&self) -> usize {
        (self.records.free_bytes() / 2).max(RECORDS_ALLOWANCE_BYTES)
    }

    /// A fetch can do without waiting, so long polls are the first to be refused.
    pub fn try_for_long_poll(&self, bytes: usize) -> Option<Reservation> {
        reserve(bytes <= OTHER_ALLOWANCE_BYTES, || {
            self.other.try_acquire_leaving(bytes, 2)
        })
    }

    /// A connection can have many of these at once, so none is free.
    pub fn try_for_writes(&self, bytes: usize) -> Option<Reservation> {
        reserve(false, || self.other.try_acquire_leaving(bytes, 1))
    }

    pub fn try_for_reply(&self, bytes: usize) -> Option<Reservation> {
        reserve(bytes <= OTHER_ALLOWANCE_BYTES, || {
            self.other.try_acquire(bytes)
        })
    }
}

impl Reservation {
    /// Whether it takes from a pool, and not from its connection's allowance.
    pub fn is_pooled(&self) -> bool {
        self.0.is_some()
    }
}

fn reserve(is_free: bool, acquire: impl FnOnce() -> Option<Permit>) -> Option<Reservation> {
    match is_free {
        true => Some(Reservation(None)),
        false => acquire().map(Some).map(Reservation),
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn long_polls_leave_memory_for_writes_and_both_for_replies() {
        const PART: usize = 1 << 20;
        let memory = ReplyMemory::new(8 * PART);
        let polls = Vec::from_iter(iter::from_fn(|| memory.try_for_long_poll(PART)));
        assert!(!memory.is_low());
        let writes = Vec::from_iter(iter::from_fn(|| memory.try_for_writes(PART)));
        let replies = Vec::from_iter(iter::from_fn(|| memory.try_for_reply(PART)));
        assert_eq!([polls.len(), writes.len(), replies.len()], [6, 1, 1]);
        assert!(memory.is_low());
        assert!(memory.try_for_long_poll(OTHER_ALLOWANCE_BYTES).is_some());
        assert!(memory.try_for_reply(OTHER_ALLOWANCE_BYTES).is_some());
    }
}
