//! What the handles of one node share, beyond the node itself.

use std::sync::Arc;

use strandline_engine::{LogId, PartitionName};

use super::machine::Machines;
use super::partition::Partition;
use super::producer::Producers;
use super::transactions::AtomicAppends;
use super::{cursors, leader, transactions};
use crate::error::{Cause, Result};
use crate::node::{Found, Node};
use crate::protocol::Halt;

/// None of its tables holds a handle, so only the node's tasks keep it alive, until the node stops.
pub(crate) struct Client {
    node: Arc<Node>,
    producers: Producers,
    machines: Machines,
    atomic_appends: AtomicAppends,
}

impl Client {
    /// Begins to answer other nodes, and to run the library's own state machines where it must.
    pub fn start(node: Arc<Node>) -> Arc<Self> {
        let client = Arc::new(Self {
            node,
            producers: Producers::default(),
            machines: Machines::default(),
            atomic_appends: AtomicAppends::default(),
        });
        leader::serve(&client);
        transactions::host_coordinator(&client);
        cursors::host_table(&client);
        client
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub(super) fn producers(&self) -> &Producers {
        &self.producers
    }

    pub(super) fn machines(&self) -> &Machines {
        &self.machines
    }

    pub(super) fn atomic_appends(&self) -> &AtomicAppends {
        &self.atomic_appends
    }

    pub(super) fn partition(self: &Arc<Self>, name: &PartitionName) -> Result<Partition> {
        let found = self.node.partitions().find_log(name);
        if matches!(&found, Some(Found::Slot(slot)) if slot.lock().replica().is_unreadable()) {
            return Err(Cause::Halted(Halt::RecordUnreadable).into());
        }
        let partition = found.and_then(|found| Partition::open(self, name, found));
        partition.ok_or_else(|| Cause::UnknownPartition(name.clone()).into())
    }

    /// The partition of that name, if it has this log.
    pub(super) fn log(self: &Arc<Self>, name: &PartitionName, id: LogId) -> Result<Partition> {
        let partition = self.partition(name)?;
        match partition.log_id() == id {
            true => Ok(partition),
            false => Err(Cause::Replaced(name.clone()).into()),
        }
    }
}
