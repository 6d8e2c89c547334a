//! What the controller has to look at.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use strandline_engine::PartitionName;

/// Topics, each with the most partitions that it may have.
pub type TopicCounts = BTreeMap<String, usize>;

#[derive(Default)]
pub struct Work {
    pub topics: TopicCounts,
    /// Those whose settings or replicas have changed, or that are deleted.
    pub partitions: BTreeSet<PartitionName>,
    /// A change bears on partitions that the rest does not cover.
    pub needs_sweep: bool,
    /// The controller is to end.
    pub is_closed: bool,
}

#[derive(Default)]
pub struct WorkQueue {
    work: Mutex<Option<Work>>,
    has_work: Condvar,
}

impl WorkQueue {
    /// Wakes the controller, even if `add` adds nothing.
    pub fn push(&self, add: impl FnOnce(&mut Work)) {
        add(self.work.lock().get_or_insert_default());
        self.has_work.notify_one();
    }

    /// What has come since the last call. It waits for something, at most until the `deadline`.
    pub fn take(&self, deadline: Option<Instant>) -> Work {
        let (mut work, is_idle) = (self.work.lock(), |work: &mut Option<Work>| work.is_none());
        match deadline {
            Some(deadline) => _ = self.has_work.wait_while_until(&mut work, is_idle, deadline),
            None => self.has_work.wait_while(&mut work, is_idle),
        }
        mem::take(&mut *work).unwrap_or_default()
    }
}

pub fn note(topics: &mut TopicCounts, name: &str, partition_count: usize) {
    let most = topics.entry(name.to_owned()).or_default();
    *most = partition_count.max(*most);
}
