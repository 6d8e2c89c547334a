//! One classic consumer group, as a state machine with no I/O and no clock.
//!
//! ```text
//! Empty -> Joining -> Syncing -> Stable
//! ```
//! Any change of membership leads back to `Joining`, which ends in `Empty` if nobody is left. The
//! owner calls `tick` at `next_deadline`, and writes what `take_snapshot` gives to the log. Once
//! that is committed, it gives the members what `take_assignments` holds for them.

mod join;
mod member;
mod rebalance;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::rules::{CONSUMER, Caller, GROUP_BYTES_MAX, GroupRules};
use super::waiter::{Outcome, Pending, Waiter};
pub use join::{Admission, Join, Joined};
use member::{MEMBER_BYTES, Member};
pub use member::{Profile, Protocol};
pub use snapshot::{MemberSnapshot, Snapshot};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    /// Waiting for every member to join. A new group also holds on for members yet unknown.
    Joining {
        hold: Option<Duration>,
        deadline: Duration,
    },
    /// Waiting for the leader's assignments.
    Syncing {
        deadline: Duration,
    },
    Stable,
}

#[derive(Default)]
pub struct ClassicGroup {
    phase: Phase,
    generation: i32,
    /// `consumer`, or another kind of client such as `connect`.
    protocol_type: String,
    protocol: Option<String>,
    leader: Option<String>,
    members: BTreeMap<String, Member>,
    /// The member id of each static member's instance.
    instances: BTreeMap<String, String>,
    /// Ids handed out that no member has come back with yet (KIP-394), and when they lapse.
    promised: BTreeMap<String, Duration>,
    wants_saving: bool,
    /// The members that wait to hear their assignments.
    assigned: Vec<(Waiter<Bytes>, Bytes)>,
}

impl ClassicGroup {
    pub fn heartbeat(&mut self, now: Duration, caller: Caller) -> Outcome<()> {
        self.hear(now, caller)?;
        match self.phase {
            Phase::Joining { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// Whether `caller` may commit offsets. Members do so on their way into a rebalance.
    pub fn admit_commit(
        &mut self,
        now: Duration,
        caller: Caller,
        is_transactional: bool,
    ) -> Outcome<()> {
        // An operator's tool, or a consumer that picks its own partitions.
        if caller.generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.hear(now, caller)?;
        match self.phase {
            Phase::Syncing { .. } if !is_transactional => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// An operator may remove a static member by its instance alone.
    pub fn leave(
        &mut self,
        now: Duration,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Outcome<()> {
        if self.promised.remove(member_id).is_some() {
            self.end_joining_if_due(now);
            return Ok(());
        }
        let member_id = match instance_id.and_then(|instance| self.instances.get(instance)) {
            Some(holder) if member_id.is_empty() => holder.clone(),
            _ => member_id.to_owned(),
        };
        self.identify(&member_id, instance_id)?;
        self.remove(&member_id, ResponseError::UnknownMemberId);
        self.rebalance(now, Duration::ZERO);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    /// Whether no member is there or expected.
    pub fn is_deserted(&self) -> bool {
        self.is_empty() && self.promised.is_empty()
    }

    pub fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
    }

    /// Its state by Kafka's name.
    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing { .. } => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    /// The topics that its members read, unless they are of another kind or cannot be understood.
    pub fn topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let protocol = self
                .protocol
                .as_ref()
                .filter(|_| self.protocol_type == CONSUMER)?;
            let names = member.profile.subscription(protocol)?.into_iter();
            topics.extend(names.map(|name| String::from_utf8_lossy(name).into_owned()));
        }
        Some(topics)
    }

    /// Has every member that waits for an answer join again.
    pub fn dismiss_all(&mut self) {
        (self.members.values_mut()).for_each(|it| it.dismiss(ResponseError::RebalanceInProgress));
    }

    /// About how much memory it holds, and more than its record takes.
    pub fn weight(&self) -> usize {
        let members = self.members.values().map(Member::weight);
        let promised = self.promised.keys().map(|id| MEMBER_BYTES + id.len());
        self.protocol_type.len() + members.chain(promised).sum::<usize>()
    }

    fn identify(&self, member_id: &str, instance_id: Option<&str>) -> Outcome<()> {
        let holder = match instance_id {
            Some(instance) => self.instances.get(instance).map(String::as_str),
            None => Some(member_id),
        };
        match holder.and_then(|holder| self.members.get_key_value(holder)) {
            Some((holder, _)) if holder == member_id => Ok(()),
            Some((_, member)) if member.has_been_heard() => Err(ResponseError::FencedInstanceId),
            // The caller may have taken the instance over just before the last coordinator died.
            // To be fenced is fatal, whereas an unknown member joins again.
            _ => Err(ResponseError::UnknownMemberId),
        }
    }

    fn hear(&mut self, now: Duration, caller: Caller) -> Outcome<&mut Member> {
        self.identify(caller.member_id, caller.instance_id)?;
        if caller.generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        let member = self.members.get_mut(caller.member_id);
        let member = member.ok_or(ResponseError::UnknownMemberId)?;
        member.hear(now);
        Ok(member)
    }

    fn insert(&mut self, id: String, member: Member) {
        if let Some(instance) = &member.profile.instance_id {
            self.instances.insert(instance.clone(), id.clone());
        }
        self.members.insert(id, member);
    }

    fn remove(&mut self, id: &str, why: ResponseError) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        if let Some(instance) = &member.profile.instance_id {
            self.instances.remove(instance);
        }
        member.dismiss(why);
        Some(member)
    }
}
