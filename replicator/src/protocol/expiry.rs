//! What a replica's log may remove of its own accord, and by whose clocks.

use strandline_engine::{Shedding, Tombstones};

use super::action::Action;
use super::ids::NodeId;
use super::leader::Leader;
use super::partition_state::PartitionState;
use super::role::Role;
use super::step_context::StepContext;

/// What the log was last told. A log that has been told nothing removes nothing.
#[derive(Default)]
pub(super) struct Expiry {
    allowed: Option<(Shedding, Tombstones)>,
    /// The latest [`Action::LimitClock`].
    clocks: Option<Option<Vec<NodeId>>>,
}

impl Expiry {
    pub fn review(
        &mut self,
        record: Option<&PartitionState>,
        role: Role,
        leader: Option<&Leader>,
        context: &mut StepContext,
    ) {
        let (Some(record), Some(log)) = (record, context.log) else {
            if std::mem::take(self).allowed.is_some() {
                context.actions.push(Action::AllowShedding {
                    shedding: Shedding::Nothing,
                    tombstones: Tombstones::Keep,
                });
            }
            return;
        };
        self.review_clocks(record, leader, context);

        // A log sheds nothing by settings that may be stale. Only a leader's start may rise of its
        // own accord, because any replica's start becomes everyone's once it leads.
        let is_current = context.cluster.has_lease() && log.config() == record.config;
        let shedding = match role {
            Role::Leader if is_current && record.is_confirmed() => Shedding::Retention,
            Role::Follower if is_current => Shedding::Compaction,
            _ => Shedding::Nothing,
        };
        // A replica that missed a marker would let its producer's next one decide that transaction.
        let tombstones = match record.replicas.iter().all(|node| record.isr.contains(node)) {
            true => Tombstones::Expire,
            false => Tombstones::Keep,
        };
        if self.allowed != Some((shedding, tombstones)) {
            self.allowed = Some((shedding, tombstones));
            context.actions.push(Action::AllowShedding {
                shedding,
                tombstones,
            });
        }
    }

    /// Min ISR replicas must agree that a time has come. A follower outside the ISR counts while
    /// it has a session, or replicas whose disks have filled could never free them.
    fn review_clocks(
        &mut self,
        record: &PartitionState,
        leader: Option<&Leader>,
        context: &mut StepContext,
    ) {
        let me = context.me.node;
        let has_session = |node| leader.is_some_and(|leader| leader.channel(node).is_some());
        let has_say =
            |&node: &NodeId| node != me && (record.isr.contains(&node) || has_session(node));
        let others = record.replicas.iter().copied().filter(has_say);
        let are_enough = others.clone().count() + 1 >= record.min_isr();
        let is_unchanged = self.clocks.as_ref().is_some_and(|told| match told {
            Some(told) => are_enough && others.clone().eq(told.iter().copied()),
            None => !are_enough,
        });
        if !is_unchanged {
            let clocks = are_enough.then(|| others.collect());
            context.actions.push(Action::LimitClock(clocks.clone()));
            self.clocks = Some(clocks);
        }
    }
}
