//! A group's members, in whichever protocol they speak. An empty group takes up either.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use strandline_engine::PartitionName;

use super::classic::{Admission, ClassicGroup, Join};
use super::consumer::{Assignment, ConsumerGroup, GroupContext, Heartbeat};
use super::rules::{CONSUMER, Caller, TopicSource};
use super::waiter::{Outcome, Pending};

pub enum Group {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

impl Default for Group {
    fn default() -> Self {
        Self::Classic(ClassicGroup::default())
    }
}

impl Group {
    pub fn join(&mut self, join: Join, around: GroupContext) -> Outcome<Admission> {
        match self {
            Self::Classic(group) => group.join(around.now, join, around.rules, around.spare_bytes),
            Self::Consumer(group) if !group.is_empty() => group.classic_join(join, around),
            Self::Consumer(_) => {
                let mut fresh = Self::default();
                fresh.join(join, around).inspect(|_| *self = fresh)
            }
        }
    }

    pub fn sync(
        &mut self,
        caller: Caller,
        assignments: &BTreeMap<&str, &[u8]>,
        around: GroupContext,
    ) -> Outcome<Pending<Bytes>> {
        match self {
            Self::Classic(group) => group.sync(around.now, caller, assignments, around.spare_bytes),
            Self::Consumer(group) => group.classic_sync(caller, around).map(Pending::ready),
        }
    }

    pub fn classic_heartbeat(&mut self, caller: Caller, around: GroupContext) -> Outcome<()> {
        match self {
            Self::Classic(group) => group.heartbeat(around.now, caller),
            Self::Consumer(group) => group.classic_heartbeat(caller, around),
        }
    }

    /// The first of these to join a classic group makes it change over, with its members.
    pub fn consumer_heartbeat(
        &mut self,
        beat: Heartbeat,
        around: GroupContext,
    ) -> Outcome<Assignment> {
        match self {
            Self::Consumer(group) => group.heartbeat(beat, around),
            Self::Classic(_) if !beat.is_join() => Err(ResponseError::UnknownMemberId),
            Self::Classic(classic) => {
                let upgraded = ConsumerGroup::upgrade(classic.snapshot(), around);
                let mut upgraded = upgraded.ok_or(ResponseError::GroupIdNotFound)?;
                let assignment = upgraded.heartbeat(beat, around)?;
                classic.dismiss_all();
                *self = Self::Consumer(upgraded);
                Ok(assignment)
            }
        }
    }

    pub fn leave(
        &mut self,
        now: Duration,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Outcome<()> {
        match self {
            Self::Classic(group) => group.leave(now, member_id, instance_id),
            Self::Consumer(group) => group.leave(member_id, instance_id),
        }
    }

    pub fn admit_commit<'a>(
        &mut self,
        caller: Caller,
        partitions: impl Iterator<Item = &'a PartitionName>,
        is_transactional: bool,
        around: GroupContext,
    ) -> Outcome<()> {
        match self {
            // Producers from before KIP-447 do not say which member they work for.
            _ if is_transactional && caller.generation < 0 && caller.member_id.is_empty() => Ok(()),
            Self::Classic(group) => group.admit_commit(around.now, caller, is_transactional),
            Self::Consumer(group) => group.admit_commit(caller, partitions, around.topics),
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        match self {
            Self::Classic(group) => group.next_deadline(),
            Self::Consumer(group) => group.next_deadline(),
        }
    }

    pub fn tick(&mut self, now: Duration) {
        match self {
            Self::Classic(group) => group.tick(now),
            Self::Consumer(group) => group.tick(now),
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    /// Whether no member is there or expected.
    pub fn is_deserted(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_deserted(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    /// The topics that its members read, if that is known.
    pub fn topics(&self, source: &dyn TopicSource) -> Option<BTreeSet<String>> {
        match self {
            Self::Classic(group) => group.topics(),
            Self::Consumer(group) => Some(group.topics(source)),
        }
    }

    /// Its type, its protocol type and its state, by Kafka's names.
    pub fn summary(&self) -> (&'static str, &str, &'static str) {
        match self {
            Self::Classic(group) => ("classic", group.protocol_type(), group.state()),
            Self::Consumer(group) => (CONSUMER, CONSUMER, group.state()),
        }
    }

    pub fn weight(&self) -> usize {
        match self {
            Self::Classic(group) => group.weight(),
            Self::Consumer(group) => group.weight(),
        }
    }
}
