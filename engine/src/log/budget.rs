//! Backpressure: how many bytes all logs together hold in memory, and who waits for room.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;

use parking_lot::Mutex;

/// Where a log's batches come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Producer,
    Leader,
}

/// A log's share of the budget.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    /// Bytes that are not durable yet.
    pub queued: usize,
    /// Those of them that came from leaders.
    pub copied: usize,
    /// Those of them up to `direct_sync_bytes`, so that no one log makes a backlog.
    pub backlog: usize,
    /// Bytes in the tail, durable or not.
    pub held: usize,
}

impl Usage {
    /// Copies go first: producers that crowded them out would cost this node its place in
    /// other leaders' ISRs. Producers keep a quarter, so that they always move.
    pub fn admits(self, origin: Origin, limit: usize) -> bool {
        let produced = self.queued.saturating_sub(self.copied);
        match origin {
            Origin::Leader => self.copied < limit,
            Origin::Producer => self.queued < limit || produced < limit.div_ceil(4),
        }
    }
}

#[derive(Default)]
pub(crate) struct Budget {
    queued: AtomicUsize,
    copied: AtomicUsize,
    backlog: AtomicUsize,
    held: AtomicUsize,
    /// Spares the lock while nobody waits.
    has_waiters: AtomicBool,
    waiters: Mutex<Vec<Waker>>,
}

impl Budget {
    pub fn total(&self) -> Usage {
        Usage {
            queued: self.queued.load(SeqCst),
            copied: self.copied.load(SeqCst),
            backlog: self.backlog.load(SeqCst),
            held: self.held.load(SeqCst),
        }
    }

    pub fn exchange(&self, old: Usage, new: Usage) {
        for (total, old, new) in [
            (&self.queued, old.queued, new.queued),
            (&self.copied, old.copied, new.copied),
            (&self.backlog, old.backlog, new.backlog),
            (&self.held, old.held, new.held),
        ] {
            if old != new {
                total.fetch_add(new.wrapping_sub(old), SeqCst);
            }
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
