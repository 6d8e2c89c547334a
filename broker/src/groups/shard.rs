//! The groups of one partition of `__consumer_offsets`, as a state machine with no I/O and no clock.
//!
//! Offsets change only as their records are applied, in the log's order. Members change at once, and
//! their records follow in the same step. The library holds each reply until those are committed.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use strandline_engine::{LogId, PartitionName, Record};
use strandline_replicator::{Context, ProducerEpoch, StateMachine, VerificationGuard};

use super::consumer::{Assignment, GroupContext, Heartbeat};
use super::entry::Entry;
use super::group::Group;
use super::loader::Loader;
use super::memory::Memory;
use super::offsets::{self, Offsets};
use super::record::{self, Change, Committed, Parsed};
use super::rules::{Caller, GROUP_BYTES_MAX, GroupRules, TopicSource};
use super::waiter::Outcome;

const GROUP_BYTES: usize = 1024;
/// The tombstones of one step. With the longest names they still fit in one batch.
const TOMBSTONES_MAX: usize = 8192;

/// The groups that one leader coordinates.
pub struct Shard {
    entries: BTreeMap<String, Tracked>,
    deadlines: BTreeSet<(Duration, String)>,
    /// The groups in which each producer has offsets pending.
    transactions: BTreeMap<i64, BTreeSet<String>>,
    /// Until the log has been read.
    loader: Option<Loader>,
    has_warned: bool,
    memory: Memory,
    rules: GroupRules,
    topics: Arc<dyn TopicSource>,
}

/// An entry, with what the shard has on record for it.
#[derive(Default)]
struct Tracked {
    entry: Entry,
    deadline: Option<Duration>,
    /// Without its offsets.
    weight: usize,
}

impl Shard {
    /// One that has yet to read its log.
    pub fn new(memory: Memory, rules: GroupRules, topics: Arc<dyn TopicSource>) -> Self {
        Self {
            entries: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            transactions: BTreeMap::new(),
            loader: Some(Loader::default()),
            has_warned: false,
            memory,
            rules,
            topics,
        }
    }

