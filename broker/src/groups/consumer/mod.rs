//! One group of the consumer protocol (KIP-848), as a state machine with no I/O and no clock.
//!
//! A change of members, subscriptions or topics raises the group's epoch, and gives each member a
//! target at once. Each then gets there by its own heartbeats, and no partition is given out while
//! another member may still be reading it. Members of the classic protocol are served too, so that
//! a group can change over one member at a time.

mod assignor;
mod embedded;
mod heartbeat;
mod member;
mod session;
mod subscriptions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use minicbor::{Decode, Encode};
use strandline_engine::PartitionName;

pub use self::assignor::Assignor;
use self::assignor::Subscriber;
pub use self::heartbeat::{Assignment, Heartbeat};
use self::heartbeat::{JOINING, LEAVING};
use self::member::{AWAY, MemberProfile};
pub use self::member::{MemberState, Partitions, TopicPartition};
use self::session::Member;
use self::subscriptions::Subscriptions;
pub use self::subscriptions::compile;
use super::classic::{Admission, Join, Joined, Snapshot};
use super::record::Change;
use super::rules::{CONSUMER, Caller, GROUP_BYTES_MAX, GroupRules, TopicSource};
use super::waiter::{Outcome, Pending};

/// In a target, in what a member holds, and in the set of all that are held.
const PARTITION_BYTES: usize = 96;

/// The value of a group's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct GroupState {
    #[n(1)] epoch: i32,
    /// Of the topics that the targets were made for. `None` if the members have changed since.
    #[n(2)] fingerprint: Option<u64>,
    #[n(3)] saved_at: i64,
}

/// What a step goes by.
#[derive(Clone, Copy)]
pub struct GroupContext<'a> {
    pub now: Duration,
    pub rules: &'a GroupRules,
    pub topics: &'a dyn TopicSource,
    /// By how many bytes the group may grow.
    pub spare_bytes: usize,
}

#[derive(Default)]
pub struct ConsumerGroup {
    epoch: i32,
    fingerprint: Option<u64>,
    members: BTreeMap<String, Member>,
    /// The member id of each static member's instance.
    instances: BTreeMap<String, String>,
    /// What any member may be reading.
    held: Partitions,
    subscriptions: Subscriptions,
    wants_saving: bool,
    /// The members whose records are out of date.
    unsaved: BTreeSet<String>,
}

impl GroupState {
    pub fn saved_at(&self) -> i64 {
        self.saved_at
    }
}

impl ConsumerGroup {
    /// The members carry on in their epochs, each with a whole session to find us.
    pub fn restore(
        state: GroupState,
        members: impl IntoIterator<Item = (String, MemberState)>,
        around: GroupContext,
    ) -> Self {
        let mut group = Self {
            epoch: state.epoch,
            fingerprint: state.fingerprint,
            ..Self::default()
        };
        (members.into_iter()).for_each(|(id, state)| group.insert(id, Member::new(state, around)));
        group.unsaved.clear();
        group
    }

    /// A classic group's members, with what they hold. `None` unless they are plain consumers.
    pub fn upgrade(classic: Snapshot, around: GroupContext) -> Option<Self> {
        let mut group = Self {
            epoch: classic.generation,
            wants_saving: true,
            ..Self::default()
        };
        for member in classic.members {
            let subscription =
                embedded::subscription(&member.profile, &member.metadata, around.topics);
            let (profile, _) = subscription.filter(|_| classic.protocol_type == CONSUMER)?;
            let assigned = embedded::assignment(&member.assignment, around.topics)?;
            let state = MemberState::holding(profile, group.epoch, assigned);
            group.insert(member.id, Member::new(state, around));
        }
        Some(group)
    }

    pub fn heartbeat(&mut self, beat: Heartbeat, around: GroupContext) -> Outcome<Assignment> {
        let (id, instance) = (beat.member_id.as_str(), beat.instance_id.as_deref());
        let former = match beat.epoch {
            LEAVING | AWAY => return self.say_farewell(&beat, around),
            JOINING => self.predecessor(id, instance, false)?,
            epoch => match self.find(id, instance)? {
                member if member.is_classic() => return Err(ResponseError::UnknownMemberId),
                member if member.state().knows_epoch(epoch, beat.owned.as_ref()) => Some(id.into()),
                _ => return Err(ResponseError::FencedMemberEpoch),
            },
        };
        // After any failure a client says everything again, and must then hear everything.
        let is_full = beat.rebalance_timeout.is_some();
        if beat.epoch == JOINING || beat.has_news() {
            let known = former.as_ref().filter(|_| beat.epoch != JOINING);
            let known = known.map(|id| self.members[id].state().profile().clone());
            self.enter(
                id,
                former,
                beat.profile_over(known.unwrap_or_default()),
                around,
            )?;
        }
        let has_changed = self.advance(id, beat.owned.as_ref(), around)?;
        let state = self.members[id].state();
        let is_news = has_changed || is_full || beat.epoch != state.epoch();
        Ok(Assignment {
            epoch: state.epoch(),
            partitions: is_news.then(|| state.assigned()),
        })
    }

