//! The handle on a partition.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use strandline_engine::{
    Bounds, Epoch, Isolation, Log, LogId, Offset, PartitionName, ProducerStatus, Records,
    ReplicaLog,
};

use super::client::Client;
use super::cursors::Cursor;
use super::leader;
use super::machine::{Replicated, StateMachine};
use super::producer::Producer;
use super::reader::{ReaderBuilder, Start};
use super::to_record::{ToRecord, dated_batch};
use crate::error::{Cause, Error, Result};
use crate::node::{
    ClusterSnapshot, Found, LeaderTerm, Node, Slot, State, Threshold, Ticket, Watch,
};
use crate::protocol::{Leader, NodeId, PartitionState, living_leader};
use crate::store::Version;
use crate::wire::Operation;

/// One partition, as seen from one node. Cheap to clone.
///
/// [`send`](Self::send), [`reader`](Self::reader) and the other calls that come first here work on
/// any node and go on through failovers. The rest deal in Kafka's batches and in this node's own
/// replica, for a front-end whose clients find the leader themselves.
///
/// It stays tied to the partition that it was made for: after a deletion it fails, even if the
/// name is used again.
#[derive(Clone)]
pub struct Partition {
    pub(super) node: Arc<Node>,
    pub(super) client: Arc<Client>,
    name: PartitionName,
    /// Another node's partition is given one only when something needs it.
    slot: OnceLock<Arc<Slot>>,
    pub(super) log_id: LogId,
    fence: Option<Epoch>,
    /// Looked up at the first write, and tied to the fence.
    producer: OnceLock<Arc<Producer>>,
}

/// On any node. Each call finds the leader and waits out a failover, for up to 30 s.
impl Partition {
    /// Appends one record, and resolves with its offset once every replica in sync has it.
    ///
    /// The record is dated now, unless it has a timestamp, and shares a batch with those sent while
    /// the last batch was under way, or as its senders had their answers. A retry never stores it
    /// twice. One node's records keep the order of these calls, unless their handles have different
    /// [fences](Self::in_epoch), so there is no need to wait for one ticket before the next call. If
    /// one fails, the later ones still go on. With 64 MiB waiting, it fails with [`Cause::Busy`].
    ///
    /// ```
    /// # use strandline_replicator::{NewRecord, Replicator};
    /// # let dir = tempfile::tempdir()?;
    /// # let node = Replicator::open(dir.path())?;
    /// # let orders = node.open_partition("orders", 1).blocking()?;
    /// let first = orders.send("tea");
    /// let keyed = orders.send(("table-7", "coffee"));
    /// let headed = orders.send(NewRecord::new(None, Some(b"cake")).headers(&[("paid", Some(b"no"))]));
    /// assert_eq!(headed.blocking()?, first.blocking()? + 2);
    /// # keyed.blocking()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn send(&self, record: impl ToRecord) -> Ticket<Offset> {
        self.producer().send(self, record.to_record())
    }

    /// Appends `records`, all or none, only if the log ends at `end`. Resolves with their offsets.
    /// They must fit in one batch, and are ordered with this node's [`send`](Self::send)s.
    ///
    /// Otherwise it fails with [`Cause::UnexpectedEnd`], whose `end` is committed. A retry after a
    /// failover is never mistaken for another writer.
    pub fn append_at(
        &self,
        end: Offset,
        records: impl IntoIterator<Item = impl ToRecord>,
    ) -> Ticket<Range<Offset>> {
        let mut batch = dated_batch(self.node.context().storage().unix_millis());
        records
            .into_iter()
            .for_each(|record| batch.push_record(record.to_record()));
        self.producer().append_at(self, end, batch)
    }

    fn producer(&self) -> &Arc<Producer> {
        (self.producer).get_or_init(|| self.client.producers().of(self))
    }

    /// The committed offsets, from the log's start to its end. They include every write that was
    /// acknowledged before this call. Transactions' markers take offsets too.
    pub fn offsets(&self) -> Ticket<Range<Offset>> {
        let (partition, deadline) = (self.clone(), leader::deadline(&self.node));
        self.node.context().run(async move {
            let log = leader::ask(&partition, Operation::Bounds, deadline).await?;
            Ok(log.start..log.end)
        })
    }

    /// Sets up a reader of the records from `start` on.
    ///
    /// ```
    /// # use strandline_replicator::{Replicator, Start};
    /// # let dir = tempfile::tempdir()?;
    /// # let node = Replicator::open(dir.path())?;
    /// # let orders = node.open_partition("orders", 1).blocking()?;
    /// # orders.send("tea").blocking()?;
    /// for record in orders.reader(Start::Latest).backwards().limit(10).blocking()? {
    ///     println!("{:?}", record?.value());
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reader(&self, start: impl Into<Start>) -> ReaderBuilder {
        ReaderBuilder::new(self.clone(), start.into())
    }

    /// The cursor of this name, which may have up to 255 bytes.
    pub fn cursor(&self, name: impl Into<String>) -> Cursor {
        Cursor::new(self.clone(), name.into())
    }

    /// Keeps a [`StateMachine`] in this partition. Call it once on every node that may lead the
    /// partition or is to [call](Replicated::call) the machine, and keep the handle.
    ///
    /// Whenever this node is elected, it makes a machine with `new` and applies the whole log to it.
    /// So give the partition compaction or no cleanup at all, and not retention. The machine also
    /// applies what others append, but each of those writes can make a command start again.
    pub fn state_machine<M: StateMachine>(
        &self,
        new: impl FnMut() -> M + Send + 'static,
    ) -> Result<Replicated<M>> {
        Replicated::start(self.clone(), new)
    }
}

