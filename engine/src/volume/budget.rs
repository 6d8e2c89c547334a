//! Backpressure: how many bytes of a volume are not durable yet, and who waits for room.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;

use parking_lot::Mutex;

use crate::log::Origin;
use crate::wake::wake_all;

pub(super) struct Budget {
    limit: usize,
    queued: AtomicUsize,
    /// Those of them that came from leaders.
    copied: AtomicUsize,
    /// Spares the lock while nobody waits.
    has_waiters: AtomicBool,
    waiters: Mutex<Vec<Waker>>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            queued: 0.into(),
            copied: 0.into(),
            has_waiters: false.into(),
            waiters: Mutex::default(),
        }
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued.load(SeqCst)
    }

    /// Copies go first: producers that crowded them out would cost this node its place in
    /// other leaders' ISRs. Producers keep a quarter, so that they always move.
    pub fn admits(&self, origin: Origin) -> bool {
        let (queued, copied) = (self.queued_bytes(), self.copied.load(SeqCst));
        match origin {
            Origin::Leader => copied < self.limit,
            Origin::Producer => {
                queued < self.limit || queued.saturating_sub(copied) < self.limit.div_ceil(4)
            }
        }
    }

    /// Replaces one log's `old` bytes by its `new` ones.
    pub fn exchange(&self, old: (usize, Origin), new: (usize, Origin)) {
        let copied = |(bytes, origin)| if origin == Origin::Leader { bytes } else { 0 };
        for (total, old, new) in [
            (&self.queued, old.0, new.0),
            (&self.copied, copied(old), copied(new)),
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
            wake_all(waiters);
        }
    }
}