    /// A classic member is answered at once. It is never the leader, as the assignor is ours.
    pub fn classic_join(&mut self, join: Join, around: GroupContext) -> Outcome<Admission> {
        join.profile.check(around.rules)?;
        let protocol = join
            .profile
            .protocols
            .first()
            .filter(|_| join.protocol_type == CONSUMER);
        let protocol = protocol.ok_or(ResponseError::InconsistentGroupProtocol)?;
        let (profile, owned) =
            embedded::subscription(&join.profile, &protocol.metadata, around.topics)
                .ok_or(ResponseError::InconsistentGroupProtocol)?;
        let instance = join.profile.instance_id.as_deref();
        let (id, former) = match (join.member_id, instance) {
            (id, None) if id.is_empty() && join.can_return_with_id => {
                return Ok(Admission::IdRequired(join.fresh_id));
            }
            (id, _) if id.is_empty() => {
                let former = self.predecessor(&join.fresh_id, instance, true)?;
                (join.fresh_id, former)
            }
            (id, None) => (id.clone(), self.members.contains_key(&id).then_some(id)),
            (id, _) => (id.clone(), self.find(&id, instance).map(|_| Some(id))?),
        };
        self.enter(&id, former, profile, around)?;
        self.advance(&id, Some(&owned), around)?;
        Ok(Admission::Admitted(Pending::ready(Joined {
            generation: self.members[&id].state().epoch(),
            protocol_type: join.protocol_type,
            protocol: protocol.name.clone(),
            leader: String::new(),
            member_id: id,
            members: Vec::new(),
        })))
    }

    pub fn classic_sync(&mut self, caller: Caller, around: GroupContext) -> Outcome<Bytes> {
        let state = self.hear_classic(caller, around)?.state();
        let names = &state.profile().topics;
        Ok(embedded::encode_assignment(
            &state.assigned(),
            names,
            around.topics,
        ))
    }

    /// A classic member learns of a change only by joining again, so it is told to whenever that
    /// would get it further.
    pub fn classic_heartbeat(&mut self, caller: Caller, around: GroupContext) -> Outcome<()> {
        self.hear_classic(caller, around)?;
        self.set_targets_if_they_fit(around);
        let member = self.members.get_mut(caller.member_id);
        match member
            .ok_or(ResponseError::UnknownMemberId)?
            .must_rejoin(self.epoch, &self.held, around.now)
        {
            true => Err(ResponseError::RebalanceInProgress),
            false => Ok(()),
        }
    }

    /// An operator may remove a static member by its instance alone.
    pub fn leave(&mut self, member_id: &str, instance_id: Option<&str>) -> Outcome<()> {
        let member_id = match instance_id.and_then(|instance| self.instances.get(instance)) {
            Some(holder) if member_id.is_empty() => holder.clone(),
            _ => member_id.to_owned(),
        };
        self.find(&member_id, instance_id)?;
        self.expel(&member_id);
        Ok(())
    }

