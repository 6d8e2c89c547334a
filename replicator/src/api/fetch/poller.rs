//! Decides when a fetch has waited enough. It looks only at partitions that may have news.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use strandline_engine::{Isolation, Offset, PartitionName, Records};

use super::reading::read;
use super::woken::Woken;
use super::{Terms, Want};
use crate::error::Result;
use crate::node::{LeaderTerm, Node, Threshold, Watch};

pub(super) type Key = u64;

/// A poll can be dropped at any await, so all that the next one must know is kept here.
pub(super) struct Poller {
    node: Arc<Node>,
    entries: BTreeMap<Key, Entry>,
    /// Those to be reported, in the order of their turns. All others are idle, and armed.
    due: Vec<Key>,
    woken: Woken,
    /// Something has happened that the reader must hear of, records or not.
    is_urgent: bool,
    /// That of the latest poll.
    isolation: Isolation,
}

struct Entry {
    want: Want,
    watch: Watch,
    waker: Waker,
    is_due: bool,
    /// It is idle only because an open transaction hides its records.
    is_held_back: bool,
    /// This node's leadership and high watermark at the last look.
    seen: Option<(LeaderTerm, Offset)>,
}

/// What one poll has counted towards its `min_bytes`. No byte is counted twice.
#[derive(Default)]
struct Tally {
    bytes: usize,
    /// For each partition, where counting goes on, and its bytes so far.
    counted: BTreeMap<Key, (Offset, usize)>,
}

impl Poller {
    pub fn new(node: &Arc<Node>) -> Self {
        Self {
            node: node.clone(),
            entries: BTreeMap::new(),
            due: Vec::new(),
            woken: Woken::default(),
            is_urgent: false,
            isolation: Isolation::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.node.timers().now()
    }

    /// A key that is due already keeps its turn.
    pub fn insert(&mut self, key: Key, want: Want) {
        let entry = Entry {
            watch: Watch::new(want.partition.slot()),
            waker: self.woken.waker(key),
            want,
            is_due: true,
            is_held_back: false,
            seen: None,
        };
        let former = self.entries.insert(key, entry);
        if former.is_none_or(|former| !former.is_due) {
            self.due.push(key);
        }
    }

    pub fn remove(&mut self, key: Key) {
        if self.entries.remove(&key).is_some_and(|entry| entry.is_due) {
            self.due.retain(|&due| due != key);
        }
    }

    pub async fn poll(
        &mut self,
        terms: Terms,
        deadline: Duration,
    ) -> Vec<(PartitionName, Result<Records>)> {
        let min_bytes = terms.min_bytes.min(terms.max_bytes.max(1));
        let mut tally = Tally::default();
        self.set_isolation(terms.isolation);
        self.take_woken();
        let mut stirred = self.due.clone();
        loop {
            stirred.retain(|&key| self.look(key, terms.isolation));
            let is_over = self.is_urgent
                || min_bytes == 0
                || self.entries.is_empty()
                || self.now() >= deadline;
            if is_over
                || self
                    .has_enough(&stirred, min_bytes, terms, &mut tally)
                    .await
            {
                let wants = self.due.iter().map(|key| self.entries[key].want.clone());
                let found = read(&self.node, wants.collect(), terms.max_bytes, terms);
                let found = found.await;
                // A gap or an empty batch looks like records until it is read.
                if is_over
                    || !found
                        .iter()
                        .all(|r| r.as_ref().is_ok_and(Records::is_empty))
                {
                    return self.report(found);
                }
            }
            self.wait(deadline).await;
            stirred = self.take_woken();
        }
    }

    fn set_isolation(&mut self, isolation: Isolation) {
        if mem::replace(&mut self.isolation, isolation) == isolation {
            return;
        }
        for (&key, entry) in &mut self.entries {
            if entry.is_held_back && !mem::replace(&mut entry.is_due, true) {
                self.due.push(key);
            }
        }
    }

    fn take_woken(&mut self) -> Vec<Key> {
        let mut keys = Vec::new();
        for key in self.woken.take() {
            if let Some(entry) = self.entries.get_mut(&key) {
                keys.push(key);
                if !mem::replace(&mut entry.is_due, true) {
                    self.due.push(key);
                }
            }
        }
        keys
    }

    /// Arms the entry again, and says whether it has anything to read.
    fn look(&mut self, key: Key, isolation: Isolation) -> bool {
        let Some(entry) = self.entries.get_mut(&key) else {
            return false;
        };
        entry.watch.arm(Threshold::News, &entry.waker);
        let Ok((log, leadership)) = entry.want.partition.serving() else {
            self.is_urgent = true;
            return false;
        };
        let (bounds, from) = (log.bounds(), entry.want.from);
        let has_records = from < bounds.readable_end(isolation);
        self.is_urgent |= !(bounds.start..=bounds.end).contains(&from);
        if let Some((former, high_watermark)) =
            entry.seen.replace((leadership, bounds.high_watermark))
        {
            let has_moved = high_watermark != bounds.high_watermark;
            self.is_urgent |=
                former != leadership || (has_moved && !leadership.leads && !has_records);
        }
        has_records
    }

    /// Counts what `keys` have gained, reading no more than `min_bytes` takes.
    async fn has_enough(
        &self,
        keys: &[Key],
        min_bytes: usize,
        terms: Terms,
        tally: &mut Tally,
    ) -> bool {
        if keys.is_empty() || min_bytes == 1 {
            return !keys.is_empty();
        }
        let uncounted = |key| {
            let mut want = self.entries[key].want.clone();
            if let Some(&(from, bytes)) = tally.counted.get(key) {
                (want.from, want.max_bytes) = (from, want.max_bytes.saturating_sub(bytes));
            }
            want
        };
        let wants: VecDeque<_> = keys.iter().map(uncounted).collect();
        let found = read(&self.node, wants, min_bytes - tally.bytes, terms).await;
        keys.iter().zip(found).any(|(key, result)| {
            let Ok(records) = result else {
                return true;
            };
            let (next, bytes) = tally.counted.entry(*key).or_default();
            *next = records.next_offset();
            *bytes += records.bytes().len();
            tally.bytes += records.bytes().len();
            tally.bytes >= min_bytes
                || *bytes > self.entries[key].want.max_bytes
                || has_more(&records, terms.isolation)
        })
    }

    async fn wait(&self, deadline: Duration) {
        let mut timer = self.node.timers().sleep_until(deadline);
        poll_fn(|context| match self.woken.poll(context.waker()) {
            Poll::Pending => Pin::new(&mut timer).poll(context),
            ready => ready,
        })
        .await
    }

    /// Ends a poll. Those that got no share go first in the next, and the idle drop out.
    fn report(&mut self, found: Vec<Result<Records>>) -> Vec<(PartitionName, Result<Records>)> {
        self.is_urgent = false;
        let (mut served, mut report) = (Vec::new(), Vec::with_capacity(found.len()));
        for (key, result) in mem::take(&mut self.due).into_iter().zip(found) {
            let Some(entry) = self.entries.get_mut(&key) else {
                continue;
            };
            match &result {
                Ok(records) if !records.is_empty() => served.push(key),
                Ok(records) if !has_more(records, self.isolation) => {
                    entry.is_due = false;
                    entry.is_held_back = has_more(records, Isolation::ReadUncommitted);
                }
                _ => self.due.push(key),
            }
            report.push((entry.want.partition.name().clone(), result));
        }
        self.due.append(&mut served);
        report
    }
}

fn has_more(records: &Records, isolation: Isolation) -> bool {
    records.next_offset() < records.bounds().readable_end(isolation)
}
