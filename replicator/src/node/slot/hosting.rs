//! Keeps a slot's routes, and decides whether the node needs the slot at all.

use std::mem;
use std::sync::Arc;
use std::task::Wake;

use strandline_engine::{Epoch, LogId};

use super::Slot;
use crate::protocol::{NodeId, PartitionState};

#[derive(Default)]
pub(super) struct Hosting {
    log_id: Option<LogId>,
    replicas: Vec<NodeId>,
    /// The latest epoch in which this node had a part.
    hosted_in: Option<(LogId, Option<Epoch>)>,
    is_evictable: bool,
}

/// Whether `node` has a copy to keep or to remove.
pub fn gives_part(record: &PartitionState, node: NodeId) -> bool {
    record.replicas.contains(&node) || record.awaits_removal(node)
}

impl Hosting {
    pub fn is_evictable(&self) -> bool {
        self.is_evictable
    }

    /// Keeps the ways to the slot, for messages and for news of its replicas.
    pub fn route(&mut self, slot: &Arc<Slot>, record: Option<&PartitionState>) {
        let log_id = record.map(|record| record.log_id);
        if log_id != self.log_id {
            let former = mem::replace(&mut self.log_id, log_id);
            slot.routes.change_log(slot, former, log_id);
        }
        let replicas = record.map_or(&[][..], |record| &record.replicas);
        if replicas != self.replicas {
            slot.routes.change_replicas(slot, &self.replicas, replicas);
            self.replicas = replicas.to_vec();
            // News of a new replica may have come since this step looked at the cluster.
            if !replicas.is_empty() {
                slot.wake_by_ref();
            }
        }
    }

    pub fn review(&mut self, slot: &Slot, record: Option<&PartitionState>, has_log: bool) {
        let is_hosted = has_log || record.is_some_and(|it| gives_part(it, slot.context.id()));
        let epoch = (record.filter(|it| !it.is_tombstone())).map(|it| (it.log_id, it.epoch));
        if is_hosted {
            self.hosted_in = epoch;
        }
        // A new slot would number its sessions afresh. If the node became a replica again within
        // the epoch, a late message of an old session could pass for one of a new.
        let is_evictable = !is_hosted && (epoch.is_none() || epoch != self.hosted_in);
        if !mem::replace(&mut self.is_evictable, is_evictable) && is_evictable {
            slot.routes.note_evictable(&slot.name);
        }
    }
}
