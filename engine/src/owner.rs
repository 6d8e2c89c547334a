//! Whose directory it is.

use std::fmt;

/// The cluster, and the node in it, that a directory's replicated logs belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    cluster: u128,
    node: u32,
}

impl Owner {
    /// The node with the id `node` in the cluster with the id `cluster`.
    pub const fn new(cluster: u128, node: u32) -> Self {
        Self { cluster, node }
    }

    /// The cluster's id.
    pub const fn cluster(self) -> u128 {
        self.cluster
    }

    /// The node's id.
    pub const fn node(self) -> u32 {
        self.node
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} of cluster {:032x}", self.node, self.cluster)
    }
}
