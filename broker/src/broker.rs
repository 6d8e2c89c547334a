//! What the handlers of one node share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use strandline_engine::{Engine, PartitionName};
use strandline_replicator::store::MetadataStore;
use strandline_replicator::{NodeId, Replicator};
use tokio::task::JoinSet;

use crate::blocking_pool::BlockingPool;
use crate::cluster::{Duty, RunningNode, Store, enrol, running_nodes, tell_reach};
use crate::connection::ReplyMemory;
use crate::error::ApiError;
use crate::groups::Coordinator;
use crate::migration;
use crate::settings::Settings;
use crate::supervisor::Supervisor;
use crate::topics::Topics;

/// The logs that clients have asked to move between this node's disks, with where each is going.
pub(crate) type LogMoves = Arc<Mutex<BTreeMap<PartitionName, PathBuf>>>;

/// One node, as Kafka's clients see it.
pub struct Broker {
    replicator: Replicator,
    store: Store,
    settings: Arc<Settings>,
    topics: Arc<Topics>,
    groups: Arc<Coordinator>,
    cluster_id: String,
    supervisor: Supervisor,
    blocking_pool: BlockingPool,
    reply_memory: ReplyMemory,
    log_moves: LogMoves,
    listen_address: OnceLock<String>,
    /// Dropping it ends them.
    _tasks: JoinSet<()>,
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
        enrol(&replicator, &settings, store.blocking(), Duty::Active)?;
        migration::upgrade(&replicator, &settings, store.blocking())?;
        let supervisor = Supervisor::default();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let topics = Topics::start(
            replicator.clone(),
            store.clone(),
            settings.clone(),
            &supervisor,
        )?;
        let groups = Arc::new(Coordinator::new(
            replicator.clone(),
            topics.clone(),
            settings.clone(),
        ));
        let mut tasks = JoinSet::new();
        tasks.spawn(supervisor.task("group-coordinator", groups.clone().run()));
        tasks.spawn(tell_reach(replicator.clone())?);
        Ok(Self {
            cluster_id: store.cluster_id()?,
            store,
            groups,
            topics,
            supervisor,
            // Wide enough that a few slow jobs keep no quick one waiting.
            blocking_pool: BlockingPool::new(cores.max(4)),
            reply_memory: ReplyMemory::new(settings.queued_max_response_bytes),
            log_moves: LogMoves::default(),
            listen_address: OnceLock::new(),
            replicator,
            settings,
            _tasks: tasks,
        })
    }

    pub(crate) fn id(&self) -> NodeId {
        self.replicator.id()
    }

    pub(crate) fn replicator(&self) -> &Replicator {
        &self.replicator
    }

    pub(crate) fn engine(&self) -> Result<Engine, ApiError> {
        let stopped = || ApiError::new(ResponseError::KafkaStorageError, "the node has stopped");
        self.replicator.engine().ok_or_else(stopped)
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn topics(&self) -> &Topics {
        &self.topics
    }

    pub(crate) fn groups(&self) -> &Coordinator {
        &self.groups
    }

    pub(crate) fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    pub(crate) fn supervisor(&self) -> &Supervisor {
        &self.supervisor
    }

    /// For batches that are large or compressed, and whatever else would hold up other connections.
    pub(crate) fn blocking_pool(&self) -> &BlockingPool {
        &self.blocking_pool
    }

    pub(crate) fn reply_memory(&self) -> &ReplyMemory {
        &self.reply_memory
    }

    pub(crate) fn log_moves(&self) -> &LogMoves {
        &self.log_moves
    }

    /// Where it listens for clients, once it does.
    pub(crate) fn listen_address(&self) -> &OnceLock<String> {
        &self.listen_address
    }

    /// The running brokers, by id.
    pub(crate) fn running_nodes(&self) -> Vec<RunningNode> {
        running_nodes(&self.replicator)
    }

    /// Those of the running brokers that clients are told of, and the one to call the controller. Any
    /// node takes the requests that are meant for one. A decommissioned node is listed only if it `leads`.
    pub(crate) fn listed_nodes(
        &self,
        leads: impl Fn(NodeId) -> bool,
    ) -> (Vec<RunningNode>, NodeId) {
        let (mut listed, duties) = (self.running_nodes(), self.topics.duties());
        listed.retain(|node| duties.get(&node.id) != Some(&Duty::Drained) || leads(node.id));
        let own = listed.iter().find(|node| node.id == self.id());
        let controller = own.or(listed.first()).map_or(self.id(), |node| node.id);
        (listed, controller)
    }
}
