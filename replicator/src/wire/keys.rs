//! What the replicator keeps in the store, and where.

use std::fmt;

use strandline_engine::PartitionName;

use crate::protocol::NodeId;

/// What all the replicator's keys start with. One watch covers them, so that a node sees
/// registrations and records in the order they were written.
pub const PREFIX: &str = "strandline/";
pub const NODES_PREFIX: &str = "strandline/nodes/";
pub const MEMBERS_PREFIX: &str = "strandline/members/";
pub const PARTITIONS_PREFIX: &str = "strandline/partitions/";
/// Where a rebuild gathers what the logs hold. Nodes pass over these keys.
pub const INVENTORY_PREFIX: &str = "strandline/rebuild/";

/// A key of the replicator's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    /// The cluster's id and feature level.
    Cluster,
    /// A node's registration.
    Node(NodeId),
    /// Which process has a node's id. It outlives the registration.
    Member(NodeId),
    /// Present once a node has found that the store has gone back.
    WentBack,
    /// A partition's record.
    Partition(PartitionName),
}

impl Key {
    /// `None` for any other key.
    pub fn parse(key: &str) -> Option<Self> {
        match key.strip_prefix(PREFIX)?.split_once('/') {
            Some(("nodes", id)) => id.parse().ok().map(NodeId::new).map(Self::Node),
            Some(("members", id)) => id.parse().ok().map(NodeId::new).map(Self::Member),
            Some(("partitions", name)) => name.parse().ok().map(Self::Partition),
            _ => [Self::Cluster, Self::WentBack]
                .into_iter()
                .find(|it| key == it.to_string()),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => write!(f, "{PREFIX}cluster"),
            Self::Node(id) => write!(f, "{NODES_PREFIX}{id}"),
            Self::Member(id) => write!(f, "{MEMBERS_PREFIX}{id}"),
            Self::WentBack => write!(f, "{PREFIX}went-back"),
            Self::Partition(name) => write!(f, "{PARTITIONS_PREFIX}{name}"),
        }
    }
}
