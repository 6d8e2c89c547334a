//! What the handlers of one node share.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use strandline_engine::{Epoch, Isolation, Offset};
use strandline_replicator::store::MetadataStore;
use strandline_replicator::{NodeId, Partition, Replicator, Role, Status};

use super::reply_memory::ReplyMemory;
use crate::cluster::{RunningNode, Store, enrol, running_nodes};
use crate::groups::Coordinator;
use crate::lane::Lane;
use crate::migration;
use crate::refusal::Refusal;
use crate::settings::Settings;
use crate::supervisor::Supervisor;
use crate::topics::Topics;

/// One node, as Kafka's clients see it.
pub struct Broker {
    pub(crate) replicator: Replicator,
    pub(crate) settings: Arc<Settings>,
    pub(crate) topics: Arc<Topics>,
    pub(super) groups: Arc<Coordinator>,
    pub(super) cluster_id: String,
    pub(crate) supervisor: Supervisor,
    /// For batches that are large or compressed.
    pub(super) checks: Lane,
    pub(crate) reply_memory: ReplyMemory,
}

impl Broker {
    /// Puts a broker on a node that uses `store`, and whose front end is its `HOST:PORT`. Blocks,
    /// and must be called inside a runtime.
    pub fn start(
        replicator: Replicator,
        store: Arc<dyn MetadataStore>,
        settings: Arc<Settings>,
    ) -> anyhow::Result<Self> {
        let store = Store::new(store);
        enrol(&replicator, &settings, store.blocking())?;
        migration::upgrade(&replicator, &settings, store.blocking())?;
        let supervisor = Supervisor::default();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let topics = Topics::start(
            replicator.clone(),
            store.clone(),
            settings.clone(),
            &supervisor,
        )?;
        Ok(Self {
            cluster_id: store.cluster_id()?,
            groups: Coordinator::start(
                replicator.clone(),
                topics.clone(),
                settings.clone(),
                supervisor.clone(),
            ),
            topics,
            supervisor,
            // Wide enough that a few slow jobs keep no quick one waiting.
            checks: Lane::new(cores.max(4)),
            reply_memory: ReplyMemory::new(settings.queued_max_response_bytes),
            replicator,
            settings,
        })
    }

    /// The running brokers, by id.
    pub(crate) fn brokers(&self) -> Vec<RunningNode> {
        running_nodes(&self.replicator)
    }

    /// A partition that fails unless it is in `epoch`, if the client gave one (KIP-320).
    pub(super) fn fenced(&self, topic: &str, index: i32, epoch: i32) -> Result<Partition, Refusal> {
        let partition = self.topics.partition(topic, index)?;
        Ok(match u32::try_from(epoch) {
            Ok(epoch) => partition.in_epoch(Epoch::new(epoch)),
            Err(_) => partition,
        })
    }
}

/// The partition's status, if this node leads it.
pub(super) fn led(partition: &Partition) -> Result<Status, Refusal> {
    let status = partition.status()?;
    match status.role {
        Role::Leader => Ok(status),
        _ => Err(not_leader()),
    }
}

pub(super) fn not_leader() -> Refusal {
    let message = "this node does not lead the partition";
    Refusal::new(ResponseError::NotLeaderOrFollower, message)
}

pub(super) fn isolation(level: i8) -> Isolation {
    match level {
        0 => Isolation::ReadUncommitted,
        _ => Isolation::ReadCommitted,
    }
}

pub(super) fn wire_id(node: NodeId) -> BrokerId {
    BrokerId(node.get().cast_signed())
}

pub(super) fn wire_offset(offset: Offset) -> i64 {
    offset.get().cast_signed()
}

pub(super) fn wire_epoch(epoch: Option<Epoch>) -> i32 {
    epoch.map_or(-1, |epoch| epoch.get().cast_signed())
}
