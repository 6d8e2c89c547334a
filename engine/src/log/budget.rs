//! Backpressure: how many bytes all logs together hold in memory, and who waits for room.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;

use parking_lot::Mutex;

/// A log's share of the budget.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    /// Bytes that are not durable yet.
    pub queued: usize,
    /// Bytes in the tail, durable or not.
    pub held: usize,
}

#[derive(Default)]
pub(crate) struct Budget {
    queued: AtomicUsize,
    held: AtomicUsize,
    /// Spares the lock while nobody waits.
    has_waiters: AtomicBool,
    waiters: Mutex<Vec<Waker>>,
}

impl Budget {
    pub fn total(&self) -> Usage {
        Usage {
            queued: self.queued.load(SeqCst),
            held: self.held.load(SeqCst),
        }
    }

    pub fn exchange(&self, old: Usage, new: Usage) {
        if old != new {
            self.queued
                .fetch_add(new.queued.wrapping_sub(old.queued), SeqCst);
            self.held.fetch_add(new.held.wrapping_sub(old.held), SeqCst);
        }
    }

    /// The caller must look for room once more after this, or it may miss its wake-up.
    pub fn wait_for_room(&self, waker: &Waker) {
        let mut waiters = self.waiters.lock();
        if !waiters
            .iter()
            .rev()
            .take(64)
            .any(|known| known.will_wake(waker))
        {
            waiters.push(waker.clone());
        }
        self.has_waiters.store(true, SeqCst);
    }

    pub fn announce_room(&self) {
        if self.has_waiters.load(SeqCst) && self.has_waiters.swap(false, SeqCst) {
            let waiters = std::mem::take(&mut *self.waiters.lock());
            waiters.into_iter().for_each(Waker::wake);
        }
    }
}
