//! Shares a node's [`Membership`] between threads, and connects it to the driver and the directory.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Admission, Exclusion, Membership, Swapper, copies};
use crate::error::{Cause, Result};
use crate::node::{Driver, NodeContext, Priority, StoreRequest, Task};
use crate::protocol::NodeId;
use crate::store::Version;
use crate::wire::{MemberEntry, Versions};

pub struct SharedMembership {
    context: Arc<NodeContext>,
    /// `None` once the node is closed, and in a simulated node that has not joined a cluster.
    membership: Mutex<Option<Membership>>,
    advancer: Waker,
}

impl SharedMembership {
    pub(in crate::node) fn new(context: Arc<NodeContext>) -> Self {
        Self {
            advancer: Arc::new(Advancer(context.driver().clone())).into(),
            membership: Mutex::default(),
            context,
        }
    }

    /// Takes the node's id.
    pub(in crate::node) fn enrol(&self, mut admission: Admission, swap: Swapper) -> Result<()> {
        let (me, config) = (self.context.me(), self.context.config());
        let entry = MemberEntry {
            count: 0,
            disk: me.disk,
            incarnation: me.incarnation,
            address: config.address.clone(),
            versions: config.versions,
            former_cluster: None,
        };
        let storage = self.context.storage();
        let memo = (storage.with_claim(|claim| claim.memo())).ok_or(Cause::Closed)?;
        let duplicated = std::mem::take(&mut admission.duplicated);
        *self.membership.lock() = Some(Membership::enrol(me.node, entry, &memo, admission, swap)?);
        // Only now is the store known not to have gone back.
        for (name, record) in &duplicated {
            storage.with_claim(|claim| copies::settle(me.node, claim, name, record));
        }
        (self.context).update_cluster(|cluster| cluster.set_proven(Version::default()));
        Ok(())
    }

    /// See [`Membership::confirm`].
    pub fn confirm(&self, swap: Swapper) -> Result<()> {
        let mut membership = self.membership.lock();
        membership.as_mut().ok_or(Cause::Closed)?.confirm(swap)
    }

    pub fn members(&self) -> Vec<NodeId> {
        self.look(Membership::members).unwrap_or_default()
    }

    pub fn feature_level(&self) -> u32 {
        (self.look(Membership::level)).unwrap_or(Versions::SUPPORTED.min)
    }

    /// See [`Membership::count`].
    pub fn count(&self) -> u64 {
        self.look(Membership::count).unwrap_or_default()
    }

    /// Starts whatever write is due, and says when to be called again at the latest.
    pub fn poll(&self) -> Option<Duration> {
        let now = self.context.now();
        let mut membership = self.membership.lock();
        let membership = membership.as_mut()?;
        let before = membership.proven();
        let (storage, mut task) = (self.context.storage(), Context::from_waker(&self.advancer));
        if let Some(swap) = storage.with_claim(|claim| membership.poll(claim, now, &mut task))? {
            self.context
                .driver()
                .request(StoreRequest::Swap(swap, Priority::Change));
        }
        if membership.proven() > before {
            (self.context).update_cluster(|cluster| cluster.set_proven(membership.proven()));
            membership.take_proven().into_iter().for_each(Waker::wake);
        }
        membership.deadline(now)
    }

    pub(in crate::node) fn look<T>(&self, look: impl FnOnce(&Membership) -> T) -> Option<T> {
        self.membership.lock().as_ref().map(look)
    }

    pub(in crate::node) fn update(
        &self,
        event: impl FnOnce(&mut Membership) -> Result<(), Exclusion>,
    ) -> Result<(), Exclusion> {
        self.membership.lock().as_mut().map_or(Ok(()), event)
    }

    /// See [`Membership::prove`].
    pub(in crate::node) fn prove(&self, version: Version, waker: Waker) {
        if let Some(membership) = self.membership.lock().as_mut() {
            membership.prove(version, waker);
        }
    }

    /// Raises the feature level, if every registered node and all the `holders` of replicas can
    /// follow.
    pub(in crate::node) fn raise_level(&self, holders: impl FnOnce() -> BTreeSet<NodeId>) {
        let can_raise = |nodes: &BTreeSet<NodeId>| {
            self.look(|it| it.can_raise_level(nodes.iter().copied())) == Some(true)
        };
        let mut nodes = BTreeSet::from_iter(self.context.cluster().registered().keys().copied());
        if nodes.is_empty() || !can_raise(&nodes) {
            return;
        }
        nodes.extend(holders());
        if can_raise(&nodes)
            && let Some(swap) = self.membership.lock().as_mut().map(Membership::raise_level)
        {
            self.context
                .driver()
                .request(StoreRequest::Swap(swap, Priority::Change));
        }
    }

    pub(in crate::node) fn close(&self) {
        self.membership.lock().take();
    }
}

/// Has the driver call [`Node::advance`](crate::node::Node::advance).
struct Advancer(Arc<dyn Driver>);

impl Wake for Advancer {
    fn wake(self: Arc<Self>) {
        self.0.schedule(Task::Advance(0));
    }
}
