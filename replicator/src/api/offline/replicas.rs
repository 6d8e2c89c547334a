//! Who holds a partition and who leads it next, without running a node.

use std::fmt::Display;
use std::time::Duration;

use strandline_engine::{DiskId, LogId, PartitionName};

use super::{Result, refused};
use crate::migration::{read_partition, upgrade};
use crate::protocol::{Edit, NodeId, PartitionState, Refusal, transition};
use crate::store::{MetadataStore, Swap, SwapOutcome};
use crate::wire::{Key, encode_state};

/// What a store says of a partition's replicas, for a tool that works on a stopped node.
#[derive(Clone, Debug)]
pub struct Replicas(PartitionState);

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

    /// Asks that `node`, which is stopped, lead the partition once it starts, even if it lacks
    /// committed records. It is refused if another replica is known to hold them all.
    ///
    /// A store of the previous format is upgraded first, for which all nodes must be stopped.
    pub fn force_election(
        store: &dyn MetadataStore,
        name: &PartitionName,
        node: NodeId,
    ) -> Result<()> {
        upgrade(store, Duration::ZERO)?;
        let failed = |why: &dyn Display| refused(format!("{name}: {why}"));
        loop {
            let entry = store.get(&Key::Partition(name.clone()).to_string())?;
            let entry = entry.ok_or_else(|| failed(&Refusal::Missing))?;
            let record = read_partition(&entry.value).map_err(|error| failed(&error))?;
            let mut others = record.replicas.iter().filter(|&&other| other != node);
            if let Some(other) = others.find(|&&other| record.is_complete(other)) {
                return Err(failed(&format_args!("node {other} can lead without loss")));
            }
            let epoch = record.epoch;
            let forced = transition(Some(&record), &Edit::Force { node, epoch });
            let forced = forced.and_then(|it| it.ok_or(Refusal::Missing));
            let value = encode_state(&forced.map_err(|refusal| failed(&refusal))?);
            let put = Swap::put(entry.key, Some(entry.version), value);
            if let Some(SwapOutcome::Applied(_)) =
                store.compare_and_swap(&[put]).pop().transpose()?
            {
                return Ok(());
            }
        }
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

    /// The only replica, unless it may still hold an earlier log of this name, which it was told
    /// to remove. A directory that has lost its id can be no other node's.
    pub fn lone_node(&self) -> Option<NodeId> {
        match self.0.replicas[..] {
            [node] if !self.0.awaits_removal(node) => Some(node),
            _ => None,
        }
    }

    /// The one whose log is the [copy](strandline_engine::Log::disk_id) with this id.
    pub fn node_on(&self, disk: DiskId) -> Option<NodeId> {
        let mut seats = self.0.seats.iter();
        seats.find_map(|(&node, seat)| (seat.disk == disk).then_some(node))
    }
}
