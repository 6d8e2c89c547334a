//! Connects a node's [`Membership`] to its driver, its directory and its partitions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use strandline_engine::Engine;

use super::membership::{Admission, Exclusion, Membership, Swapper, settle_copies, went_back};
use super::{Config, Driver, Node, StoreRequest, Task};
use crate::error::{Cause, Result};
use crate::protocol::NodeId;
use crate::store::Version;
use crate::wire::{MemberEntry, Versions};

impl Node {
    /// A node that has claimed its directory and taken its id. Register it, and then
    /// [confirm](Self::confirm) it.
    pub fn enrol(
        id: NodeId,
        engine: Engine,
        config: Config,
        mut admission: Admission,
        driver: Arc<dyn Driver>,
        seed: u64,
        swap: Swapper,
    ) -> Result<Arc<Self>> {
        if admission.is_rebuilt {
            engine.change_cluster(admission.cluster.0)?;
        }
        let node = Self::new(id, engine, config, admission.cluster, driver, seed)?;
        let entry = MemberEntry {
            count: 0,
            disk: node.me.disk,
            incarnation: node.me.incarnation,
            address: node.config.address.clone(),
            versions: node.config.versions,
            former_cluster: None,
        };
        let memo = node.with_claim(|claim| claim.memo()).ok_or(Cause::Closed)?;
        let duplicated = std::mem::take(&mut admission.duplicated);
        *node.membership.lock() = Some(Membership::enrol(id, entry, &memo, admission, swap)?);
        // Only now is the store known not to have gone back.
        for (name, record) in &duplicated {
            node.with_claim(|claim| settle_copies(id, claim, name, record));
        }
        node.update_roster(|roster| roster.unproven_after = Some(Version::default()));
        Ok(node)
    }

    pub fn confirm(&self, swap: Swapper) -> Result<()> {
        let mut membership = self.membership.lock();
        membership.as_mut().ok_or(Cause::Closed)?.confirm(swap)
    }

    pub fn feature_level(&self) -> u32 {
        let membership = self.membership.lock();
        membership
            .as_ref()
            .map_or(Versions::SUPPORTED.min, Membership::level)
    }

    /// Why this node has stopped itself, if it has.
    pub fn exclusion(&self) -> Option<&Exclusion> {
        self.exclusion.get()
    }

    /// Stops as a crash would. If it alone knows that the store has gone back, it says so there.
    fn exclude(&self, reason: Exclusion) {
        let node = self.me.node;
        if self.exclusion.set(reason.clone()).is_ok() {
            tracing::error!(%node, "this node has stopped: {reason}");
            if reason == (Exclusion::StoreWentBack { witness: node }) {
                self.driver.request(StoreRequest::Swap(went_back(node)));
            }
            self.close();
        }
    }

    /// Hands an event to the membership. Returns whether the node may carry on.
    pub(super) fn update_membership(
        &self,
        event: impl FnOnce(&mut Membership) -> Result<(), Exclusion>,
    ) -> bool {
        let handled = self.membership.lock().as_mut().map(event);
        if let Some(Err(reason)) = handled {
            self.exclude(reason);
        }
        self.exclusion.get().is_none()
    }

    /// Starts whatever write the membership wants, and says when to be called again at the latest.
    pub fn poll_membership(&self) -> Option<Duration> {
        let now = self.driver.now();
        let mut membership = self.membership.lock();
        let membership = membership.as_mut()?;
        let before = membership.proven();
        let mut context = Context::from_waker(&self.advancer);
        if let Some(swap) = self.with_claim(|claim| membership.poll(claim, now, &mut context))? {
            self.driver.request(StoreRequest::Swap(swap));
        }
        if membership.proven() > before {
            self.update_roster(|roster| roster.unproven_after = Some(membership.proven()));
            membership.take_proven().into_iter().for_each(Waker::wake);
        }
        membership.deadline(now)
    }

    /// The level waits for every node that is registered or holds a replica.
    pub(super) fn raise_feature_level(&self) {
        // With the feed held, the roster and the member keys are of one moment.
        let Some(_feed) = self.feed.try_lock() else {
            return;
        };
        let can_raise = |nodes: &BTreeSet<NodeId>| {
            let membership = self.membership.lock();
            (membership.as_ref()).is_some_and(|it| it.can_raise_level(nodes.iter().copied()))
        };
        let mut nodes: BTreeSet<_> = self.roster().registered.keys().copied().collect();
        if nodes.is_empty() || !can_raise(&nodes) {
            return;
        }
        for slot in self.slots() {
            nodes.extend(
                slot.lock()
                    .replica
                    .record()
                    .iter()
                    .flat_map(|it| &it.replicas),
            );
        }
        if can_raise(&nodes)
            && let Some(swap) = self.membership.lock().as_mut().map(Membership::raise_level)
        {
            self.driver.request(StoreRequest::Swap(swap));
        }
    }
}

/// Has the driver call [`Node::advance`].
pub(super) struct Advancer(pub Arc<dyn Driver>);

impl Wake for Advancer {
    fn wake(self: Arc<Self>) {
        self.0.schedule(Task::Advance);
    }
}
