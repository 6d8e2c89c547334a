//! The partitions that a node knows of.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Wake;

use parking_lot::RwLock;
use strandline_engine::{LogId, PartitionName};

use super::context::NodeContext;
use super::routes::Routes;
use super::slot::Slot;
use super::ticket::Ticket;
use crate::error::{Cause, Result};
use crate::protocol::{Edit, NodeId};
use crate::store::Version;

pub struct Partitions {
    context: Arc<NodeContext>,
    /// One for every partition in the store, replica or not.
    slots: RwLock<BTreeMap<PartitionName, Arc<Slot>>>,
    routes: Arc<Routes>,
}

impl Partitions {
    pub(super) fn new(context: Arc<NodeContext>) -> Self {
        Self {
            context,
            slots: RwLock::default(),
            routes: Arc::default(),
        }
    }

    pub fn slot(&self, name: &PartitionName) -> Option<Arc<Slot>> {
        self.slots.read().get(name).cloned()
    }

    pub fn slots(&self) -> Vec<Arc<Slot>> {
        self.slots.read().values().cloned().collect()
    }

    /// Queues the edit that creates a partition.
    pub fn create(&self, name: &PartitionName, edit: Edit) -> Result<(Arc<Slot>, Ticket<()>)> {
        self.with_slot(name, |slot| (slot.clone(), slot.request(None, None, edit)))
    }

    /// Whether this node holds a log of that name, of which the store has no record.
    pub fn has_unrecorded_log(&self, name: &PartitionName) -> bool {
        let has_listed = self.context.cluster().version() > Version::default();
        let is_recorded = (self.slot(name)).is_some_and(|slot| {
            let replica = &slot.lock().replica;
            replica.record().is_some() || replica.is_unreadable()
        });
        let engine = self.context.storage().engine();
        has_listed && !is_recorded && engine.is_some_and(|engine| engine.log(name).is_some())
    }

    pub(super) fn route(&self, log_id: LogId) -> Option<Arc<Slot>> {
        self.routes.find(log_id)
    }

    pub(super) fn names(&self) -> Vec<PartitionName> {
        self.slots.read().keys().cloned().collect()
    }

    /// Every node that is a replica of anything.
    pub(super) fn holders(&self) -> BTreeSet<NodeId> {
        let mut nodes = BTreeSet::new();
        for slot in self.slots() {
            let state = slot.lock();
            nodes.extend(state.replica.record().iter().flat_map(|it| &it.replicas));
        }
        nodes
    }

    /// Takes in what a key held at `version`, and returns the slot that has heard of it.
    ///
    /// Only for news in the order of the store's history: once a slot is dropped, nothing
    /// remembers that older versions of its state are old.
    pub(super) fn apply(
        &self,
        name: &PartitionName,
        version: Version,
        value: Option<&[u8]>,
    ) -> Option<Arc<Slot>> {
        let slot = match value {
            Some(_) => self.with_slot(name, Arc::clone).ok(),
            None => self.slot(name),
        }?;
        slot.observe(version, value);
        if value.is_none() {
            let mut slots = self.slots.write();
            if slot.lock().is_spent(version) {
                slots.remove(name);
            }
        }
        Some(slot)
    }

    /// The cluster has changed, so any partition may have something to do.
    pub(super) fn wake_all(&self) {
        self.slots.read().values().for_each(Wake::wake_by_ref);
    }

    /// Ends every slot, and lets go of the engine.
    pub(super) fn close(&self) {
        let (slots, claimed) = {
            let mut slots = self.slots.write();
            (
                std::mem::take(&mut *slots),
                self.context.storage().release(),
            )
        };
        slots.values().for_each(|slot| slot.close());
        // Only now, so that no step under way finds its log refusing it.
        drop(claimed);
    }

    /// Calls `with` on the slot of that name, made if need be, which cannot be dropped meanwhile.
    fn with_slot<T>(&self, name: &PartitionName, with: impl FnOnce(&Arc<Slot>) -> T) -> Result<T> {
        let mut slots = self.slots.write();
        if self.context.storage().is_closed() {
            return Err(Cause::Closed.into());
        }
        let new = || Slot::new(name.clone(), self.context.clone(), self.routes.clone());
        Ok(with(slots.entry(name.clone()).or_insert_with(new)))
    }
}
