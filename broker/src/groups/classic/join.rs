//! Letting a member in: a new one, one that is known, or a static one that has restarted.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::member::{Member, Profile};
use super::{
    CONSUMER, ClassicGroup, GROUP_BYTES_MAX, GroupRules, MemberSnapshot, Outcome, Pending, Phase,
    Waiter,
};

pub struct Join {
    /// Empty if the member has none yet.
    pub member_id: String,
    /// The id to give it in that case.
    pub fresh_id: String,
    /// Whether it can be sent back for its id, so that its retries make no members (KIP-394).
    pub can_return_with_id: bool,
    pub protocol_type: String,
    pub profile: Profile,
}

pub enum Admission {
    /// It must ask again with this id.
    IdRequired(String),
    Admitted(Pending<Joined>),
}

/// A generation, as one of its members hears of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    pub member_id: String,
    /// Only the leader is told.
    pub members: Vec<MemberSnapshot>,
}

impl ClassicGroup {
    /// The group grows by at most `spare_bytes` bytes.
    pub fn join(
        &mut self,
        now: Duration,
        mut join: Join,
        limits: &GroupRules,
        spare_bytes: usize,
    ) -> Outcome<Admission> {
        let instance = join.profile.instance_id.as_deref();
        let is_promised = instance.is_none() && self.promised.contains_key(&join.member_id);
        let earlier = match join.member_id.as_str() {
            "" => instance.and_then(|instance| self.instances.get(instance).cloned()),
            _ if is_promised => None,
            id => Some(self.identify(id, instance).map(|()| id.to_owned())?),
        };
        self.check(&join, earlier.as_deref(), limits)?;

        let earlier_member = earlier.as_ref().and_then(|id| self.members.get(id));
        let freed = earlier_member.map_or(0, |member| member.profile.weight());
        let growth = join.profile.weight().saturating_sub(freed);
        let places = self.members.len() + self.promised.len();
        let lacks_place = earlier.is_none() && !is_promised && places >= limits.max_members;
        if lacks_place || growth > spare_bytes || self.weight() + growth > GROUP_BYTES_MAX {
            return Err(ResponseError::GroupMaxSizeReached);
        }

        if join.member_id.is_empty() {
            if instance.is_none() && join.can_return_with_id {
                let lapse = now + join.profile.session_timeout;
                self.promised.insert(join.fresh_id.clone(), lapse);
                return Ok(Admission::IdRequired(join.fresh_id));
            }
            join.member_id = join.fresh_id.clone();
        }
        self.promised.remove(&join.member_id);
        Ok(Admission::Admitted(self.admit(now, join, earlier, limits)))
    }

    fn check(&self, join: &Join, earlier: Option<&str>, limits: &GroupRules) -> Outcome<()> {
        let profile = &join.profile;
        profile.check(limits)?;
        let others = || (self.members.iter()).filter(|(id, _)| Some(id.as_str()) != earlier);
        let is_shared = |name| others().all(|(_, other)| other.profile.metadata(name).is_some());
        let fits = !join.protocol_type.is_empty()
            && (self.members.is_empty() || join.protocol_type == self.protocol_type)
            && profile.protocols.iter().any(|p| is_shared(&p.name));
        fits.then_some(())
            .ok_or(ResponseError::InconsistentGroupProtocol)
    }

    /// Puts the member in the place of the `earlier` one, which may be itself.
    fn admit(
        &mut self,
        now: Duration,
        join: Join,
        earlier: Option<String>,
        limits: &GroupRules,
    ) -> Pending<Joined> {
        let id = join.member_id;
        let has_restarted = earlier.as_ref().is_some_and(|earlier| *earlier != id);
        let dismissal = match has_restarted {
            true => ResponseError::FencedInstanceId,
            false => ResponseError::RebalanceInProgress,
        };
        let before = earlier.as_ref().and_then(|id| self.remove(id, dismissal));
        let mut member = Member::new(now, join.profile, Bytes::new());
        member.hear(now);
        let leads = self.leader.is_some() && self.leader == earlier;

        let mut keeps_generation = false;
        if let Some(before) = before {
            let (old, new) = (&before.profile, &member.profile);
            keeps_generation = match self.phase {
                Phase::Stable if has_restarted => self.wants_the_same(old, new),
                // A leader joins again when it has seen a reason to, such as a new partition.
                Phase::Stable => !leads && old.protocols == new.protocols,
                // The leader's assignments name the old id.
                Phase::Syncing { .. } => !has_restarted && old.protocols == new.protocols,
                Phase::Empty | Phase::Joining { .. } => false,
            };
            member.assignment = before.assignment;
            (member.profile.instance_id) =
                member.profile.instance_id.or(before.profile.instance_id);
        }
        self.protocol_type = join.protocol_type;
        self.insert(id.clone(), member);

        if keeps_generation {
            // A restarted leader is told its old id, so that it makes no assignments in vain.
            let joined = self.joined(&id);
            if leads {
                self.leader = Some(id);
            }
            self.wants_saving |= has_restarted;
            return Pending::ready(joined);
        }
        if earlier.is_none() {
            self.hold_on(now, limits.initial_delay);
        }
        let (waiter, answer) = Waiter::new();
        (self.members.entry(id)).and_modify(|member| member.joining = Some(waiter));
        self.rebalance(now, limits.initial_delay);
        answer
    }

    fn wants_the_same(&self, old: &Profile, new: &Profile) -> bool {
        let protocol = self.protocol.as_deref().unwrap_or_default();
        let is_consumer = self.protocol_type == CONSUMER;
        new.metadata(protocol).is_some()
            && (!is_consumer || old.subscription(protocol) == new.subscription(protocol))
    }

    pub(super) fn joined(&self, member_id: &str) -> Joined {
        let leader = self.leader.clone().unwrap_or_default();
        Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            member_id: member_id.to_owned(),
            members: match leader == member_id {
                true => self.snapshot().members,
                false => Vec::new(),
            },
            leader,
        }
    }
}
