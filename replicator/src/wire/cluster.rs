//! What the store holds about the cluster and its nodes.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use strandline_engine::DiskId;

use super::versions::Versions;
use crate::protocol::{Incarnation, NodeId};

/// Chosen at random by the first node to use a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct ClusterId(pub u128);

/// The value of [`Key::Cluster`](super::Key::Cluster).
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub enum ClusterEntry {
    /// Nodes can start, if they can follow the feature level.
    #[n(0)] Open {
        #[n(0)] id: ClusterId,
        #[n(1)] level: u32,
    },
    /// No node can start until this work is done.
    #[n(1)] Closed(#[n(1)] Closure),
}

/// Work that rewrites many keys.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub enum Closure {
    /// From format version 1. Any node that starts finishes it.
    #[n(0)] Upgrade {
        #[n(1)] cluster: ClusterId,
    },
    /// `transfer` tells this target from any other that the same move has begun on.
    #[n(1)] Move {
        #[n(1)] cluster: ClusterId,
        #[n(2)] transfer: u128,
    },
    #[n(2)] Rebuild {
        #[n(1)] nodes: BTreeSet<NodeId>,
    },
}

/// The value of a node's registration.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct NodeEntry {
    #[n(1)] pub incarnation: Incarnation,
    #[n(2)] pub address: String,
    #[n(3)] pub rack: Option<String>,
    #[cbor(n(4), with = "minicbor::bytes")] pub front_end: Vec<u8>,
    #[n(5)] pub versions: Versions,
    #[n(6)] pub disk: DiskId,
    /// Where its data directory is, which a copy of that does not share.
    #[n(7)] pub location: Option<String>,
    #[n(8)] pub lease_ms: u32,
    /// Tells this registration from earlier ones of the same incarnation.
    #[n(9)] pub serial: u32,
}

/// The value of [`Key::Member`](super::Key::Member): the latest process to take the id.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct MemberEntry {
    /// How often the processes with this id have written the key.
    #[n(1)] pub count: u64,
    #[n(2)] pub disk: DiskId,
    #[n(3)] pub incarnation: Incarnation,
    #[n(4)] pub address: String,
    #[n(5)] pub versions: Versions,
    /// From a rebuild until the node starts: the cluster that its directory belonged to.
    #[n(6)] pub former_cluster: Option<ClusterId>,
}

/// What a node keeps in its data directory.
#[derive(Default, Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct Memo {
    /// A count of its member key that the store has acknowledged.
    #[n(1)] pub count: u64,
}

/// The value of [`Key::WentBack`](super::Key::WentBack).
#[derive(Encode, Decode)]
#[cbor(map)]
#[rustfmt::skip]
pub struct WentBack {
    #[n(1)] pub witness: NodeId,
}

/// As much of a registration as the member key says.
impl From<MemberEntry> for NodeEntry {
    fn from(member: MemberEntry) -> Self {
        Self {
            incarnation: member.incarnation,
            address: member.address,
            rack: None,
            front_end: Vec::new(),
            versions: member.versions,
            disk: member.disk,
            location: None,
            lease_ms: 0,
            serial: 0,
        }
    }
}

impl ClusterEntry {
    /// A cluster at the lowest feature level, so that any node of this release can join it.
    pub fn open(id: ClusterId) -> Self {
        let level = Versions::SUPPORTED.min;
        Self::Open { id, level }
    }

    /// The cluster that can use the store, at once or after an upgrade.
    pub fn id(&self) -> Option<ClusterId> {
        match *self {
            Self::Open { id, .. } | Self::Closed(Closure::Upgrade { cluster: id }) => Some(id),
            Self::Closed(_) => None,
        }
    }
}

impl std::fmt::Display for Closure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Upgrade { .. } => f.write_str("this store has yet to be upgraded; start a node"),
            Self::Move { .. } => {
                f.write_str("a move into this store is not finished; run it again")
            }
            Self::Rebuild { nodes } => {
                let ids: Vec<_> = nodes.iter().map(NodeId::to_string).collect();
                let ids = ids.join(",");
                write!(
                    f,
                    "a rebuild of this store from nodes {ids} is not finished"
                )
            }
        }
    }
}