    pub(crate) fn group(&self, group_id: &str) -> Option<&Group> {
        self.entries.get(group_id).map(|it| it.entry.group())
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = (&String, &Group)> {
        self.entries.iter().map(|(id, it)| (id, it.entry.group()))
    }

    pub(crate) fn offsets(&self, group_id: &str) -> Option<&Offsets> {
        self.entries.get(group_id).map(|it| it.entry.offsets())
    }

    pub(crate) fn all_offsets(&self) -> impl Iterator<Item = (&PartitionName, &Committed)> {
        self.entries
            .values()
            .flat_map(|it| it.entry.offsets().iter())
    }

    /// A group's committed offset. It fails while a transaction may yet replace it.
    pub fn stable_offset(&self, group_id: &str, partition: &PartitionName) -> Outcome<Option<i64>> {
        let found = self
            .offsets(group_id)
            .map_or(Ok(None), |it| it.get(partition, true));
        Ok(found?.map(|committed| committed.offset))
    }

    /// Runs `step` on a group's members, who may be none yet, and saves what it changes.
    pub(crate) fn update<T>(
        &mut self,
        context: &mut Context,
        group_id: &str,
        step: impl FnOnce(&mut Group, GroupContext) -> T,
    ) -> T {
        let outcome = self.visit(context, group_id, step);
        self.settle(context, group_id);
        outcome
    }

    /// Answers a heartbeat of the consumer protocol.
    pub fn consumer_heartbeat(
        &mut self,
        context: &mut Context,
        group_id: &str,
        beat: Heartbeat,
    ) -> Outcome<Assignment> {
        let outcome = self.visit(context, group_id, |group, around| {
            group.consumer_heartbeat(beat, around)
        });
        self.settle_heartbeat(context, group_id, outcome.is_ok());
        outcome
    }

    pub(crate) fn classic_heartbeat(
        &mut self,
        context: &mut Context,
        group_id: &str,
        caller: Caller,
    ) -> Outcome<()> {
        let outcome = self.visit(context, group_id, |group, around| {
            group.classic_heartbeat(caller, around)
        });
        self.settle_heartbeat(context, group_id, outcome.is_ok());
        outcome
    }

    /// Commits offsets, or with a `transaction`, has them wait for its end.
    pub fn commit(
        &mut self,
        context: &mut Context,
        group_id: &str,
        caller: Caller,
        offsets: BTreeMap<PartitionName, Committed>,
        transaction: Option<(ProducerEpoch, VerificationGuard)>,
    ) -> Outcome<()> {
        let around = GroupContext {
            now: context.now(),
            rules: &self.rules,
            topics: &*self.topics,
            spare_bytes: self.spare_bytes(group_id),
        };
        let mut fresh = Entry::default();
        let entry = self
            .entries
            .get_mut(group_id)
            .map_or(&mut fresh, |it| &mut it.entry);
        (entry.group_mut()).admit_commit(caller, offsets.keys(), transaction.is_some(), around)?;

        // With no memory left, known offsets still move.
        let (mut bytes, mut growth) = (0, 0);
        for (name, new) in &offsets {
            let known = entry
                .offsets()
                .replaced(name, transaction.map(|(it, _)| it.id));
            let weight = |offset| offsets::weight(name, Some(offset));
            bytes += group_id.len() + weight(new);
            growth += weight(new).saturating_sub(known.map_or(0, weight));
        }
        if growth > around.spare_bytes || bytes > GROUP_BYTES_MAX {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        if let Some((producer, guard)) = transaction {
            context.join_transaction(producer, guard);
        }
        for (name, offset) in offsets {
            record::append(context, group_id, &Change::Offset(name, Some(offset)));
        }
        Ok(())
    }

    /// Removes some offsets, and returns the topics that it has left alone because members read them.
    pub(crate) fn delete_offsets(
        &self,
        context: &mut Context,
        group_id: &str,
        names: &BTreeSet<PartitionName>,
    ) -> Outcome<BTreeSet<String>> {
        let entry = &self
            .entries
            .get(group_id)
            .ok_or(ResponseError::GroupIdNotFound)?
            .entry;
        let read = entry
            .group()
            .topics(&*self.topics)
            .ok_or(ResponseError::NonEmptyGroup)?;
        let known = entry.offsets().partitions().into_iter();
        let doomed = known.filter(|name| names.contains(name) && !read.contains(name.topic()));
        doomed.for_each(|name| erase(context, group_id, name));
        Ok(read)
    }

    /// Removes a group, or some of its offsets if it has many. Returns whether it is all gone.
    pub(crate) fn delete(&mut self, context: &mut Context, group_id: &str) -> Outcome<bool> {
        let entry = &mut self
            .entries
            .get_mut(group_id)
            .ok_or(ResponseError::GroupIdNotFound)?
            .entry;
        if !entry.group().is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        let names = entry.offsets().partitions();
        let is_all = names.len() <= TOMBSTONES_MAX;
        (names.into_iter().take(TOMBSTONES_MAX)).for_each(|name| erase(context, group_id, name));
        if is_all {
            entry.forget_group(group_id, context);
            self.settle(context, group_id);
        }
        Ok(is_all)
    }

    /// Removes the offsets that have [expired](Entry::expired), and then the groups that have neither
    /// members nor offsets. Returns false if more is left than one step can write.
    pub(crate) fn expire(
        &mut self,
        context: &mut Context,
        cutoff: i64,
        deleted: &BTreeSet<LogId>,
    ) -> bool {
        let (mut left, mut emptied) = (TOMBSTONES_MAX, Vec::new());
        for (group_id, Tracked { entry, .. }) in &self.entries {
            let expired = entry.expired(cutoff, deleted, &*self.topics);
            (expired.iter().take(left)).for_each(|name| erase(context, group_id, name));
            left = left.saturating_sub(expired.len());
            if left == 0 {
                break;
            }
            if entry.group().is_deserted() && expired.len() == entry.offsets().partitions().len() {
                emptied.push(group_id.clone());
                left -= 1;
            }
        }
        for group_id in emptied {
            (self.entries.entry(group_id.clone()))
                .and_modify(|it| it.entry.forget_group(&group_id, context));
            self.settle(context, &group_id);
        }
        left > 0
    }

    fn spare_bytes(&self, group_id: &str) -> usize {
        match self.entries.contains_key(group_id) {
            true => self.memory.spare_bytes(),
            false => self
                .memory
                .spare_bytes()
                .saturating_sub(base_weight(group_id)),
        }
    }

    /// Creates the entry if need be, so the caller must settle it.
    fn visit<T>(
        &mut self,
        context: &Context,
        group_id: &str,
        step: impl FnOnce(&mut Group, GroupContext) -> T,
    ) -> T {
        let around = GroupContext {
            now: context.now(),
            rules: &self.rules,
            topics: &*self.topics,
            spare_bytes: self.spare_bytes(group_id),
        };
        let tracked = self.entries.entry(group_id.to_owned()).or_default();
        step(tracked.entry.group_mut(), around)
    }

    /// Settling visits every member, which a heartbeat that only prolongs a session can do without.
    fn settle_heartbeat(&mut self, context: &mut Context, group_id: &str, is_accepted: bool) {
        let has_changes =
            matches!(self.group(group_id), Some(Group::Consumer(it)) if it.has_changes());
        if has_changes || !is_accepted {
            self.settle(context, group_id);
        }
    }

    /// Brings a group's records, deadline and weight up to date, and drops it if nothing is left.
    fn settle(&mut self, context: &mut Context, group_id: &str) {
        let Some(tracked) = self.entries.get_mut(group_id) else {
            return;
        };
        tracked.entry.save(group_id, context);
        let deadline = tracked.entry.group().next_deadline();
        if let Some(at) = mem::replace(&mut tracked.deadline, deadline) {
            self.deadlines.remove(&(at, group_id.to_owned()));
        }
        self.deadlines
            .extend(deadline.map(|at| (at, group_id.into())));
        let weight = base_weight(group_id) + tracked.entry.group().weight();
        self.memory
            .resize(mem::replace(&mut tracked.weight, weight), weight);
        self.drop_if_vacant(group_id);
    }

    fn drop_if_vacant(&mut self, group_id: &str) {
        if let Some(tracked) = self.entries.get(group_id).filter(|it| it.entry.is_vacant()) {
            self.memory.resize(tracked.weight, 0);
            self.entries.remove(group_id);
        }
    }

    fn change_offsets(&mut self, group_id: &str, change: impl FnOnce(&mut Offsets)) {
        let tracked = self.entries.entry(group_id.to_owned()).or_default();
        let before = tracked.weight + tracked.entry.offsets().weight();
        change(tracked.entry.offsets_mut());
        tracked.weight = tracked.weight.max(base_weight(group_id));
        self.memory
            .resize(before, tracked.weight + tracked.entry.offsets().weight());
        self.drop_if_vacant(group_id);
    }

    fn take_in(&mut self, producer_id: Option<i64>, record: &Record) {
        let parsed = record::parse(record);
        if !matches!(parsed, Parsed::Change(..)) && !mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                first = %record.offset(),
                "some records of __consumer_offsets are not of this release; fetching an offset that \
                 one of them holds fails"
            );
        }
        let (group_id, name, offset) = match parsed {
            Parsed::Change(id, Change::Offset(name, None)) => {
                return self.change_offsets(&id, |offsets| offsets.remove(&name));
            }
            Parsed::Change(id, Change::Offset(name, offset)) => (id, name, offset),
            // To skip it would bring back an older offset.
            Parsed::UnreadableOffset(id, name) => (id, name, None),
            // Once loaded, the members are ahead of their records.
            Parsed::Change(id, change) | Parsed::Unreadable(id, change) => {
                return self.loader.as_mut().map_or((), |it| it.take_in(id, change));
            }
            Parsed::Unknown => return,
        };
        self.change_offsets(&group_id, |it| {
            it.insert(producer_id, name, (offset, record.offset()))
        });
        if let Some(id) = producer_id {
            self.transactions.entry(id).or_default().insert(group_id);
        }
    }

