//! What a node does for the moves of many partitions: pacing their copies, and forgetting a node.

use std::num::NonZeroU64;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::replicator::Replicator;
use crate::error::{Cause, Error, Result};
use crate::node::Ticket;
use crate::protocol::{Edit, NodeId};
use crate::store::MetadataStore;
use crate::wire::{Key, PARTITIONS_PREFIX, decode_state};

const EDITS_AT_ONCE: usize = 256;

impl Replicator {
    /// Limits the bytes a second that this node sends, over all its partitions, to the replicas that
    /// reassignments add. A replica that is in sync is never held back. Default: no limit.
    pub fn throttle_reassignments(&self, bytes_per_second: Option<NonZeroU64>) {
        if self
            .node()
            .context()
            .cluster()
            .throttle()
            .set_rate(bytes_per_second)
        {
            self.node().partitions().wake_all();
        }
    }

    /// Stops waiting for a node that is gone for good to remove the logs that were moved away from it
    /// or deleted. Until then, their partitions name it, and it holds the feature level back. Should
    /// it return, it leaves those logs alone.
    ///
    /// It is refused while the node is registered or is a replica. This call blocks for one read of
    /// `store`, which is this node's own.
    pub fn forget_node(&self, store: &dyn MetadataStore, node: NodeId) -> Result<Ticket<()>> {
        if self
            .node()
            .context()
            .cluster()
            .registered()
            .contains_key(&node)
        {
            return Err(Error::invalid("the node", "is running"));
        }
        let mut edits = Vec::new();
        for entry in store.list(PARTITIONS_PREFIX)?.entries {
            let Some(Key::Partition(name)) = Key::parse(&entry.key) else {
                continue;
            };
            let record = decode_state(&entry.value);
            let record = record.map_err(|error| Cause::Undecodable(format!("{name}: {error}")))?;
            if record.replicas.contains(&node) {
                return Err(Error::invalid(
                    "the node",
                    "is still a replica of a partition",
                ));
            }
            if record.retiring.contains_key(&node) {
                edits.push((name.clone(), Edit::Retire(node)));
            }
            if record.stranded.iter().any(|&(own, _)| own == node) {
                edits.push((name, Edit::ClearStranded(node)));
            }
        }
        let own = self.node().clone();
        let edit = move |(name, edit)| own.partitions().load(&name).request(None, None, edit);
        let edits = stream::iter(edits).map(edit).buffered(EDITS_AT_ONCE);
        Ok(self.node().context().run(edits.try_collect()))
    }
}
