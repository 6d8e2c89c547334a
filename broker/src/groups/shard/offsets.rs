//! Committing offsets, and removing them on request or with age.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use strandline_engine::{LogId, PartitionName};

use super::{Now, Shard, offset_weight};
use crate::groups::group::Caller;
use crate::groups::record::{Change, Committed};
use crate::groups::waiter::{Outcome, Pending, Waiter};

impl Shard {
    pub fn commit(
        &mut self,
        now: Now,
        group_id: &str,
        caller: Caller,
        offsets: BTreeMap<PartitionName, Committed>,
    ) -> Outcome<Pending<()>> {
        let room = self.room(group_id)?;
        match self.entries.get_mut(group_id) {
            Some(entry) => entry.group.admit_commit(now.instant, caller)?,
            None if caller.generation < 0 => {}
            None => return Err(ResponseError::UnknownMemberId),
        }
        if offsets.is_empty() {
            return Ok(Pending::ready(()));
        }
        let growth = offsets.iter().map(|(partition, new)| {
            let weight = |offset| offset_weight(group_id, partition, Some(offset));
            weight(new).saturating_sub(self.offset(group_id, partition).map_or(0, weight))
        });
        if growth.sum::<usize>() > room {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        let changes = offsets.into_iter();
        let changes = changes.map(|(partition, offset)| Change::Offset(partition, Some(offset)));
        let (waiter, answer) = Waiter::new();
        self.write(group_id, changes.collect(), Some(waiter));
        Ok(answer)
    }

    pub fn offset(&self, group_id: &str, partition: &PartitionName) -> Option<&Committed> {
        self.entries.get(group_id)?.offsets.get(partition)
    }

    pub fn offsets(&self, group_id: &str) -> impl Iterator<Item = (&PartitionName, &Committed)> {
        let entry = self.entries.get(group_id);
        entry.into_iter().flat_map(|entry| &entry.offsets)
    }

    /// The partitions for which a group has an offset that cannot be read.
    pub fn unreadable(&self, group_id: &str) -> impl Iterator<Item = &PartitionName> {
        let entry = self.entries.get(group_id);
        entry.into_iter().flat_map(|entry| &entry.unreadable)
    }

    pub fn all_offsets(&self) -> impl Iterator<Item = (&PartitionName, &Committed)> {
        self.entries.values().flat_map(|entry| &entry.offsets)
    }

    pub fn delete(&mut self, group_id: &str) -> Outcome<Pending<()>> {
        let entry = self.entries.get(group_id);
        let entry = entry.ok_or(ResponseError::GroupIdNotFound)?;
        if !entry.group.is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        // They may add offsets that we would miss. Clients retry this error at the same node.
        if entry.commits_under_way > 0 {
            return Err(ResponseError::CoordinatorLoadInProgress);
        }
        let tombstones = (entry.offsets.keys().chain(&entry.unreadable).cloned()).map(tombstone);
        let changes = tombstones.chain([Change::Group(None)]).collect();
        let (waiter, answer) = Waiter::new();
        self.write(group_id, changes, Some(waiter));
        Ok(answer)
    }

    /// Removes the offsets of the `deleted` logs, those that an empty group has not used for
    /// `retention`, and then the empty groups that have none.
    pub fn expire(&mut self, now: Now, retention: Duration, deleted: &BTreeSet<LogId>) {
        let cutoff = now.unix_millis.saturating_sub(retention.as_millis() as i64);
        let mut writes = Vec::new();
        // A tombstone behind a commit that is under way would erase it.
        for (group_id, entry) in (self.entries.iter()).filter(|(_, e)| e.writes_under_way == 0) {
            let is_deserted = entry.group.is_deserted();
            let is_idle = is_deserted && entry.saved_at.is_none_or(|at| at <= cutoff);
            let expired = entry.offsets.iter().filter(|(_, offset)| {
                (is_idle && offset.unix_millis <= cutoff) || deleted.contains(&offset.log_id)
            });
            let mut changes: Vec<_> = expired.map(|(name, _)| tombstone(name.clone())).collect();
            if is_deserted && changes.len() == entry.offsets.len() + entry.unreadable.len() {
                changes.push(Change::Group(None));
            }
            if !changes.is_empty() {
                writes.push((group_id.clone(), changes));
            }
        }
        for (group_id, changes) in writes {
            self.write(&group_id, changes, None);
        }
    }

    pub(super) fn apply(&mut self, group_id: &str, name: PartitionName, new: Option<Committed>) {
        let Some(entry) = self.entries.get_mut(group_id) else {
            return;
        };
        entry.unreadable.remove(&name);
        let weight = |offset| offset_weight(group_id, &name, Some(offset));
        let old_weight = entry.offsets.get(&name).map_or(0, weight);
        (self.memory).resize(old_weight, new.as_ref().map_or(0, weight));
        match new {
            Some(new) => entry.offsets.insert(name, new),
            None => entry.offsets.remove(&name),
        };
    }
}

fn tombstone(partition: PartitionName) -> Change {
    Change::Offset(partition, None)
}
