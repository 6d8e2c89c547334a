//! Saying who leads a partition.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use strandline_engine::Epoch;
use strandline_replicator::{NodeId, Partition, Role, Status};

use crate::access::Operation;
use crate::cluster::RunningNode;
use crate::error::ApiError;
use crate::handlers::context::{RequestContext, TopicKey};

/// Where a partition's replicas are, as a client is told.
pub struct Placement {
    /// Only one that is running.
    pub leader: Option<NodeId>,
    pub epoch: Option<Epoch>,
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    pub eligible: Vec<NodeId>,
    pub offline: Vec<NodeId>,
}

impl Placement {
    /// A partition that is still to be created has only the replicas that it is `assigned`.
    pub fn of(partition: Option<Partition>, assigned: &[NodeId], running: &[RunningNode]) -> Self {
        let is_running = |node: &NodeId| running.iter().any(|it| it.id == *node);
        let (leader, epoch, replicas, isr, eligible) =
            match partition.and_then(|it| it.status().ok()) {
                Some(it) => (it.leader, it.epoch, it.replicas, it.isr, it.eligible),
                None => (None, None, assigned.to_vec(), Vec::new(), Vec::new()),
            };
        let offline = replicas
            .iter()
            .copied()
            .filter(|node| !is_running(node))
            .collect();
        Self {
            leader: leader.filter(is_running),
            epoch,
            replicas,
            isr,
            eligible,
            offline,
        }
    }

    pub fn error_code(&self) -> i16 {
        self.leader
            .map_or(ResponseError::LeaderNotAvailable.code(), |_| 0)
    }
}

/// A handle that fails unless the partition is in `epoch`, if the client gave one (KIP-320).
pub fn fenced(partition: Partition, epoch: i32) -> Partition {
    match u32::try_from(epoch) {
        Ok(epoch) => partition.in_epoch(Epoch::new(epoch)),
        Err(_) => partition,
    }
}

/// The partition's status, if this node leads it.
pub fn led(partition: &Partition) -> Result<Status, ApiError> {
    let status = partition.status()?;
    match status.role {
        Role::Leader => Ok(status),
        _ => Err(not_leader()),
    }
}

pub fn not_leader() -> ApiError {
    let message = "this node does not lead the partition";
    ApiError::new(ResponseError::NotLeaderOrFollower, message)
}

/// Tells a client that has asked the wrong node where to go, which saves it a Metadata request (KIP-951).
#[derive(Default)]
pub struct LeaderHints {
    running: Option<Vec<RunningNode>>,
    named: BTreeSet<NodeId>,
}

impl LeaderHints {
    /// The leader and its epoch, if they bear on an error with this `code`.
    pub fn hint(
        &mut self,
        context: &RequestContext,
        topic: &TopicKey,
        index: i32,
        code: i16,
    ) -> Option<(NodeId, Epoch)> {
        use ResponseError::{FencedLeaderEpoch, NotLeaderOrFollower};
        ResponseError::try_from_code(code)
            .filter(|it| [FencedLeaderEpoch, NotLeaderOrFollower].contains(it))?;
        let status = context
            .topic_by(topic, Operation::Describe)
            .ok()?
            .partition(index)
            .ok()?
            .status()
            .ok()?;
        let running = self.running.get_or_insert_with(|| context.running_nodes());
        let leader = status
            .leader
            .filter(|&id| running.iter().any(|it| it.id == id))?;
        self.named.insert(leader);
        Some((leader, status.epoch?))
    }

    /// The nodes that the hints have named.
    pub fn into_nodes(self) -> impl Iterator<Item = RunningNode> {
        (self.running.into_iter().flatten()).filter(move |node| self.named.contains(&node.id))
    }
}