impl Partition {
    /// `None` if it is deleted.
    pub(super) fn open(
        client: &Arc<Client>,
        name: &PartitionName,
        found: Found<LogId>,
    ) -> Option<Self> {
        match found {
            Found::Image(log_id) => Some(Self::of_log(client, name, log_id)),
            Found::Slot(slot) => {
                let log_id = slot.lock().replica().live_state()?.log_id;
                Some(Self {
                    slot: slot.into(),
                    ..Self::of_log(client, name, log_id)
                })
            }
        }
    }

    /// The log may be one that has been deleted.
    pub(super) fn of_log(client: &Arc<Client>, name: &PartitionName, log_id: LogId) -> Self {
        Self {
            node: client.node().clone(),
            client: client.clone(),
            name: name.clone(),
            slot: OnceLock::new(),
            log_id,
            fence: None,
            producer: OnceLock::new(),
        }
    }

    /// Its name.
    pub fn name(&self) -> &PartitionName {
        &self.name
    }

    /// What tells it from other partitions that have had its name.
    pub fn log_id(&self) -> LogId {
        self.log_id
    }

    /// A handle whose reads and writes fail with [`Cause::FencedEpoch`] or
    /// [`Cause::UnknownEpoch`] unless the partition is in `epoch` (KIP-320). Changes to the
    /// partition's replicas, leader and settings are not fenced.
    #[must_use]
    pub fn in_epoch(&self, epoch: Epoch) -> Self {
        Self {
            fence: Some(epoch),
            producer: OnceLock::new(),
            ..self.clone()
        }
    }

    /// Committed batches, from the one that holds `from`: at least one, even above `max_bytes`.
    ///
    /// Any replica in sync serves reads, up to its own high watermark. From there to its log end
    /// the result is empty. Only the leader's error proves that an offset is out of range. A read
    /// stays within one segment, and includes the records of open and aborted transactions.
    ///
    /// A new leader, or a follower that has just started, may not know yet how much is committed.
    /// Until it does, it fails with [`Cause::OffsetNotAvailable`] where it has no record to give,
    /// so an empty result from the leader always means that the reader has seen everything.
    ///
    /// It blocks on the disk for what is not in memory, so on an async runtime use
    /// [`Replicator::fetch`](super::Replicator::fetch).
    pub fn read(&self, from: Offset, max_bytes: usize) -> Result<Records> {
        self.read_isolated(from, max_bytes, Isolation::ReadUncommitted)
    }

