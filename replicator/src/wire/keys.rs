//! What the replicator keeps in the store, and where.

use std::fmt;

use serde::{Deserialize, Serialize};
use strandline_engine::PartitionName;

use super::seal::{WireError, unseal};
use crate::protocol::{Incarnation, NodeId, PartitionRecord};

/// What all the replicator's keys start with. One watch covers them, so that a node sees
/// registrations and records in the order they were written.
pub const PREFIX: &str = "strandline/";

/// A key of the replicator's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    /// The cluster's id.
    Cluster,
    /// A node's registration.
    Node(NodeId),
    /// A partition's record.
    Partition(PartitionName),
}

impl Key {
    /// `None` for any other key.
    pub fn parse(key: &str) -> Option<Self> {
        match key.strip_prefix(PREFIX)?.split_once('/') {
            Some(("nodes", id)) => id.parse().ok().map(NodeId::new).map(Self::Node),
            Some(("partitions", name)) => name.parse().ok().map(Self::Partition),
            _ => (key == Self::Cluster.to_string()).then_some(Self::Cluster),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => write!(f, "{PREFIX}cluster"),
            Self::Node(id) => write!(f, "{PREFIX}nodes/{id}"),
            Self::Partition(name) => write!(f, "{PREFIX}partitions/{name}"),
        }
    }
}

/// The value of a node's registration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeEntry {
    pub incarnation: Incarnation,
    pub address: String,
    pub rack: Option<String>,
    pub front_end: Vec<u8>,
}

/// Decodes and checks the value of a [`Key::Partition`].
pub fn decode_record(bytes: &[u8]) -> Result<PartitionRecord, WireError> {
    let record: PartitionRecord = unseal(bytes)?;
    record.check().map_err(WireError::Malformed)?;
    Ok(record)
}
