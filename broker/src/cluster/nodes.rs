//! The brokers: those that run now, and all that ever have.

use std::collections::BTreeMap;

use strandline_replicator::store::{MetadataStore, StoreError, Swap, SwapOutcome};
use strandline_replicator::{NodeId, Replicator};

use super::store::swap;
use crate::settings::Address;

/// Followed by a node's id. Holds its rack, and outlives its lease.
const PREFIX: &str = "kafka/nodes/";

/// A running broker.
#[derive(Clone, Debug)]
pub struct RunningNode {
    pub id: NodeId,
    /// As text, this is what the node registers as its front end.
    pub address: Address,
    pub rack: Option<String>,
}

/// A broker of the cluster, which may be down.
#[derive(Clone, Debug)]
pub struct KnownNode {
    pub id: NodeId,
    pub rack: Option<String>,
    pub is_running: bool,
}

/// The registered nodes that serve clients, by id.
pub fn running_nodes(replicator: &Replicator) -> Vec<RunningNode> {
    let nodes = replicator.nodes().into_iter().filter_map(|node| {
        Some(RunningNode {
            id: node.id,
            address: str::from_utf8(&node.front_end).ok()?.parse().ok()?,
            rack: node.rack,
        })
    });
    nodes.collect()
}

/// The nodes that run or have been [enrolled](enrol), by id. Blocks.
pub fn known_nodes(
    replicator: &Replicator,
    store: &dyn MetadataStore,
) -> Result<Vec<KnownNode>, StoreError> {
    let enrolled = store.list(PREFIX)?.entries.into_iter().filter_map(|entry| {
        let rack = String::from_utf8_lossy(&entry.value);
        Some(KnownNode {
            id: NodeId::new(entry.key.strip_prefix(PREFIX)?.parse().ok()?),
            rack: (!rack.is_empty()).then(|| rack.into()),
            is_running: false,
        })
    });
    let running = running_nodes(replicator).into_iter().map(|node| KnownNode {
        id: node.id,
        rack: node.rack,
        is_running: true,
    });
    let by_id = BTreeMap::from_iter(enrolled.chain(running).map(|node| (node.id, node)));
    Ok(by_id.into_values().collect())
}

/// Makes this node count even while it is down. Blocks.
pub fn enrol(replicator: &Replicator, store: &dyn MetadataStore) -> Result<(), StoreError> {
    let id = replicator.id();
    let me = replicator.nodes().into_iter().find(|node| node.id == id);
    let rack = me.and_then(|me| me.rack).unwrap_or_default();
    let mut expected = None;
    loop {
        let put = Swap::put(format!("{PREFIX}{id}"), expected, rack.clone().into());
        match swap(store, put)? {
            SwapOutcome::Applied(_) => return Ok(()),
            SwapOutcome::Conflict(Some(entry)) if entry.value == rack => return Ok(()),
            SwapOutcome::Conflict(entry) => expected = entry.map(|entry| entry.version),
        }
    }
}
