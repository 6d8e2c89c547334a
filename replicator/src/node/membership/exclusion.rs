//! Why a node may take no part in a cluster.

use crate::protocol::NodeId;

/// Why a node has refused to start, or has stopped itself. Its logs are untouched.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Exclusion {
    /// The data directory was first used under another id.
    #[error("the data directory belongs to node {owner}; start it with that id")]
    OtherNode {
        /// That id.
        owner: NodeId,
    },
    /// The store is not the one that the data directory was used with.
    #[error(
        "the data directory belongs to a cluster that this metadata store does not hold: the store \
         is empty, or is another cluster's; use the cluster's own store, or if that is lost, stop \
         every node and run `strandline store rebuild` into an empty one"
    )]
    OtherStore,
    /// Another process has this node's id.
    #[error(
        "the id {node} is in use by the process at {address:?}, which has another data directory; \
         stop that process, or give this one another id"
    )]
    IdInUse {
        /// The id.
        node: NodeId,
        /// Where that process listens for peers.
        address: String,
    },
    /// The store has lost writes, as when a backup of it is restored.
    #[error(
        "the metadata store has gone back to before a write by node {witness}, as after a restore \
         from a backup; stop every node and run `strandline store rebuild` into an empty store"
    )]
    StoreWentBack {
        /// The node whose data directory proves it.
        witness: NodeId,
    },
    /// The cluster does what this release cannot.
    #[error(
        "the cluster is at feature level {level}, and this release follows levels {min} to {max}; \
         run the release that the other nodes run"
    )]
    FeatureLevel {
        /// The cluster's level.
        level: u32,
        /// The lowest that this release follows.
        min: u32,
        /// The highest.
        max: u32,
    },
    /// A value that this node cannot do without is damaged, or is from a much later release.
    #[error(
        "{what} cannot be read: {reason}; run the release that the other nodes run, or stop every \
         node and run `strandline store rebuild` into an empty store"
    )]
    Unreadable {
        /// Its key in the store, or where else it is.
        what: String,
        /// What is wrong with it.
        reason: String,
    },
}

impl Exclusion {
    pub(super) fn unreadable(what: impl ToString, reason: impl ToString) -> Self {
        let (what, reason) = (what.to_string(), reason.to_string());
        Self::Unreadable { what, reason }
    }

    /// What the value of [`Key::WentBack`](crate::wire::Key::WentBack) says.
    pub(super) fn marked(value: &[u8]) -> Self {
        use crate::wire::{Key, WentBack, unseal};
        match unseal(value) {
            Ok(WentBack { witness }) => Self::StoreWentBack { witness },
            Err(error) => Self::unreadable(Key::WentBack, error),
        }
    }
}
