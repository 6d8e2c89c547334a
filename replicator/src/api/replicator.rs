//! One running node.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use strandline_engine::{Engine, LogId, Offset, PartitionName, Records};

use super::admin::{self, PartitionSpec};
use super::builder::ReplicatorBuilder;
use super::client::Client;
use super::fetch::{Fetch, WatchSet};
use super::health::Unhealthy;
use super::internal::Internal;
use super::metrics::Metrics;
use super::partition::Partition;
use super::to_record::ToRecord;
use super::transactions::{self, AtomicAppends, TransactionStatus, TransactionalId};
use super::{deletion, grow, retirement};
use crate::error::Result;
use crate::node::{Events, Exclusion, Found, Node, Service, Slot, Threshold, Ticket};
use crate::pool::Pool;
use crate::protocol::{NodeId, Role};
use crate::store::{EmbeddedStore, MetadataStore};

/// One node of a cluster. Cheap to clone.
///
/// Dropping the last clone without [`shutdown`](Self::shutdown) is a crash: nothing committed is
/// lost, but the partitions that it led wait for its lease to run out.
#[derive(Clone)]
pub struct Replicator {
    running: Arc<Running>,
}

struct Running {
    client: Arc<Client>,
    pool: Mutex<Option<Pool>>,
    /// Set if the node has opened it.
    engine: Mutex<Option<Engine>>,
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
    /// Starts a cluster of one node, which keeps its logs and its metadata in `dir`. Blocks.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let store = EmbeddedStore::open(dir.as_ref().join("metadata"))?;
        Self::builder_in(NodeId::new(1), dir.as_ref().join("logs"))?
            .store(store)
            .start()
    }

    /// Sets up node `id` on an engine of its own in `dir`, with default settings. The node closes
    /// that when it stops. Blocks while the engine opens.
    pub fn builder_in(id: NodeId, dir: impl AsRef<Path>) -> Result<ReplicatorBuilder> {
        ReplicatorBuilder::owning(id, Engine::builder(dir.as_ref()))
    }

    /// Sets up node `id` on `engine`, which must serve no other node.
    pub fn builder(id: NodeId, engine: &Engine) -> ReplicatorBuilder {
        ReplicatorBuilder::new(id, engine.clone())
    }

    pub(crate) fn new(node: Arc<Node>, pool: Option<Pool>, engine: Option<Engine>) -> Self {
        Self {
            running: Arc::new(Running {
                client: Client::start(node),
                pool: Mutex::new(pool),
                engine: Mutex::new(engine),
            }),
        }
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        self.running.client.node()
    }

    pub(super) fn client(&self) -> &Arc<Client> {
        &self.running.client
    }

    /// This node's id.
    pub fn id(&self) -> NodeId {
        self.node().id()
    }

    /// The engine that holds its logs, until it stops.
    pub fn engine(&self) -> Option<Engine> {
        self.node().context().storage().engine()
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

    /// Its metrics at this moment. This visits each of its replicas, so poll it by the second.
    pub fn metrics(&self) -> Result<Metrics> {
        Metrics::of(self.node())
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
        self.client().partition(name)
    }

    /// Every partition of the cluster, by name.
    pub fn partitions(&self) -> Vec<Partition> {
        let all = self.node().partitions().all().into_iter();
        (all.filter_map(|(name, found)| Partition::open(self.client(), &name, found))).collect()
    }

    /// The partitions of which this node is a replica or still has a log, by name. Unlike
    /// [`partitions`](Self::partitions), it costs no more in a larger cluster.
    pub fn hosted_partitions(&self) -> Vec<Partition> {
        let hosted = self.node().partitions().slots().into_iter().filter(|slot| {
            let state = slot.lock();
            let record = state.replica().record();
            state.log().is_some() || record.is_some_and(|it| it.replicas.contains(&self.id()))
        });
        let open = |slot: Arc<Slot>| {
            Partition::open(self.client(), &slot.name().clone(), Found::Slot(slot))
        };
        hosted.filter_map(open).collect()
    }

    /// Whether this node holds a log of that name which the store does not account for. It can be
    /// no replica of a new partition of that name until an operator has moved the log away.
    pub fn has_unrecorded_log(&self, name: &PartitionName) -> bool {
        self.node().partitions().has_unrecorded_log(name)
    }

    /// Creates a partition. Resolves once it has a leader, or at once if no replica is running.
    ///
    /// Fails with [`Cause::Halted`](crate::Cause::Halted) if this node is to be a replica, and holds a log of that name
    /// which the store does not account for.
    pub fn create_partition(&self, spec: PartitionSpec) -> Ticket<Partition> {
        admin::create(self.client(), spec, false)
    }

    /// As [`create_partition`](Self::create_partition), but a partition of that name will do,
    /// whatever its replicas and settings. If the spec has a [`log_id`](PartitionSpec::log_id), one
    /// with another gives [`Cause::Replaced`](crate::Cause::Replaced).
    pub fn ensure_partition(&self, spec: PartitionSpec) -> Ticket<Partition> {
        admin::create(self.client(), spec, true)
    }

    /// Partition 0 of `topic`, which is created if need be, with default settings and this many
    /// `replicas`. It picks running nodes, and if they stay too few for two leases, members that are down. It waits up
    /// to 30 s for the cluster to have as many members, and for a majority of that number to be running.
    /// For any other choice, use [`ensure_partition`](Self::ensure_partition).
    pub fn open_partition(&self, topic: &str, replicas: usize) -> Ticket<Partition> {
        let (client, name) = (self.client().clone(), PartitionName::new(topic, 0));
        (self.node().context()).run(async move { admin::open(&client, name?, replicas).await })
    }

    /// Makes this node's log `name`, which was written through the engine alone, into a partition
    /// that `replicas` keep. They must include this node. The log keeps its records, offsets, id and
    /// settings, and from now on only its [`Partition`] can change it.
    ///
    /// This node leads, and alone is in the ISR. The others join once they have copied the log, and
    /// none can lead before. Min ISR is a majority, so `acks=all` is refused until that many have.
    /// The ticket resolves when all have, which for a large log needs a longer
    /// [`timeout`](Ticket::timeout).
    ///
    /// After a crash or an error, call it again, which finishes what was begun.
    /// It fails, and leaves the log as it is, if the cluster has another partition of this name, or
    /// the log is offline or damaged.
    pub fn replicate_log(
        &self,
        name: &PartitionName,
        replicas: impl IntoIterator<Item = NodeId>,
    ) -> Ticket<Partition> {
        grow::replicate_log(self.client(), name.clone(), Vec::from_iter(replicas))
    }

    /// Like [`Partition::wait_until_deleted`], for each log of `topic` that `is_chosen` picks.
    /// That includes those which this node has yet to hear of, and those which are deleted already
    /// but may still be served. This call blocks for one read of `store`, which is the node's own.
    pub fn wait_until_deleted(
        &self,
        store: &dyn MetadataStore,
        topic: &str,
        is_chosen: impl Fn(LogId) -> bool,
    ) -> Result<Ticket<()>> {
        deletion::wait_for_topic(self.client(), store, topic, is_chosen)
    }

    /// Limits the bytes a second that this node sends, over all its partitions, to the replicas that
    /// reassignments add. A replica that is in sync is never held back. Default: no limit.
    pub fn throttle_reassignments(&self, bytes_per_second: Option<NonZeroU64>) {
        let node = self.node();
        if node
            .context()
            .cluster()
            .throttle()
            .set_rate(bytes_per_second)
        {
            node.partitions().wake_all();
        }
    }

    /// Stops waiting for a node that is gone for good to remove the logs that were moved away from it
    /// or deleted. Until then, their partitions name it, and it holds the feature level back. Should
    /// it return, it leaves those logs alone.
    ///
    /// It is refused while the node is registered or is a replica. This call blocks for one read of
    /// `store`, which is this node's own.
    pub fn forget_node(&self, store: &dyn MetadataStore, node: NodeId) -> Result<Ticket<()>> {
        retirement::forget_node(self.node(), store, node)
    }

    /// Waits for records, and resolves with one result for each partition, in the order asked.
    ///
    /// The wait ends as soon as one of these holds, and the results may then be empty:
    /// - `min_bytes` can be read, or `max_wait` is over;
    /// - a partition has more than this fetch can return, be it for a limit or a segment's end;
    /// - a partition fails, as when it is deleted or the node stops;
    /// - a partition's epoch or this node's role in it changes;
    /// - a follower's high watermark moves, though it still has nothing for this reader.
    ///
    /// Earlier partitions get their share of `max_bytes` first, so rotate them, or let a
    /// [`WatchSet`] do it. Only the first batch of the first result that has any may exceed a limit.
    ///
    /// Recent records are read by the thread that waits, and others by the node's reader threads.
    /// Dropping the ticket ends the fetch. It times out 30 s after `max_wait`, should the disk hang.
    pub fn fetch(&self, fetch: Fetch) -> Ticket<Vec<Result<Records>>> {
        fetch.start(self.node())
    }

    /// An empty [`WatchSet`].
    pub fn watch_set(&self) -> WatchSet {
        WatchSet::new(self.node())
    }

    /// Appends each record to its partition, and resolves with their offsets, in order. Whatever
    /// fails, a [`Reader`](super::Reader) sees all of them or none, and no transaction stays open.
    ///
    /// It works on any node and waits out a failover. One partition's records must fit in one batch,
    /// and a marker takes one more offset after them. They are not ordered with sends that are still
    /// under way. With 64 MiB waiting, it fails with [`Cause::Busy`](crate::Cause::Busy).
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let node = strandline_replicator::Replicator::open(dir.path())?;
    /// # let debits = node.open_partition("debits", 1).blocking()?;
    /// # let credits = node.open_partition("credits", 1).blocking()?;
    /// node.append_atomically([(&debits, "ada -5"), (&credits, "bob +5")]).blocking()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn append_atomically<'a>(
        &self,
        records: impl IntoIterator<Item = (&'a Partition, impl ToRecord)>,
    ) -> Ticket<Vec<Offset>> {
        AtomicAppends::append(self.client(), records)
    }

    /// The coordinator's calls for one of Kafka's transactional ids, of up to 1,024 bytes.
    pub fn transactional_id(&self, id: impl Into<String>) -> TransactionalId {
        TransactionalId::new(self.client().clone(), id.into())
    }

    /// Every transactional id of the cluster, those of atomic appends included, by id.
    pub fn transactions(&self) -> Ticket<Vec<TransactionStatus>> {
        (self.node().context()).run(transactions::list(self.client().clone()))
    }

    /// The node that runs the transaction coordinator now. The first call creates its partition.
    pub fn find_transaction_coordinator(&self) -> Ticket<NodeId> {
        let client = self.client().clone();
        self.node().context().run(async move {
            let partition = Internal::TRANSACTIONS.ensure(&client, &[]).await?;
            let led = partition.wait(Threshold::AnyStep, |it| Ok(it.status()?.leader));
            led.await
        })
    }

    /// Whether this node runs the transaction coordinator now.
    pub fn is_transaction_coordinator(&self) -> bool {
        let partition = self.partition(&Internal::TRANSACTIONS.name());
        partition.is_ok_and(|it| it.role().is_ok_and(|role| role == Role::Leader))
    }

    /// Receives the [requests](Self::request) for `service` on this node. Its name has up to 255
    /// bytes, and those that begin with `strandline.` are the library's.
    pub fn serve(&self, service: &str) -> Result<Service> {
        self.node().peers().requests().serve(service)
    }

    /// Sends up to 80 MiB to a [service](Self::serve) on the node `to`, which may be this one, and
    /// resolves with the reply. It goes over the nodes' own connections, with their TLS.
    ///
    /// It is sent once, and never again. The service has not seen it unless the error
    /// [may be present](crate::Error::may_be_present). A service that has 65,536 requests or 64 MiB
    /// of them unanswered refuses more with [`Cause::Busy`](crate::Cause::Busy).
    pub fn request(&self, to: NodeId, service: &str, body: impl Into<Bytes>) -> Ticket<Bytes> {
        self.node()
            .peers()
            .requests()
            .send(to, service, body.into())
    }

    /// Subscribes to every later change of role, leader, ISR, settings, standing or nodes. To miss
    /// nothing, subscribe first and then look at the [`partitions`](Self::partitions).
    pub fn events(&self) -> Events {
        self.node().context().subscribers().subscribe()
    }

    /// Lets the writes under way commit, hands each partition that this node leads to a
    /// caught-up follower, leaves every ISR, and stops. Blocks. If you gave it its engine, close
    /// that afterwards. Wait for your sends first, as those still queued fail.
    ///
    /// The node has stopped even on an error, which means that the hand-over did not finish
    /// within the lag limit, or that the store was not told.
    pub fn shutdown(&self) -> Result<()> {
        Self::shutdown_together([self])
    }

    /// As [`shutdown`](Self::shutdown), for several nodes of one cluster. None hands over to another
    /// or removes it from an ISR, so any min ISR of them can go on after a restart.
    pub fn shutdown_together<'a>(nodes: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        // In one order, so that two callers cannot hold a lock each.
        let nodes = BTreeMap::from_iter(nodes.into_iter().map(|it| (Arc::as_ptr(&it.running), it)));
        let ids = Vec::from_iter(nodes.values().map(|it| it.id()));
        let mut running = Vec::from_iter(nodes.values().map(|it| (it, it.running.pool.lock())));
        running.retain(|(_, pool)| pool.is_some());
        (running.iter()).for_each(|(it, _)| it.node().note_stopping(&ids));
        let hand_overs = Vec::from_iter(running.iter().map(|(it, _)| {
            let lag_limit = it.node().config().protocol.lag_limit;
            it.node().begin_shutdown().timeout(lag_limit)
        }));
        let mut outcomes = Vec::from_iter(hand_overs.into_iter().map(Ticket::blocking));
        for (it, pool) in &mut running {
            outcomes.extend(pool.take().map(Pool::leave));
            let engine = it.running.engine.lock().take();
            outcomes.extend(engine.map(|engine| Ok(engine.close()?)));
        }
        outcomes.into_iter().collect()
    }

    /// What dropping the last clone does.
    pub(super) fn crash(&self) {
        self.running.halt();
    }
}

impl Running {
    fn halt(&self) {
        let pool = self.pool.lock().take();
        drop(pool);
        self.client.node().close();
        self.engine.lock().take();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.halt();
    }
}

impl fmt::Debug for Replicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replicator")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
