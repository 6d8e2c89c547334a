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

use crate::access::{AccessImage, Authorizer};
use crate::blocking_pool::BlockingPool;
use crate::cluster::{
    Duty, RunningNode, Store, enrol, running_nodes, tell_high_watermarks, tell_reach,
};
use crate::connection::ReplyMemory;
use crate::error::ApiError;
use crate::groups::Coordinator;
use crate::metrics::ClientMetrics;
use crate::migration;
use crate::quotas::Quotas;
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
    authorizer: Arc<Authorizer>,
    quotas: Quotas,
    metrics: ClientMetrics,
    cluster_id: String,
    supervisor: Supervisor,
    blocking_pool: BlockingPool,
    login_pool: BlockingPool,
    reply_memory: ReplyMemory,
    log_moves: LogMoves,
    bound_listeners: OnceLock<String>,
    /// Dropping it ends them.
    _tasks: JoinSet<()>,
}

impl Broker {
    /// Puts a broker on a node that uses `store`, and whose front end is its advertised
    /// listeners. Blocks, and must be called inside a runtime.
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
        let authorizer = Arc::new(Authorizer::new(settings.clone(), topics.access().clone()));
        let groups = Arc::new(Coordinator::new(
            replicator.clone(),
            topics.clone(),
            authorizer.clone(),
            settings.clone(),
        ));
        let mut tasks = JoinSet::new();
        tasks.spawn(supervisor.task("group-coordinator", groups.clone().run()));
        tasks.spawn(tell_reach(replicator.clone())?);
        tasks.spawn(tell_high_watermarks(replicator.clone())?);
        Ok(Self {
            authorizer,
            quotas: Quotas::new(settings.clone(), topics.access().clone()),
            metrics: ClientMetrics::default(),
            login_pool: BlockingPool::new(cores.div_ceil(4)),
            cluster_id: store.cluster_id()?,
            store,
            groups,
            topics,
            supervisor,
            // Wide enough that a few slow jobs keep no quick one waiting.
            blocking_pool: BlockingPool::new(cores.max(4)),
            reply_memory: ReplyMemory::new(settings.queued_max_response_bytes),
            log_moves: LogMoves::default(),
            bound_listeners: OnceLock::new(),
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

    pub(crate) fn access(&self) -> &Arc<AccessImage> {
        self.topics.access()
    }

    pub(crate) fn authorizer(&self) -> &Authorizer {
        &self.authorizer
    }

    pub(crate) fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub(crate) fn metrics(&self) -> &ClientMetrics {
        &self.metrics
    }

    /// For checking passwords. It is narrow, as anyone who can connect can ask for that.
    pub(crate) fn login_pool(&self) -> &BlockingPool {
        &self.login_pool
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

    /// Where it listens for clients, once it does, as `listeners` would say it.
    pub(crate) fn bound_listeners(&self) -> &OnceLock<String> {
        &self.bound_listeners
    }

    /// The running brokers that have a `listener`, or all, by id.
    pub(crate) fn running_nodes(&self, listener: Option<&str>) -> Vec<RunningNode> {
        running_nodes(&self.replicator, listener)
    }
}
