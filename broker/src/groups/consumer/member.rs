//! One member of a group of the consumer protocol, and its way to its target assignment.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use minicbor::{Decode, Encode};
use uuid::Uuid;

use super::subscriptions::Pattern;

/// The epoch of a static member that has left, and whose partitions wait for its return.
pub const AWAY: i32 = -2;
const MEMBER_BYTES: usize = 1024;
const NAME_BYTES: usize = 48;

/// A partition, by its topic's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct TopicPartition(
    #[cbor(n(0), with = "minicbor::bytes")] [u8; 16],
    #[n(1)] i32,
);

/// Some partitions.
pub type Partitions = BTreeSet<TopicPartition>;

/// What a member says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct MemberProfile {
    #[n(1)] pub instance_id: Option<String>,
    #[n(2)] pub rack: Option<String>,
    #[n(3)] pub client_id: String,
    #[n(4)] pub client_host: String,
    #[n(5)] pub rebalance_timeout: Duration,
    #[n(6)] pub topics: BTreeSet<String>,
    #[n(7)] pub regex: Option<String>,
    #[n(8)] pub assignor: Option<String>,
    /// The session timeout of a member that speaks the classic protocol.
    #[n(9)] pub classic_session: Option<Duration>,
    /// Whose ACLs limit what `regex` matches, if there is an authorizer.
    #[n(10)] pub user: Option<String>,
}

/// The value of a member's record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct MemberState {
    #[n(1)] profile: MemberProfile,
    #[n(2)] epoch: i32,
    #[n(3)] previous_epoch: i32,
    /// What it may read, each with the epoch in which it was given.
    #[n(4)] assigned: BTreeMap<TopicPartition, i32>,
    /// What it has been told to give up, likewise.
    #[n(5)] revoking: BTreeMap<TopicPartition, i32>,
    #[n(6)] target: Partitions,
}

impl TopicPartition {
    /// Partition `index` of that topic.
    pub fn new(topic: Uuid, index: i32) -> Self {
        Self(topic.into_bytes(), index)
    }

    /// The indexes of `partitions`, by their topics' ids.
    pub fn by_topic(partitions: &Partitions) -> BTreeMap<Uuid, Vec<i32>> {
        let mut indexes = BTreeMap::<_, Vec<_>>::new();
        (partitions.iter()).for_each(|it| indexes.entry(it.topic()).or_default().push(it.index()));
        indexes
    }

    /// Its topic's id.
    pub fn topic(self) -> Uuid {
        Uuid::from_bytes(self.0)
    }

    /// Its index.
    pub fn index(self) -> i32 {
        self.1
    }
}

impl MemberProfile {
    /// Whether the two would be given the same partitions.
    pub fn wants_the_same(&self, other: &Self) -> bool {
        (&self.topics, Pattern::of(self), &self.assignor)
            == (&other.topics, Pattern::of(other), &other.assignor)
    }

    /// About how much memory a member with no partitions holds, and more than its record takes.
    pub fn weight(&self) -> usize {
        let optional = [
            &self.instance_id,
            &self.instance_id,
            &self.rack,
            &self.regex,
            &self.user,
        ];
        let texts = optional
            .into_iter()
            .flatten()
            .chain(&self.topics)
            .chain([&self.client_id]);
        MEMBER_BYTES + texts.map(|text| NAME_BYTES + text.len()).sum::<usize>()
    }
}

impl MemberState {
    /// One that already reads `assigned`, in `epoch`.
    pub fn holding(profile: MemberProfile, epoch: i32, assigned: Partitions) -> Self {
        Self {
            profile,
            epoch,
            previous_epoch: epoch,
            assigned: assigned.iter().map(|&it| (it, epoch)).collect(),
            revoking: BTreeMap::new(),
            target: assigned,
        }
    }

    pub fn profile(&self) -> &MemberProfile {
        &self.profile
    }

    pub fn set_profile(&mut self, profile: MemberProfile) {
        self.profile = profile;
    }

    pub fn epoch(&self) -> i32 {
        self.epoch
    }

    pub fn assigned(&self) -> Partitions {
        self.assigned.keys().copied().collect()
    }

    /// All that it may still be reading.
    pub fn held(&self) -> impl Iterator<Item = &TopicPartition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn target(&self) -> &Partitions {
        &self.target
    }

    pub fn set_target(&mut self, target: Partitions) {
        self.target = target;
    }

    pub fn is_revoking(&self) -> bool {
        !self.revoking.is_empty()
    }

    pub fn is_reconciled(&self, group_epoch: i32) -> bool {
        self.epoch == group_epoch && !self.is_revoking() && self.assigned.len() == self.target.len()
    }

    /// Whether a heartbeat with `epoch` is its own. It may have missed the reply that raised its epoch.
    pub fn knows_epoch(&self, epoch: i32, owned: Option<&Partitions>) -> bool {
        let owns_no_other =
            |owned: &Partitions| owned.iter().all(|it| self.assigned.contains_key(it));
        epoch == self.epoch
            || (self.epoch != AWAY
                && epoch == self.previous_epoch
                && owned.is_some_and(owns_no_other))
    }

    /// Whether it has held `partition` since `epoch`, so that a commit from then is not a zombie's.
    pub fn has_held_since(&self, partition: TopicPartition, epoch: i32) -> bool {
        let given = self
            .assigned
            .get(&partition)
            .or(self.revoking.get(&partition));
        epoch <= self.epoch && given.is_some_and(|&given| given <= epoch)
    }

    /// A static member stops, and keeps what it was assigned for its return.
    pub fn go_away(&mut self, held_by_all: &mut Partitions) {
        self.epoch = AWAY;
        mem::take(&mut self.revoking)
            .keys()
            .for_each(|it| _ = held_by_all.remove(it));
    }

    /// Takes one step towards its target, and says whether it has. It first gives up what it must,
    /// and only then enters `group_epoch`, with whatever no other member holds. `owned` is what it
    /// says that it reads, if it does say.
    pub fn reconcile(
        &mut self,
        group_epoch: i32,
        owned: Option<&Partitions>,
        held_by_all: &mut Partitions,
    ) -> bool {
        let reads_any = |some: &BTreeMap<_, _>| {
            !some.is_empty() && owned.is_none_or(|owned| some.keys().any(|it| owned.contains(it)))
        };
        if self.is_reconciled(group_epoch) || reads_any(&self.revoking) {
            return false;
        }
        let released = mem::take(&mut self.revoking);
        released.keys().for_each(|it| _ = held_by_all.remove(it));
        let lost = BTreeMap::from_iter(
            self.assigned
                .extract_if(.., |it, _| !self.target.contains(it)),
        );
        if reads_any(&lost) {
            self.revoking = lost;
            return true;
        }
        lost.keys().for_each(|it| _ = held_by_all.remove(it));

        let kept = self.assigned.len();
        let free = self.target.iter().filter(|&&it| held_by_all.insert(it));
        self.assigned.extend(free.map(|&it| (it, group_epoch)));
        let is_later = self.epoch != group_epoch;
        if is_later {
            self.previous_epoch = mem::replace(&mut self.epoch, group_epoch);
        }
        is_later || !released.is_empty() || !lost.is_empty() || self.assigned.len() > kept
    }
}
