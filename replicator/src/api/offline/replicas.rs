//! Who holds a partition, read without running a node.

use strandline_engine::{DiskId, LogId, PartitionName};

use super::{Result, refused};
use crate::migration::read_partition;
use crate::protocol::{NodeId, PartitionRecord};
use crate::store::MetadataStore;
use crate::wire::Key;

/// What a store says of a partition's replicas, for a tool that works on a stopped node.
#[derive(Clone, Debug)]
pub struct Replicas(PartitionRecord);

impl Replicas {
    /// `None` if the store has no such partition.
    pub fn read(store: &dyn MetadataStore, name: &PartitionName) -> Result<Option<Self>> {
        let Some(entry) = store.get(&Key::Partition(name.clone()).to_string())? else {
            return Ok(None);
        };
        let record = read_partition(&entry.value);
        let record = record.map_err(|error| refused(format!("{}: {error}", entry.key)))?;
        Ok((!record.is_tombstone()).then_some(Self(record)))
    }

    /// The id that their logs share.
    pub fn log_id(&self) -> LogId {
        self.0.log_id
    }

    /// All of them, the preferred leader first.
    pub fn nodes(&self) -> &[NodeId] {
        &self.0.replicas
    }

    /// Whether `node` is known to hold all that is committed.
    pub fn is_electable(&self, node: NodeId) -> bool {
        self.0.is_complete(node)
    }

    /// The one whose log is in the [directory](strandline_engine::Engine::disk_id) with this id.
    pub fn node_on(&self, disk: DiskId) -> Option<NodeId> {
        let mut seats = self.0.seats.iter();
        seats.find_map(|(&node, seat)| (seat.disk == disk).then_some(node))
    }
}
