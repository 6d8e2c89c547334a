//! What all the parts of a node share. It knows none of them.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use strandline_engine::{Engine, LogId, Owner};

use super::clocks::Clocks;
use super::cluster_state::{ClusterSnapshot, ClusterState};
use super::config::Config;
use super::counters::Counters;
use super::driver::{Driver, ReadJob, Task};
use super::events::Subscribers;
use super::slot::SlotId;
use super::storage::Storage;
use super::tasks::Tasks;
use super::ticket::Ticket;
use super::timers::Timers;
use super::transition_log::TransitionLog;
use crate::error::{Cause, Result};
use crate::protocol::{Identity, Incarnation, NodeId};
use crate::wire::ClusterId;

pub struct NodeContext {
    me: Identity,
    config: Config,
    driver: Arc<dyn Driver>,
    /// For each shard.
    timers: Vec<Arc<Timers>>,
    tasks: Tasks,
    storage: Storage,
    cluster: RwLock<Arc<ClusterState>>,
    clocks: Clocks,
    counters: Counters,
    subscribers: Subscribers,
    transitions: TransitionLog,
    random: Mutex<fastrand::Rng>,
}

impl NodeContext {
    pub(super) fn new(
        id: NodeId,
        engine: Engine,
        config: Config,
        cluster: ClusterId,
        driver: Arc<dyn Driver>,
        seed: u64,
    ) -> Result<Self> {
        let storage = Storage::claim(engine.clone(), Owner::new(cluster.0, id.get()))?;
        let mut random = fastrand::Rng::with_seed(seed);
        let me = Identity {
            node: id,
            incarnation: Incarnation::new(random.u64(..)),
            disk: engine.disk_id(),
            durability: engine.durability(),
        };
        Ok(Self {
            me,
            cluster: RwLock::new(Arc::new(ClusterState::new(me, &config, driver.now()))),
            timers: (0..config.shards)
                .map(|shard| Arc::new(Timers::new(driver.clone(), shard)))
                .collect(),
            tasks: Tasks::new(driver.clone()),
            config,
            driver,
            storage,
            clocks: Clocks::default(),
            counters: Counters::default(),
            subscribers: Subscribers::default(),
            transitions: TransitionLog::default(),
            random: Mutex::new(random),
        })
    }

    pub fn id(&self) -> NodeId {
        self.me.node
    }

    pub fn me(&self) -> Identity {
        self.me
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn now(&self) -> Duration {
        self.driver.now()
    }

    /// A peer that has dialled may have more shards than this node.
    pub fn timers_of(&self, shard: usize) -> &Arc<Timers> {
        &self.timers[shard % self.timers.len()]
    }

    /// Fails once the node has stopped, as no timer fires after that.
    pub async fn sleep(&self, span: Duration) -> Result<()> {
        let mut timer = self.timers[0].sleep_until(self.now().saturating_add(span));
        poll_fn(|context| match Pin::new(&mut timer).poll(context) {
            _ if self.storage.is_closed() => Poll::Ready(Err(Cause::Closed.into())),
            due => due.map(Ok),
        })
        .await
    }

    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    /// Runs `work` whatever becomes of the ticket. The work keeps its own deadline.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Ticket<T> {
        // Work that is dropped may have begun, so only here is a refusal certain.
        if self.storage.is_closed() {
            return Ticket::ready(&self.timers[0], Err(Cause::Closed.into()));
        }
        let (promise, ticket) = Ticket::promised(&self.timers[0]);
        self.tasks.spawn(async move { promise.resolve(work.await) });
        ticket.timeout(Duration::MAX)
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub fn subscribers(&self) -> &Subscribers {
        &self.subscribers
    }

    pub fn cluster(&self) -> Arc<ClusterState> {
        self.cluster.read().clone()
    }

    pub fn fresh_log_id(&self) -> LogId {
        LogId::new(self.random.lock().u128(..))
    }

    /// Has a reader thread run `read`, unless the future is dropped first.
    pub async fn read_aside<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let result = self.start_read(Task::Read, read).await;
        result.map_err(|_| match self.storage.is_closed() {
            false => Cause::Busy.into(),
            true => Cause::Closed.into(),
        })
    }

    pub(super) fn start_read<T: Send + 'static>(
        &self,
        task: fn(ReadJob) -> Task,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        self.counters.cold_reads.add(1);
        self.driver.schedule(task(Box::new(move || {
            if !sender.is_closed() {
                drop(sender.send(read()));
            }
        })));
        receiver
    }

    pub(super) fn driver(&self) -> &Arc<dyn Driver> {
        &self.driver
    }

    pub(super) fn transitions(&self) -> &TransitionLog {
        &self.transitions
    }

    pub(super) fn clocks(&self) -> &Clocks {
        &self.clocks
    }

    /// The cluster as a partition without a slot sees it now.
    pub fn snapshot(&self) -> ClusterSnapshot {
        self.snapshot_for(SlotId::default())
    }

    pub(super) fn snapshot_for(&self, partition: SlotId) -> ClusterSnapshot {
        ClusterSnapshot::new(self.cluster(), self.now(), partition)
    }

    pub(super) fn update_cluster<T>(&self, update: impl FnOnce(&mut ClusterState) -> T) -> T {
        update(Arc::make_mut(&mut self.cluster.write()))
    }

    pub fn fresh_seed(&self) -> u64 {
        self.random.lock().u64(..)
    }
}
