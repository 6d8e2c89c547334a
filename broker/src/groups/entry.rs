//! One group with its offsets, and what the log has of it.

use std::collections::BTreeSet;

use strandline_engine::{LogId, PartitionName};
use strandline_replicator::Context;

use super::group::Group;
use super::offsets::Offsets;
use super::record::{self, Change};
use super::rules::TopicSource;

#[derive(Default)]
pub struct Entry {
    group: Group,
    offsets: Offsets,
    /// The tombstone that would remove the group's record, if the log has one, and that record's time.
    saved: Option<(Change, i64)>,
}

impl Entry {
    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn group_mut(&mut self) -> &mut Group {
        &mut self.group
    }

    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    pub fn offsets_mut(&mut self) -> &mut Offsets {
        &mut self.offsets
    }

    pub fn restore(&mut self, group: Group, saved_at: i64) {
        self.saved = Some((tombstone_of(&group), saved_at));
        self.group = group;
    }

    /// Appends whatever has changed among its members.
    pub fn save(&mut self, group_id: &str, context: &mut Context) {
        let now = context.unix_millis();
        let changes = match &mut self.group {
            Group::Consumer(group) => group.take_changes(now),
            Group::Classic(group) => {
                for (waiter, assignment) in group.take_assignments() {
                    context.after_commit(|| waiter.answer(Ok(assignment)));
                }
                Vec::from_iter(
                    group
                        .take_snapshot()
                        .map(|it| Change::Classic(Some((it, now)))),
                )
            }
        };
        if changes.is_empty() {
            return;
        }
        context.reload_if_refused();
        let tombstone = tombstone_of(&self.group);
        let former = self.saved.replace((tombstone.clone(), now));
        let of_other_protocol = former.map(|(it, _)| it).filter(|it| *it != tombstone);
        (of_other_protocol.iter().chain(&changes))
            .for_each(|it| record::append(context, group_id, it));
    }

    /// Removes the record of a group that has no members.
    pub fn forget_group(&mut self, group_id: &str, context: &mut Context) {
        self.group = Group::default();
        if let Some((tombstone, _)) = self.saved.take() {
            record::append(context, group_id, &tombstone);
            context.reload_if_refused();
        }
    }

    /// The offsets of the `deleted` logs, and those from before `cutoff` that no member has read
    /// since then or reads now.
    pub fn expired(
        &self,
        cutoff: i64,
        deleted: &BTreeSet<LogId>,
        source: &dyn TopicSource,
    ) -> Vec<PartitionName> {
        let topics = match self.group.is_deserted() {
            true if self.saved.as_ref().is_some_and(|&(_, at)| at > cutoff) => None,
            true => Some(BTreeSet::new()),
            false if self.offsets.iter().all(|(_, it)| it.unix_millis > cutoff) => None,
            false => self.group.topics(source).filter(|_| !self.group.is_empty()),
        };
        let is_unread =
            |name: &PartitionName| topics.as_ref().is_some_and(|it| !it.contains(name.topic()));
        let expired = self.offsets.iter().filter(|(name, offset)| {
            let is_idle = offset.unix_millis <= cutoff && is_unread(name);
            (is_idle || deleted.contains(&offset.log_id)) && !self.offsets.is_pending(name)
        });
        expired.map(|(name, _)| name.clone()).collect()
    }

    pub fn is_vacant(&self) -> bool {
        self.group.is_deserted() && self.offsets.is_empty() && self.saved.is_none()
    }
}

fn tombstone_of(group: &Group) -> Change {
    match group {
        Group::Classic(_) => Change::Classic(None),
        Group::Consumer(_) => Change::Consumer(None),
    }
}
