//! The groups of one partition of `__consumer_offsets`, with no I/O and no clock.
//!
//! Offsets change only when the log has committed the change, and in its order. So what is served
//! from here is what the next coordinator will load.

mod memory;
mod offsets;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use kafka_protocol::ResponseError;
use strandline_engine::PartitionName;

use super::group::{Caller, Group};
use super::record::{Change, Committed};
use super::waiter::{Outcome, Waiter};
pub use memory::Memory;

const GROUP_BYTES: usize = 1024;
const OFFSET_BYTES: usize = 256;
/// With no memory left, offsets can still be replaced while less than this waits for the log.
const OVERDRAFT_BYTES: usize = 1 << 20;

/// Timeouts go by the monotonic clock, and what is stored by the calendar.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub unix_millis: i64,
}

/// Changes to one group on their way to the log.
pub struct Write {
    pub group_id: String,
    pub changes: Vec<Change>,
    waiter: Option<Waiter<()>>,
    weight: usize,
}

impl Write {
    fn is_commit(&self) -> bool {
        matches!(self.changes.first(), Some(Change::Offset(_, Some(_))))
    }
}

#[derive(Default)]
struct Entry {
    group: Group,
    offsets: BTreeMap<PartitionName, Committed>,
    /// The partitions whose last commit this release cannot read.
    unreadable: BTreeSet<PartitionName>,
    /// When the group's record was made, if the log has one or is about to.
    saved_at: Option<i64>,
    writes_under_way: usize,
    /// Those of the writes that commit offsets.
    commits_under_way: usize,
    alarm: Option<Instant>,
    /// Without its offsets.
    weight: usize,
}

pub struct Shard {
    entries: BTreeMap<String, Entry>,
    alarms: BTreeSet<(Instant, String)>,
    writes: Vec<Write>,
    /// The weight of the writes under way, including those that have been taken.
    unwritten_bytes: usize,
    memory: Memory,
}

impl Shard {
    pub fn new(memory: Memory) -> Self {
        Self {
            entries: BTreeMap::new(),
            alarms: BTreeSet::new(),
            writes: Vec::new(),
            unwritten_bytes: 0,
            memory,
        }
    }

    /// Takes in one record of the log. Restored members' sessions begin at `now`.
    pub fn replay(&mut self, now: Now, group_id: &str, change: Change) {
        let entry = self.entries.entry(group_id.to_owned()).or_default();
        match change {
            Change::Offset(partition, committed) => self.apply(group_id, partition, committed),
            Change::Group(Some((snapshot, saved_at))) => {
                entry.group = Group::restore(now.instant, snapshot);
                entry.saved_at = Some(saved_at);
            }
            Change::Group(None) => (entry.group, entry.saved_at) = (Group::default(), None),
        }
        self.settle(now, group_id);
    }

    /// Takes in an offset that cannot be read. It counts until the next commit replaces it.
    pub fn replay_unreadable(&mut self, now: Now, group_id: &str, partition: PartitionName) {
        self.apply(group_id, partition.clone(), None);
        let entry = self.entries.entry(group_id.to_owned()).or_default();
        entry.unreadable.insert(partition);
        self.settle(now, group_id);
    }

    /// Runs `step` on a group, which may be new, with the bytes by which it may grow.
    pub fn update<T>(
        &mut self,
        now: Now,
        group_id: &str,
        step: impl FnOnce(&mut Group, usize) -> Outcome<T>,
    ) -> Outcome<T> {
        let room = self.room(group_id)?;
        let entry = self.entries.entry(group_id.to_owned()).or_default();
        let outcome = step(&mut entry.group, room);
        self.settle(now, group_id);
        outcome
    }

    /// Unlike an `update`, its cost does not grow with the group.
    pub fn heartbeat(&mut self, now: Now, group_id: &str, caller: Caller) -> Outcome<()> {
        let entry = self.entries.get_mut(group_id);
        let entry = entry.ok_or(ResponseError::UnknownMemberId)?;
        entry.group.heartbeat(now.instant, caller)
    }

    pub fn group(&self, group_id: &str) -> Option<&Group> {
        self.entries.get(group_id).map(|entry| &entry.group)
    }