    /// Whether `caller` may commit the offsets of `partitions`. An earlier epoch will do
    /// for those that it has held ever since (KIP-1251).
    pub fn admit_commit<'a>(
        &self,
        caller: Caller,
        mut partitions: impl Iterator<Item = &'a PartitionName>,
        topics: &dyn TopicSource,
    ) -> Outcome<()> {
        if caller.generation < 0 && self.is_empty() {
            return Ok(());
        }
        let member = self.find(caller.member_id, caller.instance_id)?;
        let has_held = |name: &PartitionName| {
            let at = |id| TopicPartition::new(id, name.index().cast_signed());
            let topic = topics.shape(name.topic());
            topic.is_some_and(|it| member.state().has_held_since(at(it.id), caller.generation))
        };
        match caller.generation == member.state().epoch() || partitions.all(has_held) {
            true => Ok(()),
            false if member.is_classic() => Err(ResponseError::IllegalGeneration),
            false => Err(ResponseError::StaleMemberEpoch),
        }
    }

    /// Whether a member that asks for its offsets is up to date.
    pub fn admit_fetch(&self, caller: Caller) -> Outcome<()> {
        let is_current = self.find(caller.member_id, None)?.state().epoch() == caller.generation;
        is_current
            .then_some(())
            .ok_or(ResponseError::StaleMemberEpoch)
    }

    /// No earlier `tick` has anything to do.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.members.values().map(Member::deadline).min()
    }

    pub fn tick(&mut self, now: Duration) {
        let overdue = self.members.iter().filter(|(_, it)| it.deadline() <= now);
        for id in Vec::from_iter(overdue.map(|(id, _)| id.clone())) {
            self.expel(&id);
        }
    }

    pub fn has_changes(&self) -> bool {
        self.wants_saving || !self.unsaved.is_empty()
    }

    /// What the log should be given now.
    pub fn take_changes(&mut self, unix_millis: i64) -> Vec<Change> {
        let own = mem::take(&mut self.wants_saving).then_some(Change::Consumer(Some(GroupState {
            epoch: self.epoch,
            fingerprint: self.fingerprint,
            saved_at: unix_millis,
        })));
        let members = mem::take(&mut self.unsaved).into_iter().map(|id| {
            let state = self.members.get(&id).map(|it| Box::new(it.state().clone()));
            Change::Member(id, state)
        });
        own.into_iter().chain(members).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn epoch(&self) -> i32 {
        self.epoch
    }

    pub fn members(&self) -> impl Iterator<Item = (&String, &MemberState)> {
        self.members.iter().map(|(id, member)| (id, member.state()))
    }

    /// Its state by Kafka's name.
    pub fn state(&self) -> &'static str {
        match self.fingerprint {
            _ if self.is_empty() => "Empty",
            None => "Assigning",
            _ if self.members().all(|(_, it)| it.is_reconciled(self.epoch)) => "Stable",
            _ => "Reconciling",
        }
    }

    /// The one that most members ask for.
    pub fn assignor(&self) -> Assignor {
        let mut votes = BTreeMap::<_, usize>::new();
        let wishes = self
            .members()
            .filter_map(|(_, it)| it.profile().assignor.as_deref());
        (wishes.filter_map(Assignor::named)).for_each(|it| *votes.entry(it).or_default() += 1);
        let winner = votes.into_iter().max_by_key(|&(_, votes)| votes);
        winner.map(|(assignor, _)| assignor).unwrap_or_default()
    }

    /// The topics that its members read.
    pub fn topics(&self, source: &dyn TopicSource) -> BTreeSet<String> {
        let mut current = Subscriptions::default();
        let profiles = self.members.values().map(|it| it.state().profile());
        current.resolve(profiles.clone(), source);
        current
            .names()
            .chain(profiles.flat_map(|it| &it.topics))
            .cloned()
            .collect()
    }

    /// About how much memory it holds, and more than its records take.
    pub fn weight(&self) -> usize {
        let members = self
            .members()
            .map(|(id, it)| 2 * id.len() + it.profile().weight());
        let targeted = self.members().map(|(_, it)| it.target().len()).sum();
        let partitions = self.held.len().max(targeted);
        members.sum::<usize>() + partitions * PARTITION_BYTES + self.subscriptions.weight()
    }

    fn find(&self, id: &str, instance: Option<&str>) -> Outcome<&Member> {
        match instance.map(|instance| self.instances.get(instance)) {
            Some(Some(holder)) if holder != id => Err(ResponseError::FencedInstanceId),
            Some(None) => Err(ResponseError::UnknownMemberId),
            _ => self.members.get(id).ok_or(ResponseError::UnknownMemberId),
        }
    }

    /// The member whose place one that joins takes, which may be itself.
    fn predecessor(
        &self,
        id: &str,
        instance: Option<&str>,
        is_classic: bool,
    ) -> Outcome<Option<String>> {
        match instance.and_then(|instance| self.instances.get(instance)) {
            Some(holder) if holder != id => {
                // The classic protocol has no way to say that an instance has stopped.
                let former = &self.members[holder];
                let is_free = is_classic || former.is_classic() || former.state().epoch() == AWAY;
                match is_free && !self.members.contains_key(id) {
                    true => Ok(Some(holder.clone())),
                    false => Err(ResponseError::UnreleasedInstanceId),
                }
            }
            _ => Ok(self.members.contains_key(id).then(|| id.to_owned())),
        }
    }

    fn hear_classic(&mut self, caller: Caller, around: GroupContext) -> Outcome<&Member> {
        self.find(caller.member_id, caller.instance_id)?;
        let member = self
            .members
            .get_mut(caller.member_id)
            .filter(|it| it.is_classic());
        let member = member.ok_or(ResponseError::UnknownMemberId)?;
        if caller.generation != member.state().epoch() {
            return Err(ResponseError::IllegalGeneration);
        }
        member.hear(around);
        Ok(member)
    }

    fn say_farewell(&mut self, beat: &Heartbeat, around: GroupContext) -> Outcome<Assignment> {
        let (id, instance) = (&beat.member_id, beat.instance_id.as_deref());
        self.find(id, instance)?;
        match self.members.get_mut(id) {
            Some(member) if beat.epoch == AWAY && instance.is_some() => {
                member.go_away(&mut self.held, around);
                self.unsaved.insert(id.clone());
            }
            _ => self.expel(id),
        }
        let (epoch, partitions) = (beat.epoch, None);
        Ok(Assignment { epoch, partitions })
    }

    /// Puts the member `id` in the place of the `former` one, with what that held.
    fn enter(
        &mut self,
        id: &str,
        former: Option<String>,
        profile: MemberProfile,
        around: GroupContext,
    ) -> Outcome<()> {
        let known = former.as_ref().map(|id| self.members[id].state().profile());
        if former.as_deref() == Some(id) && known == Some(&profile) {
            return Ok(());
        }
        let growth = profile
            .weight()
            .saturating_sub(known.map_or(0, MemberProfile::weight));
        let lacks_place = former.is_none() && self.members.len() >= around.rules.max_members;
        if lacks_place || growth > around.spare_bytes || self.weight() + growth > GROUP_BYTES_MAX {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        if !known.is_some_and(|known| known.wants_the_same(&profile)) {
            self.outdate_targets();
        }
        let is_new = former.is_none();
        let mut state = former.and_then(|id| self.remove(&id)).unwrap_or_default();
        state.set_profile(profile);
        self.insert(id.to_owned(), Member::new(state, around));
        // One that holds partitions stays until it leaves, as it may be reading them.
        self.set_targets(around).inspect_err(|_| {
            if is_new {
                self.expel(id);
            }
        })
    }

    /// Brings the targets up to date, and the member nearer to its own. Says whether it has moved.
    fn advance(
        &mut self,
        id: &str,
        owned: Option<&Partitions>,
        around: GroupContext,
    ) -> Outcome<bool> {
        self.set_targets_if_they_fit(around);
        let member = self
            .members
            .get_mut(id)
            .ok_or(ResponseError::UnknownMemberId)?;
        let has_moved = member.advance(self.epoch, owned, &mut self.held, around);
        self.unsaved.extend(has_moved.then(|| id.to_owned()));
        Ok(has_moved)
    }

    /// Without the memory for more partitions, the members go on with those that they have.
    fn set_targets_if_they_fit(&mut self, around: GroupContext) {
        let _ = self.set_targets(around);
    }

    fn set_targets(&mut self, around: GroupContext) -> Outcome<()> {
        let profiles = self.members.values().map(|it| it.state().profile());
        if !self.subscriptions.resolve(profiles, around.topics) {
            return Ok(());
        }
        let fingerprint = Some(self.subscriptions.fingerprint());
        if fingerprint == self.fingerprint {
            return Ok(());
        }
        let added = self
            .subscriptions
            .partition_count()
            .saturating_sub(self.held.len());
        let growth = added * PARTITION_BYTES;
        if growth > around.spare_bytes || self.weight() + growth > GROUP_BYTES_MAX {
            self.subscriptions = Subscriptions::default();
            return Err(ResponseError::GroupMaxSizeReached);
        }

        // A static member keeps its place in the order through a restart.
        let mut order = Vec::from_iter(self.members());
        order.sort_by_key(|&(id, it)| it.profile().instance_id.as_ref().unwrap_or(id));
        let subscribers = order.iter().map(|(_, it)| Subscriber {
            topics: self.subscriptions.of(it.profile()),
            former: it.target(),
        });
        let targets = self.assignor().assign(&Vec::from_iter(subscribers));
        let changed = order
            .into_iter()
            .zip(targets)
            .filter(|((_, it), new)| it.target() != new);
        for (id, target) in Vec::from_iter(changed.map(|((id, _), new)| (id.clone(), new))) {
            (self.members.entry(id.clone())).and_modify(|it| it.set_target(target));
            self.unsaved.insert(id);
        }
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        (self.fingerprint, self.wants_saving) = (fingerprint, true);
        Ok(())
    }

    fn outdate_targets(&mut self) {
        self.subscriptions.invalidate();
        (self.fingerprint, self.wants_saving) = (None, true);
    }

    fn expel(&mut self, id: &str) {
        self.remove(id);
        self.outdate_targets();
    }

    fn insert(&mut self, id: String, member: Member) {
        if let Some(instance) = &member.state().profile().instance_id {
            self.instances.insert(instance.clone(), id.clone());
        }
        self.held.extend(member.state().held());
        self.unsaved.insert(id.clone());
        self.members.insert(id, member);
    }

    fn remove(&mut self, id: &str) -> Option<MemberState> {
        let state = self.members.remove(id)?.into_state();
        if let Some(instance) = &state.profile().instance_id {
            self.instances.remove(instance);
        }
        state.held().for_each(|it| _ = self.held.remove(it));
        self.unsaved.insert(id.to_owned());
        Some(state)
    }
}
