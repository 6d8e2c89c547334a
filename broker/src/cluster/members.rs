//! The running brokers, and where clients reach each.

use strandline_replicator::{NodeId, Replicator};

use crate::settings::Address;

/// A running broker.
#[derive(Clone, Debug)]
pub struct Member {
    pub id: NodeId,
    /// As text, this is what the node registers as its front end.
    pub address: Address,
    pub rack: Option<String>,
}

/// The registered nodes that serve clients, by id.
pub fn members(replicator: &Replicator) -> Vec<Member> {
    let members = replicator.nodes().into_iter().filter_map(|node| {
        Some(Member {
            id: node.id,
            address: str::from_utf8(&node.front_end).ok()?.parse().ok()?,
            rack: node.rack,
        })
    });
    members.collect()
}
