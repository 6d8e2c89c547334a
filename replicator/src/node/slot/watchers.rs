//! Callers waiting for a partition to change.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use strandline_engine::Offset;

use super::{Answers, Slot};

/// What is worth waking a watcher for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Threshold {
    AnyStep,
    /// The high watermark reaches this, or reads are no longer served.
    Committed(Offset),
}

#[derive(Default)]
pub(super) struct Watchers {
    wakers: BTreeMap<(Threshold, u64), Waker>,
    count: u64,
}

impl Watchers {
    pub fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    /// Takes those whose threshold is met at this high watermark; all, for `None`.
    pub fn collect(&mut self, high_watermark: Option<Offset>, answers: &mut Answers) {
        while let Some(first) = self.wakers.first_entry()
            && high_watermark.is_none_or(|reached| first.key().0 <= Threshold::Committed(reached))
        {
            answers.wakers.push(first.remove());
        }
    }
}

/// One caller's place among a slot's watchers, given up when dropped.
pub struct Watch {
    slot: Arc<Slot>,
    key: Option<(Threshold, u64)>,
}

impl Watch {
    pub fn new(slot: &Arc<Slot>) -> Self {
        Self {
            slot: slot.clone(),
            key: None,
        }
    }

    /// Arm before looking, and no change can slip between the two.
    pub fn arm(&mut self, threshold: Threshold, waker: &Waker) {
        let mut state = self.slot.lock();
        let watchers = &mut state.watchers;
        watchers.count += 1;
        let key = (threshold, watchers.count);
        watchers.wakers.insert(key, waker.clone());
        let replaced = self
            .key
            .replace(key)
            .and_then(|key| watchers.wakers.remove(&key));
        drop(state);
        drop(replaced);
    }

    /// Waits until `look` finds something. It is called without the slot's lock.
    pub async fn until<T>(
        mut self,
        threshold: Threshold,
        mut look: impl FnMut() -> Option<T>,
    ) -> T {
        poll_fn(|context| {
            let found = look().or_else(|| {
                self.arm(threshold, context.waker());
                look()
            });
            found.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let waker = self
            .key
            .and_then(|key| self.slot.lock().watchers.wakers.remove(&key));
        drop(waker);
    }
}
