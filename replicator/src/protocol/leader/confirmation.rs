//! Making sure that a new leader holds all that is committed, before it truncates anyone.
//!
//! A replica that has restarted can be short without knowing it: its directory may be an old
//! copy, or lack a file. Min ISR replicas held the last commit, and fewer than that lose data at
//! once. So the best log among min ISR of them is complete.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::protocol::handshake::Offer;
use crate::protocol::history::{History, Reach};
use crate::protocol::ids::NodeId;
use crate::protocol::partition_state::PartitionState;
use crate::protocol::step_context::StepContext;
use crate::protocol::transition::Edit;
use crate::protocol::views::LogView;

/// What a leader knows when it is not yet confirmed.
pub(super) struct Evidence<'a> {
    pub elected_at: Duration,
    /// It has been up to date at some time since it last started, so nothing has gone missing.
    pub has_caught_up: bool,
    /// The offers of this epoch whose connections still stand.
    pub offers: &'a BTreeMap<NodeId, Offer>,
}

impl Evidence<'_> {
    /// The edit that ends the doubt, once there is one.
    pub fn verdict(
        &self,
        record: &PartitionState,
        log: &dyn LogView,
        context: &mut StepContext,
    ) -> Option<Edit> {
        let (by, own) = (context.me.leadership(), record.reach_of(log));
        if !self.has_caught_up && !record.proves_complete(own) {
            if let Some(to) = self.best_offer(own, |node| record.held_last_commit(node)) {
                return Some(Edit::Yield { by, to });
            }
            if !self.has_witnesses(own, record, context) {
                let gives_up = record.unclean_elections
                    && context.is_due(self.elected_at + self.unclean_delay(record, context));
                // Records may be lost now, so a replica that was behind counts too.
                let node = self.best_offer(own, |_| true).unwrap_or(by.node);
                let epoch = record.epoch;
                return gives_up.then_some(Edit::Force { node, epoch });
            }
        }
        let history = History::of(&log.lineage(), record.unclean_epoch);
        Some(Edit::Confirm { by, history })
    }

    /// How long it waits for confirmation where unclean elections are allowed. An electable replica
    /// that runs but is out of reach gets the time to take over, which it could not afterwards.
    fn unclean_delay(&self, record: &PartitionState, context: &StepContext) -> Duration {
        let is_unreached = |&node: &NodeId| {
            node != context.me.node
                && !self.offers.contains_key(&node)
                && context.cluster.peer(node).is_live()
        };
        match record.isr.union(&record.elr).any(is_unreached) {
            true => 2 * context.settings.lag_limit,
            false => context.settings.silence_limit(),
        }
    }

    /// Of the replicas for which `counts` holds, the one whose log goes furthest, if that is beyond `own`.
    fn best_offer(&self, own: Reach, counts: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let offers = self.offers.iter().filter(|&(&node, _)| counts(node));
        let best = offers.fold((None, own), |best, (&node, offer)| {
            match offer.reach.outranks(best.1) {
                true => (Some(node), offer.reach),
                false => best,
            }
        });
        best.0
    }

    /// Whether enough replicas that held the last commit are known to have no more than `own`.
    fn has_witnesses(
        &self,
        own: Reach,
        record: &PartitionState,
        context: &mut StepContext,
    ) -> bool {
        let me = context.me.node;
        let holders = || (record.replicas.iter().copied()).filter(|&n| record.held_last_commit(n));
        let is_witness = |node: &NodeId| {
            let listed = record.listed.get(node);
            *node == me
                || self.offers.contains_key(node)
                // A log that failed to open may hold more than it says, until it is salvaged.
                || listed.is_some_and(|it| !it.unopened && !it.reach.outranks(own))
        };
        let needed = record.min_isr().min(holders().count());
        // One that is running costs only a moment to hear, and may be the only complete one.
        let is_expected = |node: NodeId| !is_witness(&node) && context.cluster.peer(node).is_live();
        holders().filter(is_witness).count() >= needed
            && (!holders().any(is_expected)
                || context.is_due(self.elected_at + context.settings.retry_interval()))
    }
}