    pub fn groups(&self) -> impl Iterator<Item = (&String, &Group)> {
        self.entries.iter().map(|(id, entry)| (id, &entry.group))
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|&(at, _)| at)
    }

    pub fn tick(&mut self, now: Now) {
        let due = self.alarms.iter().take_while(|(at, _)| *at <= now.instant);
        for (_, group_id) in due.cloned().collect::<Vec<_>>() {
            if let Some(entry) = self.entries.get_mut(&group_id) {
                entry.group.tick(now.instant);
            }
            self.settle(now, &group_id);
        }
    }

    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    /// They must go to the log in this order, and come back to `written` in it.
    pub fn take_writes(&mut self) -> Vec<Write> {
        std::mem::take(&mut self.writes)
    }

    /// The write is committed, or on an error certainly absent.
    pub fn written(&mut self, now: Now, write: Write, outcome: Outcome<()>) {
        let (group_id, is_commit) = (&write.group_id, write.is_commit());
        for change in write.changes {
            match (change, self.entries.get_mut(group_id)) {
                (Change::Offset(partition, committed), _) if outcome.is_ok() => {
                    self.apply(group_id, partition, committed);
                }
                (Change::Group(Some((snapshot, _))), Some(entry)) => {
                    entry.group.saved(now.instant, snapshot.generation, outcome);
                }
                // Unless members have come since, and maybe gone again with a record behind ours.
                (Change::Group(None), Some(entry))
                    if outcome.is_ok() && entry.group.is_empty() && entry.writes_under_way == 1 =>
                {
                    entry.saved_at = None;
                }
                _ => {}
            }
        }
        self.unwritten_bytes -= write.weight;
        self.memory.resize(write.weight, 0);
        if let Some(entry) = self.entries.get_mut(group_id) {
            entry.writes_under_way -= 1;
            entry.commits_under_way -= usize::from(is_commit);
            // Settling visits every member, which the commonest write can do without.
            if !(is_commit && entry.group.is_stable()) {
                self.settle(now, group_id);
            }
        }
        if let Some(waiter) = write.waiter {
            waiter.answer(outcome);
        }
    }

    fn room(&self, group_id: &str) -> Outcome<usize> {
        match self.memory.room() {
            0 if self.unwritten_bytes >= OVERDRAFT_BYTES => {
                Err(ResponseError::CoordinatorNotAvailable)
            }
            room if self.entries.contains_key(group_id) => Ok(room),
            room => Ok(room.saturating_sub(GROUP_BYTES + 2 * group_id.len())),
        }
    }

    fn write(&mut self, group_id: &str, changes: Vec<Change>, waiter: Option<Waiter<()>>) {
        let entry = self.entries.entry(group_id.to_owned()).or_default();
        let weights = changes.iter().map(|change| match change {
            Change::Offset(partition, committed) => {
                offset_weight(group_id, partition, committed.as_ref())
            }
            Change::Group(_) => GROUP_BYTES + entry.group.weight(),
        });
        let write = Write {
            group_id: group_id.to_owned(),
            weight: weights.sum(),
            changes,
            waiter,
        };
        entry.writes_under_way += 1;
        entry.commits_under_way += usize::from(write.is_commit());
        self.unwritten_bytes += write.weight;
        self.memory.resize(0, write.weight);
        self.writes.push(write);
    }

    /// Brings a group's record, alarm and weight up to date, and drops it if nothing is left.
    fn settle(&mut self, now: Now, group_id: &str) {
        let Some(entry) = self.entries.get_mut(group_id) else {
            return;
        };
        let snapshot = entry.group.take_snapshot();
        if snapshot.is_some() {
            entry.saved_at = Some(now.unix_millis);
        }

        let alarm = entry.group.next_deadline();
        if let Some(at) = std::mem::replace(&mut entry.alarm, alarm) {
            self.alarms.remove(&(at, group_id.to_owned()));
        }
        self.alarms.extend(alarm.map(|at| (at, group_id.into())));

        let is_vacant = entry.group.is_deserted()
            && entry.offsets.is_empty()
            && entry.unreadable.is_empty()
            && entry.saved_at.is_none()
            && entry.writes_under_way == 0;
        if is_vacant {
            self.memory.resize(entry.weight, 0);
            self.entries.remove(group_id);
            return;
        }
        let weight = GROUP_BYTES + 2 * group_id.len() + entry.group.weight();
        (self.memory).resize(std::mem::replace(&mut entry.weight, weight), weight);
        if let Some(snapshot) = snapshot {
            let change = Change::Group(Some((snapshot, now.unix_millis)));
            self.write(group_id, vec![change], None);
        }
    }
}

/// With the group's id, which each of its records repeats.
fn offset_weight(group_id: &str, partition: &PartitionName, offset: Option<&Committed>) -> usize {
    let metadata = offset.map_or(0, |offset| offset.metadata.len());
    OFFSET_BYTES + group_id.len() + partition.topic().len() + metadata
}
