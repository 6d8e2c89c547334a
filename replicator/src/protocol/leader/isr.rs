//! Whom the leader wants in the ISR.

use strandline_engine::Offset;

use super::{Leader, Progress};
use crate::protocol::ids::NodeId;
use crate::protocol::partition_state::PartitionState;
use crate::protocol::step_context::StepContext;
use crate::protocol::transition::Edit;
use crate::protocol::views::Extent;

impl Leader {
    /// The durable log start that `follower` has reported in its present session.
    pub fn start_of(&self, follower: NodeId) -> Option<Offset> {
        Some(self.followers.get(&follower)?.stream.as_ref()?.start)
    }

    /// Whether every follower that may be in the ISR has durably deleted what lies before `start`.
    pub fn has_trimmed(&self, record: &PartitionState, me: NodeId, start: Offset) -> bool {
        (self.maximal_isr(record).filter(|&node| node != me))
            .all(|node| self.start_of(node).unwrap_or_default() >= start)
    }

    /// A later log start that a member of the ISR has from an earlier leader. This one missed that
    /// deletion, or its directory is a copy from before it.
    pub(in crate::protocol) fn missed_start(
        &self,
        record: &PartitionState,
        extent: Extent,
    ) -> Option<Offset> {
        let starts = record.isr.iter().filter_map(|&node| self.start_of(node));
        let start = starts.max()?.min(extent.high_watermark);
        (start > extent.start).then_some(start)
    }

    pub(super) fn revise_isr(
        &self,
        record: &PartitionState,
        extent: Extent,
        context: &mut StepContext,
    ) -> Option<Edit> {
        let (mut add, mut remove) = (Vec::new(), Vec::new());
        for (&node, progress) in &self.followers {
            if record.isr.contains(&node) {
                if self.has_dropped_out(node, progress, context) {
                    remove.push(node);
                }
            } else if let Some(stream) = &progress.stream
                // Elected, it would otherwise bring deleted records back.
                && stream.start >= extent.start
                && self.caught_up(node, context) >= Some(extent.high_watermark)
            {
                add.push((node, stream.token));
            }
        }
        // Even an edit that changes no member tidies the record and moves its version.
        let candidates_linger =
            record.has_enough_in_sync() && !(record.elr.is_empty() && record.listed.is_empty());
        let untidy = candidates_linger || record.has_futile_successor() || !self.joining.is_empty();

        let by = context.me.leadership();
        if untidy || !add.is_empty() || !remove.is_empty() {
            return Some(Edit::SetIsr { by, add, remove });
        }
        let stays = record
            .target
            .as_ref()
            .is_some_and(|target| target.contains(&by.node));
        (stays && record.is_move_ready()).then_some(Edit::FinishMove { by })
    }

    fn has_dropped_out(
        &self,
        node: NodeId,
        progress: &Progress,
        context: &mut StepContext,
    ) -> bool {
        let peer = context.cluster.peer(node);
        let registered = peer.incarnation.is_some();
        if peer.stopping {
            return !context.cluster.peer(context.me.node).stopping;
        }
        let (since, limit) = match progress.acked().map(|acked| self.ages.behind_since(acked)) {
            Some(None) => return false,
            Some(Some(since)) if progress.is_ill => (since, context.settings.ill_lag_limit()),
            Some(Some(since)) if registered => (since, context.settings.lag_limit),
            Some(Some(since)) => (since, context.settings.retry_interval()),
            None if registered => (progress.known_at, context.settings.silence_limit()),
            None if peer.link.is_some() => (progress.known_at, context.settings.retry_interval()),
            None => return true,
        };
        context.is_due(since.max(context.cluster.awake_since()) + limit)
    }
}
