//! Callers waiting for a partition to change.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use strandline_engine::{Epoch, LogId, Offset};

use super::{Answers, Slot};
use crate::protocol::Replica;

/// What is worth waking a watcher for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Threshold {
    /// The node has another [`LeaderTerm`], or begins or ceases to serve reads.
    Leadership,
    /// Anything that a reader can see has changed.
    News,
    AnyStep,
    /// The high watermark reaches this, or reads are no longer served.
    Committed(Offset),
}

/// A node's part in a partition. Every change ends its readers' waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LeaderTerm {
    epoch: Option<(LogId, Option<Epoch>)>,
    pub leads: bool,
}

impl LeaderTerm {
    pub fn of(replica: &Replica) -> Self {
        Self {
            epoch: replica.record().map(|record| (record.log_id, record.epoch)),
            leads: replica.leader().is_some(),
        }
    }
}

/// What readers can see. The last stable offset moves only with one of these.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ReplicaProgress {
    pub leadership: LeaderTerm,
    pub start: Offset,
    pub high_watermark: Offset,
}

#[derive(Default)]
pub(super) struct Watchers {
    progress: Option<ReplicaProgress>,
    wakers: BTreeMap<(Threshold, u64), Waker>,
    count: u64,
}

impl Watchers {
    /// Takes those whose threshold is met; all, if reads are not served.
    pub fn collect(&mut self, progress: Option<ReplicaProgress>, answers: &mut Answers) {
        let former = mem::replace(&mut self.progress, progress);
        let Some(progress) = progress else {
            return (answers.wakers).extend(mem::take(&mut self.wakers).into_values());
        };
        let first = match former {
            Some(former) if former == progress => Threshold::AnyStep,
            Some(former) if former.leadership == progress.leadership => Threshold::News,
            _ => Threshold::Leadership,
        };
        let met = (first, 0)..=(Threshold::Committed(progress.high_watermark), u64::MAX);
        let met = self.wakers.extract_if(met, |_, _| true);
        answers.wakers.extend(met.map(|(_, waker)| waker));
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