    /// Like [`read`](Self::read), but [`Isolation::ReadCommitted`] stops at this replica's last
    /// stable offset, and lists the [aborted](Records::aborted) transactions.
    pub fn read_isolated(
        &self,
        from: Offset,
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Records> {
        Ok(self
            .log_to_read(from, isolation)?
            .read_isolated(from, max_bytes, isolation)?)
    }

    /// The idempotent and transactional producers that this replica knows, if it serves reads.
    pub fn producers(&self) -> Result<Vec<ProducerStatus>> {
        Ok(self.readable_log()?.producers())
    }

    /// This replica's bounds, if it serves reads.
    pub fn bounds(&self) -> Result<Bounds> {
        Ok(self.readable_log()?.bounds())
    }

    /// The leader's high watermark, or at [`Isolation::ReadCommitted`] its last stable offset.
    /// Barring unclean elections, it never falls as the epoch rises, so a new leader fails with
    /// [`Cause::OffsetNotAvailable`] until it has caught up with its predecessor's. A deposed
    /// leader can give an older one until both its lease and its connections are gone.
    pub fn latest_offset(&self, isolation: Isolation) -> Result<Offset> {
        let state = self.slot().lock();
        let (record, leader, log) = self.leading(&state)?;
        if !leader.is_assured(record, &self.cluster()) {
            return Err(Cause::NotLeader { leader: None }.into());
        }
        let bounds = log.bounds();
        match leader.knows_committed(record, bounds.high_watermark) {
            true => Ok(bounds.readable_end(isolation)),
            false => Err(Cause::OffsetNotAvailable.into()),
        }
    }

    /// On the leader: the greatest epoch up to `epoch` that its log knows, and where that ends.
    pub fn end_of_epoch(&self, epoch: Epoch) -> Result<Option<(Epoch, Offset)>> {
        let state = self.slot().lock();
        let (record, _, log) = self.leading(&state)?;
        // Its log may be short, and a reader would take that for a truncation.
        match record.is_confirmed() {
            true => Ok(log.end_of_epoch(epoch)),
            false => Err(Cause::OffsetNotAvailable.into()),
        }
    }

    /// On the leader: where a reader in `rack` should read from `offset` (KIP-392). That is the
    /// leader itself, unless it is elsewhere and an ISR member in the rack holds that offset.
    pub fn select_replica(&self, rack: &str, offset: Offset) -> Result<NodeId> {
        let state = self.slot().lock();
        let (record, leader, log) = self.leading(&state)?;
        let (me, cluster) = (self.node.id(), self.node.context().cluster());
        let in_rack = |node| {
            cluster
                .registered()
                .get(&node)
                .is_some_and(|n| n.rack.as_deref() == Some(rack))
        };
        if in_rack(me) || offset < log.bounds().start {
            return Ok(me);
        }
        let nearby = leader.positions().filter(|&(node, acked)| {
            let holds_it = leader.start_of(node) <= Some(offset) && acked >= Some(offset);
            record.isr.contains(&node) && in_rack(node) && holds_it
        });
        Ok(nearby
            .max_by_key(|&(_, acked)| acked)
            .map_or(me, |(node, _)| node))
    }

    /// Resolves once this replica's high watermark is at least `offset`, or with an error once
    /// it does not serve reads. To wait for the record at an offset, ask for the next offset.
    pub fn wait_for_high_watermark(&self, offset: Offset) -> Ticket<Bounds> {
        self.wait(Threshold::Committed(offset), move |partition| {
            let bounds = partition.bounds();
            bounds.map(|bounds| (bounds.high_watermark >= offset).then_some(bounds))
        })
    }

    pub(super) fn wait<T>(
        &self,
        threshold: Threshold,
        mut look: impl FnMut(&Self) -> Result<Option<T>> + Send + 'static,
    ) -> Ticket<T> {
        let partition = self.clone();
        Ticket::awaiting(self.node.timers(), Error::Rejected, async move {
            Watch::new(partition.slot())
                .until(threshold, || look(&partition).transpose())
                .await
        })
    }

    pub(super) fn fence(&self) -> Option<Epoch> {
        self.fence
    }

    /// Whom to ask, and in which epoch. That node knows best whether it still leads.
    pub(super) fn leadership(&self) -> Result<Option<(NodeId, Epoch)>> {
        let state = self.slot().lock();
        let record = self.record(&state)?;
        Ok(self.last_known_leader(record, &state).zip(record.epoch))
    }

    pub(super) fn slot(&self) -> &Arc<Slot> {
        (self.slot).get_or_init(|| self.node.partitions().load(&self.name))
    }

    /// Its state, if it has no slot.
    pub(super) fn imaged(&self) -> Result<Option<(Version, PartitionState)>> {
        if self.slot.get().is_some() {
            return Ok(None);
        }
        let Some(Found::Image((version, record))) = self.node.partitions().find_state(&self.name)
        else {
            return Ok(None);
        };
        self.check(Some(&record))?;
        Ok(Some((version, record)))
    }

    pub(super) fn cluster(&self) -> ClusterSnapshot {
        self.slot().cluster()
    }

    pub(super) fn record<'a>(&self, state: &'a State) -> Result<&'a PartitionState> {
        if state.is_closed() {
            return Err(Cause::Closed.into());
        }
        self.check(state.replica().record().map(Arc::as_ref))
    }

    /// The state, if it is of this handle's partition and epoch.
    fn check<'a>(&self, record: Option<&'a PartitionState>) -> Result<&'a PartitionState> {
        let record = (record.filter(|record| !record.is_tombstone()))
            .ok_or_else(|| Cause::UnknownPartition(self.name().clone()))?;
        if record.log_id != self.log_id {
            return Err(Cause::Replaced(self.name().clone()).into());
        }
        match (self.fence, record.epoch) {
            (Some(given), Some(current)) if given < current => {
                Err(Cause::FencedEpoch { given, current }.into())
            }
            (Some(given), current) if Some(given) > current => {
                Err(Cause::UnknownEpoch { given }.into())
            }
            _ => Ok(record),
        }
    }

    pub(super) fn leading<'a>(
        &self,
        state: &'a State,
    ) -> Result<(&'a PartitionState, &'a Leader, &'a ReplicaLog)> {
        let record = self.record(state)?;
        match (state.replica().leader(), state.log()) {
            (Some(leader), Some(log)) if !self.is_fenced(state) => Ok((record, leader, log)),
            _ => Err(Cause::NotLeader {
                leader: self.leader(record, state),
            }
            .into()),
        }
    }

    /// The leader to send clients to. A node that may have missed an election names none.
    pub(super) fn leader(&self, record: &PartitionState, state: &State) -> Option<NodeId> {
        self.last_known_leader(record, state)
            .filter(|_| !self.is_fenced(state))
    }

    /// This node counts only once it is serving.
    pub(super) fn last_known_leader(
        &self,
        record: &PartitionState,
        state: &State,
    ) -> Option<NodeId> {
        let me = self.node.id();
        let other = living_leader(record, state.replica().version(), &self.cluster());
        state
            .replica()
            .leader()
            .map(|_| me)
            .or(other.filter(|&node| node != me))
    }

    fn is_fenced(&self, state: &State) -> bool {
        let around = self.cluster();
        state
            .replica()
            .is_fenced(around.now(), &around, &self.node.config().protocol)
    }

    pub(super) fn readable_log(&self) -> Result<Log> {
        self.serving().map(|(log, _)| log)
    }

    /// The log, unless a read from `from` would find an end that may not be the true one.
    pub(super) fn log_to_read(&self, from: Offset, isolation: Isolation) -> Result<Log> {
        let state = self.slot().lock();
        let log = self.served_log(&state)?;
        let bounds = log.bounds();
        let has_records = from < bounds.readable_end(isolation);
        match has_records || state.replica().knows_committed(bounds.high_watermark) {
            true => Ok(log),
            false => Err(Cause::OffsetNotAvailable.into()),
        }
    }

    pub(super) fn serving(&self) -> Result<(Log, LeaderTerm)> {
        let state = self.slot().lock();
        Ok((self.served_log(&state)?, LeaderTerm::of(state.replica())))
    }

    fn served_log(&self, state: &State) -> Result<Log> {
        let (record, around) = (self.record(state)?, self.cluster());
        let (me, config) = (self.node.id(), self.node.config());
        let serves = state
            .replica()
            .serves_reads(me, around.now(), &around, &config.protocol);
        let log = (state.log().filter(|_| serves)).map(ReplicaLog::reader);
        log.ok_or_else(|| {
            let leader = self.leader(record, state);
            Cause::NotInSync { leader }.into()
        })
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Partition({} on node {})", self.name(), self.node.id())
    }
}