    fn restore_groups(&mut self, loader: Loader, context: &mut Context) {
        let (rules, topics) = (self.rules, self.topics.clone());
        let around = GroupContext {
            now: context.now(),
            rules: &rules,
            topics: &*topics,
            spare_bytes: 0,
        };
        for (group_id, group, saved_at) in loader.into_groups(around) {
            self.entries
                .entry(group_id.clone())
                .or_default()
                .entry
                .restore(group, saved_at);
            self.settle(context, &group_id);
        }
    }
}

impl StateMachine for Shard {
    const SEES_TRANSACTIONS: bool = true;

    fn apply(&mut self, record: &Record) -> Result<(), Box<dyn Error>> {
        self.take_in(None, record);
        Ok(())
    }

    fn apply_pending(&mut self, producer_id: i64, record: &Record) {
        self.take_in(Some(producer_id), record);
    }

    fn end_transaction(&mut self, producer_id: i64, is_committed: bool) {
        for group_id in self.transactions.remove(&producer_id).unwrap_or_default() {
            self.change_offsets(&group_id, |it| {
                it.end_transaction(producer_id, is_committed)
            });
        }
    }

    /// Kafka's clients find the leader by themselves, so no command is forwarded.
    fn handle(&self, _: &[u8], _: &mut Context) -> Vec<u8> {
        Vec::new()
    }

    fn next_timeout(&self) -> Option<Duration> {
        match self.loader {
            Some(_) => Some(Duration::ZERO),
            None => self.deadlines.first().map(|&(at, _)| at),
        }
    }

    /// One group at a time, so that its records fit in one batch.
    fn handle_timeout(&mut self, context: &mut Context) {
        if let Some(loader) = self.loader.take() {
            self.restore_groups(loader, context);
        } else if let Some((_, group_id)) = self.deadlines.first().cloned() {
            self.update(context, &group_id, |group, around| group.tick(around.now));
        }
    }
}

fn base_weight(group_id: &str) -> usize {
    GROUP_BYTES + 2 * group_id.len()
}

fn erase(context: &mut Context, group_id: &str, name: &PartitionName) {
    record::append(context, group_id, &Change::Offset(name.clone(), None));
}
