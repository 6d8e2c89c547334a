//! Giving leadership away without failing a write: stop taking them, let those taken commit,
//! then name a successor that holds them all.

use std::time::Duration;

use super::Leader;
use crate::protocol::fitness::Illness;
use crate::protocol::ids::NodeId;
use crate::protocol::partition_state::PartitionState;
use crate::protocol::step_context::StepContext;
use crate::protocol::transition::Edit;
use crate::protocol::views::Extent;

#[derive(Default)]
pub(super) struct LeaderTransfer {
    draining_since: Option<Duration>,
    /// The swap that resigns is under way, and may have landed already.
    pub is_resigning: bool,
    /// Since when the preferred replica has been in the ISR.
    preferred_since: Option<Duration>,
    not_before: Duration,
    /// The node is stopping, its writes have drained, and there is nobody to hand over to.
    is_moot: bool,
}

impl LeaderTransfer {
    pub fn is_draining(&self) -> bool {
        self.draining_since.is_some() || self.is_resigning
    }

    /// A leader that is not confirmed has nothing to hand over.
    pub fn note_unconfirmed(&mut self, context: &StepContext) {
        self.is_moot = context.cluster.peer(context.me.node).stopping;
    }

    /// Writes must not wait on a store that is down.
    pub fn postpone(&mut self, context: &StepContext) {
        self.not_before = context.now + context.settings.silence_limit();
    }
}

impl Leader {
    /// Whether a stopping node has done all it can for this partition.
    pub(in crate::protocol) fn is_finished(&self) -> bool {
        self.handover.is_moot
    }

    pub(super) fn step_handover(
        &mut self,
        record: &PartitionState,
        extent: Extent,
        illness: Option<Illness>,
        context: &mut StepContext,
    ) -> Option<Edit> {
        let stopping = context.cluster.peer(context.me.node).stopping;
        let successor = (self.choose_successor(record, stopping, context))
            .or_else(|| self.choose_relief(illness?, record, extent, context));
        let wanted = successor.is_some()
            && context.is_due(self.handover.not_before)
            && context.cluster.has_lease();
        if !stopping && !wanted {
            self.handover.draining_since = None;
            return None;
        }
        let since = *self.handover.draining_since.get_or_insert(context.now);
        let drained = extent.durable_end == extent.end
            && (extent.high_watermark == extent.end || record.isr.len() < record.min_isr())
            && successor.is_none_or(|node| self.acked(node) == Some(extent.end));
        // A disk that has stalled would neither drain nor acknowledge.
        let is_stalled = illness == Some(Illness::Stalled);
        let ready =
            drained || is_stalled || context.is_due(since + context.settings.silence_limit());
        // So too one that held up the drain. Its successor would wait a whole lag limit for it.
        let is_behind = |node| self.acked(node) > Some(extent.durable_end);
        let leaves_isr = is_stalled || successor.is_some_and(is_behind);

        self.handover.is_moot = ready && successor.is_none();
        let by = context.me.leadership();
        (ready && successor.is_some()).then_some(Edit::Resign {
            by,
            successor,
            leaves_isr,
        })
    }

    fn choose_successor(
        &mut self,
        record: &PartitionState,
        stopping: bool,
        context: &mut StepContext,
    ) -> Option<NodeId> {
        let me = context.me.node;
        let asked = record.successor.map(|successor| successor.node);
        let future = record.target.as_ref().unwrap_or(&record.replicas);
        let preferred = self.overdue_preferred(record, future, context);
        let moving_out = !future.contains(&me) && record.is_move_ready();

        (asked.iter().chain(&preferred))
            .chain(future.iter().filter(|_| stopping || moving_out))
            .chain(record.replicas.iter().filter(|_| stopping))
            .copied()
            .find(|&node| record.isr.contains(&node) && self.caught_up(node, context).is_some())
    }

    /// A follower whose disk does what this one's does not. With none, the leader stays.
    fn choose_relief(
        &self,
        illness: Illness,
        record: &PartitionState,
        extent: Extent,
        context: &mut StepContext,
    ) -> Option<NodeId> {
        let has_synced_more = |acked| acked > extent.durable_end || acked == extent.end;
        let mut is_fitter = |node| match illness {
            Illness::Refusing => self.caught_up(node, context).is_some(),
            Illness::Stalled => {
                self.acked(node).is_some_and(has_synced_more)
                    && context.cluster.peer(node).is_live()
            }
        };
        let mut in_sync =
            (record.replicas.iter().copied()).filter(|node| record.isr.contains(node));
        let relief = in_sync.find(|&node| !self.is_ill(node) && is_fitter(node));
        relief.filter(|_| context.settings.automatic_elections)
    }

    fn overdue_preferred(
        &mut self,
        record: &PartitionState,
        replicas: &[NodeId],
        context: &mut StepContext,
    ) -> Option<NodeId> {
        let settings = context.settings;
        let delay = settings
            .preferred_leader_delay
            .filter(|_| settings.automatic_elections)?;
        let &preferred = replicas.first()?;
        if preferred == context.me.node
            || !record.isr.contains(&preferred)
            || self.is_ill(preferred)
        {
            self.handover.preferred_since = None;
            return None;
        }
        let since = *self.handover.preferred_since.get_or_insert(context.now);
        // A new leader would give a follower that lags the whole lag limit again.
        let me = context.me.node;
        let is_due = context.is_due(since.saturating_add(delay))
            && (record.isr.iter())
                .all(|&node| node == me || self.caught_up(node, context).is_some());
        is_due.then_some(preferred)
    }
}
