//! One running node.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use strandline_engine::{Engine, PartitionName};

use super::builder::ReplicatorBuilder;
use super::health::Unhealthy;
use super::partition::Partition;
use crate::error::{Cause, Result};
use crate::node::{Events, Exclusion, Found, Node, Slot};
use crate::pool::Pool;
use crate::protocol::{Halt, NodeId};

/// One node of a cluster. Cheap to clone.
///
/// Dropping the last clone without [`shutdown`](Self::shutdown) is a crash: nothing committed is
/// lost, but the partitions that it led wait for its lease to run out.
#[derive(Clone)]
pub struct Replicator {
    running: Arc<Running>,
}

struct Running {
    node: Arc<Node>,
    pool: Mutex<Option<Pool>>,
}

/// A registered node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeInfo {
    /// Which node it is.
    pub id: NodeId,
    /// Where its peers reach it.
    pub address: String,
    /// Its rack.
    pub rack: Option<String>,
    /// What it was given as [`ReplicatorBuilder::front_end`].
    pub front_end: Bytes,
}

impl Replicator {
    /// Sets up node `id` on `engine`, which must serve no other node.
    pub fn builder(id: NodeId, engine: &Engine) -> ReplicatorBuilder {
        ReplicatorBuilder::new(id, engine.clone())
    }

    pub(crate) fn new(node: Arc<Node>, pool: Option<Pool>) -> Self {
        Self {
            running: Arc::new(Running {
                node,
                pool: Mutex::new(pool),
            }),
        }
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.running.node
    }

    /// This node's id.
    pub fn id(&self) -> NodeId {
        self.node().id()
    }

    /// Whether this node can do its job. If not, a front-end should send its clients to another.
    /// With the store down for every node, it still can. This waits for no disk and no partition.
    pub fn health(&self) -> Result<(), Unhealthy> {
        match self.node() {
            node if node.context().storage().engine().is_none() => Err(Unhealthy::Stopped),
            node if node.is_superseded() => Err(Unhealthy::Superseded),
            node if node.is_hung() => Err(Unhealthy::Hung),
            node if node.is_cut_off() => Err(Unhealthy::CutOff),
            _ => Ok(()),
        }
    }

    /// Why this node has stopped itself, if it has: its id was taken, the store has gone back, or it
    /// cannot follow the cluster's feature level.
    pub fn exclusion(&self) -> Option<&Exclusion> {
        self.node().exclusion()
    }

    /// The nodes that are registered, this one included, by id.
    pub fn nodes(&self) -> Vec<NodeInfo> {
        let cluster = self.node().context().cluster();
        let nodes = cluster.registered().iter().map(|(&id, entry)| NodeInfo {
            id,
            address: entry.address.clone(),
            rack: entry.rack.clone(),
            front_end: Bytes::copy_from_slice(&entry.front_end),
        });
        nodes.collect()
    }

    /// Any partition of the cluster, whether or not this node is a replica of it. One created
    /// elsewhere appears a moment later; [`ensure_partition`](Self::ensure_partition) waits.
    pub fn partition(&self, name: &PartitionName) -> Result<Partition> {
        let found = self.node().partitions().find_log(name);
        if matches!(&found, Some(Found::Slot(slot)) if slot.lock().replica().is_unreadable()) {
            return Err(Cause::Halted(Halt::RecordUnreadable).into());
        }
        let partition = found.and_then(|found| Partition::open(self.node(), name, found));
        partition.ok_or_else(|| Cause::UnknownPartition(name.clone()).into())
    }

    /// Every partition of the cluster, by name.
    pub fn partitions(&self) -> Vec<Partition> {
        let all = self.node().partitions().all().into_iter();
        (all.filter_map(|(name, found)| Partition::open(self.node(), &name, found))).collect()
    }

    /// The partitions of which this node is a replica or still has a log, by name. Unlike
    /// [`partitions`](Self::partitions), it costs no more in a larger cluster.
    pub fn hosted_partitions(&self) -> Vec<Partition> {
        let hosted = self.node().partitions().slots().into_iter().filter(|slot| {
            let state = slot.lock();
            let record = state.replica().record();
            state.log().is_some() || record.is_some_and(|it| it.replicas.contains(&self.id()))
        });
        let open =
            |slot: Arc<Slot>| Partition::open(self.node(), &slot.name().clone(), Found::Slot(slot));
        hosted.filter_map(open).collect()
    }

    /// Whether this node holds a log of that name which the store does not account for. It can be
    /// no replica of a new partition of that name until an operator has moved the log away.
    pub fn has_unrecorded_log(&self, name: &PartitionName) -> bool {
        self.node().partitions().has_unrecorded_log(name)
    }

    /// Subscribes to every later change of role, leader, ISR, settings or standing. To miss
    /// nothing, subscribe first and then look at the [`partitions`](Self::partitions).
    pub fn events(&self) -> Events {
        self.node().context().subscribers().subscribe()
    }

    /// Lets the writes under way commit, hands each partition that this node leads to a
    /// caught-up follower, leaves every ISR, and stops. Blocks. Close the engine afterwards.
    ///
    /// The node has stopped even on an error, which means that the hand-over did not finish
    /// within the lag limit, or that the store was not told.
    pub fn shutdown(&self) -> Result<()> {
        let mut pool = self.running.pool.lock();
        let Some(pool) = pool.take() else {
            return Ok(());
        };
        let node = self.node();
        let handed_over = node
            .begin_shutdown()
            .timeout(node.config().protocol.lag_limit)
            .blocking();
        handed_over.and(pool.leave())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.pool.get_mut().take());
        self.node.close();
    }
}

impl fmt::Debug for Replicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replicator")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
