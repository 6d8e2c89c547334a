//! The library's numbers as the protocol has them, and back.

use kafka_protocol::messages::BrokerId;
use strandline_engine::{Epoch, Isolation, Offset};
use strandline_replicator::NodeId;

pub fn isolation(level: i8) -> Isolation {
    match level {
        0 => Isolation::ReadUncommitted,
        _ => Isolation::ReadCommitted,
    }
}

pub fn wire_id(node: NodeId) -> BrokerId {
    BrokerId(node.get().cast_signed())
}

pub fn wire_offset(offset: Offset) -> i64 {
    offset.get().cast_signed()
}

pub fn wire_epoch(epoch: Option<Epoch>) -> i32 {
    epoch.map_or(-1, |epoch| epoch.get().cast_signed())
}

pub fn wire_ids<'a>(nodes: impl IntoIterator<Item = &'a NodeId>) -> Vec<BrokerId> {
    nodes.into_iter().copied().map(wire_id).collect()
}

/// A negative id becomes one that no node has.
pub fn node_id(id: BrokerId) -> NodeId {
    NodeId::new(id.0.cast_unsigned())
}

pub fn node_ids(ids: &[BrokerId]) -> Vec<NodeId> {
    ids.iter().copied().map(node_id).collect()
}
