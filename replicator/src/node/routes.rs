//! Finds the slots that something concerns, without looking at the others.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use strandline_engine::{LogId, PartitionName};

use super::slot::Slot;
use crate::protocol::NodeId;

/// Each slot keeps its own entries up to date.
#[derive(Default)]
pub(super) struct Routes {
    /// Only ever looked up, so its order cannot matter.
    by_log: RwLock<HashMap<LogId, Weak<Slot>>>,
    by_replica: Mutex<BTreeMap<NodeId, BTreeMap<PartitionName, Weak<Slot>>>>,
    /// The slots of other nodes' partitions, which go once nobody uses them.
    evictable: Mutex<BTreeSet<PartitionName>>,
}

impl Routes {
    pub fn find(&self, log_id: LogId) -> Option<Arc<Slot>> {
        self.by_log.read().get(&log_id)?.upgrade()
    }

    /// The slots of the partitions of which `node` is a replica.
    pub fn replicated_by(&self, node: NodeId) -> Vec<Arc<Slot>> {
        let by_replica = self.by_replica.lock();
        let slots = by_replica.get(&node).into_iter().flat_map(BTreeMap::values);
        slots.filter_map(Weak::upgrade).collect()
    }

    pub fn holders(&self) -> BTreeSet<NodeId> {
        self.by_replica.lock().keys().copied().collect()
    }

    pub fn change_log(&self, slot: &Arc<Slot>, from: Option<LogId>, to: Option<LogId>) {
        let mut by_log = self.by_log.write();
        if let Some(former) = from {
            by_log.remove(&former);
        }
        by_log.extend(to.map(|log_id| (log_id, Arc::downgrade(slot))));
    }

    pub fn change_replicas(&self, slot: &Arc<Slot>, from: &[NodeId], to: &[NodeId]) {
        let mut by_replica = self.by_replica.lock();
        for node in from {
            if let Some(slots) = by_replica.get_mut(node) {
                slots.remove(slot.name());
                if slots.is_empty() {
                    by_replica.remove(node);
                }
            }
        }
        for &node in to {
            let slots = by_replica.entry(node).or_default();
            slots.insert(slot.name().clone(), Arc::downgrade(slot));
        }
    }

    pub fn note_evictable(&self, name: &PartitionName) {
        self.evictable.lock().insert(name.clone());
    }

    pub fn take_evictable(&self) -> BTreeSet<PartitionName> {
        mem::take(&mut self.evictable.lock())
    }
}
