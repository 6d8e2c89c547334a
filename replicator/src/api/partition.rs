//! The handle on a partition.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use strandline_engine::{
    Appended, Batch, Bounds, Epoch, Isolation, Log, LogConfig, LogId, Offset, PartitionName,
    ProducerStatus, Records, ReplicaLog, TimedOffset,
};

use super::client::Client;
use super::condition::{Condition, VerificationGuard};
use super::cursors::Cursor;
use super::machine::{Replicated, StateMachine};
use super::producer::Producer;
use super::reader::{ReaderBuilder, Start};
use super::status::Status;
use super::to_record::{ToRecord, dated_batch};
use super::write::{self, Acks, Submit};
use super::{admin, by_time, deletion, leader};
use crate::error::{Cause, Error, Result};
use crate::node::{
    ClusterSnapshot, Found, LeaderTerm, Node, Slot, State, Threshold, Ticket, Watch,
};
use crate::protocol::{Edit, Leader, NodeId, PartitionState, Role, living_leader};
use crate::store::Version;
use crate::wire::{Operation, ProducerEpoch};

/// One partition, as seen from one node. Cheap to clone.
///
/// [`send`](Self::send), [`reader`](Self::reader) and the other calls that come first here work on
/// any node and go on through failovers. Those from [`submit`](Self::submit) on deal in Kafka's
/// batches and in this node's own replica, for a front-end whose clients find the leader themselves.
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
    log_id: LogId,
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

/// On any node: which partition it is, how it stands, and changes to it.
impl Partition {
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

    /// How the partition stands. Any node can say, replica or not.
    pub fn status(&self) -> Result<Status> {
        Status::of(self)
    }

    /// What this node does for the partition, at less cost than a whole [`status`](Self::status).
    pub fn role(&self) -> Result<Role> {
        if self.imaged()?.is_some() {
            return Ok(Role::None);
        }
        let state = self.slot().lock();
        self.record(&state).map(|_| state.replica().role())
    }

    /// Resolves with the first status that meets `condition`, which is tested again whenever
    /// something has happened to the partition. A state that passes quickly can be missed.
    pub fn wait_until(
        &self,
        mut condition: impl FnMut(&Status) -> bool + Send + 'static,
    ) -> Ticket<Status> {
        self.wait(Threshold::AnyStep, move |partition| {
            Ok(Some(partition.status()?).filter(&mut condition))
        })
    }

    /// Makes `to` the leader, losing nothing. A living leader lets its writes commit and hands
    /// over, so `to` must be in the ISR; without one, `to` must be electable.
    ///
    /// Unless [`preferred_leader_delay`](super::ReplicatorBuilder::preferred_leader_delay) is
    /// `None`, leadership later returns to the first replica: [`reassign`](Self::reassign)
    /// changes which that is.
    pub fn move_leadership(&self, to: NodeId) -> Ticket<()> {
        admin::elect(self, to, admin::edit(self, Edit::Nominate(to)))
    }

    /// Makes `to` the leader of a partition that has none or [waits](Status::waiting), even if it
    /// lacks committed records. Those are then lost on every replica, and the election is recorded
    /// as unclean.
    pub fn force_election(&self, to: NodeId) -> Ticket<()> {
        admin::force(self, to, None)
    }

    /// As [`force_election`](Self::force_election), but it is refused unless the record is still
    /// at the [`version`](Status::version) that the decision was made on.
    pub fn force_election_as_of(&self, to: NodeId, version: Version) -> Ticket<()> {
        admin::force(self, to, Some(version))
    }

    /// Moves the partition to `replicas` while it takes writes. New ones copy the log and join
    /// the ISR, and only then are the others removed. Resolves when the move is over, which for
    /// a large log needs a longer [`timeout`](Ticket::timeout). A later call replaces it,
    /// and this one then fails with [`Cause::MoveReplaced`].
    pub fn reassign(&self, replicas: impl IntoIterator<Item = NodeId>) -> Ticket<()> {
        let wanted: Vec<_> = replicas.into_iter().collect();
        let recorded = self.begin_reassignment(wanted.clone());
        let is_over = |status: &Status| status.moving_to.is_none();
        admin::edit_then(self, recorded, is_over, move |status| {
            match status.replicas == wanted {
                true => Ok(()),
                false => Err(Cause::MoveReplaced),
            }
        })
    }

    /// As [`reassign`](Self::reassign), but resolves once the move is recorded. It then goes on
    /// through any restart. To cancel one, give the replicas without those that it is
    /// [adding](Status::adding).
    pub fn begin_reassignment(&self, replicas: impl IntoIterator<Item = NodeId>) -> Ticket<()> {
        admin::edit(self, Edit::Reassign(replicas.into_iter().collect()))
    }

    /// Deletes this partition, and never a later one of its name. Each replica removes its log
    /// when it hears, now or at its next start.
    pub fn delete(&self) -> Ticket<()> {
        admin::edit(self, Edit::Delete)
    }

    /// Resolves once this partition is deleted and no node serves its records: each replica has
    /// removed its log, or has been unregistered for so long that it has stopped serving.
    pub fn wait_until_deleted(&self) -> Ticket<()> {
        deletion::wait_for_partition(self)
    }

    /// Changes how many replicas must be in sync for anything to be committed.
    pub fn set_min_isr(&self, replicas: u32) -> Ticket<()> {
        admin::edit(self, Edit::SetMinIsr(replicas))
    }

    /// Chooses availability over committed records, as Kafka's `unclean.leader.election.enable`
    /// does. When no replica that holds them all is running, the one with the best log is elected
    /// after half the lag limit, where the partition would otherwise [wait](Status::waiting).
    pub fn set_unclean_elections(&self, allowed: bool) -> Ticket<()> {
        admin::edit(self, Edit::SetUncleanElections(allowed))
    }

    /// Replaces the settings of every replica's log. Resolves when they are in the record, and in
    /// force on this node's copy unless that is unsound. The others follow when they hear: now,
    /// at their next start, or once repaired.
    pub fn reconfigure(&self, config: LogConfig) -> Ticket<()> {
        admin::reconfigure(self, config)
    }
}

/// On a replica or on the leader, in Kafka's batches.
impl Partition {
    /// Appends `batch`, waiting for room if need be. Writes take their places in the log in the
    /// order in which each [`Submit`] resolves. The ticket resolves when `acks` is met.
    /// A partition has room for 65,536 writes that await their commit, or 64 MiB of them.
    ///
    /// An idempotent producer's retry appends nothing, and waits for the offsets of its first try.
    /// A transaction's [marker](Batch::marker) is submitted like any other batch.
    ///
    /// An error from this call is [`Error::Rejected`]; one from the ticket is [`Error::Unconfirmed`].
    pub fn submit(&self, batch: Batch, acks: Acks) -> Submit<'_> {
        Submit::new(self, batch, acks, Condition::None)
    }

    /// As [`submit`](Self::submit) with [`Acks::All`], but only if `condition` holds.
    pub(super) fn submit_if(&self, batch: Batch, condition: Condition) -> Submit<'_> {
        Submit::new(self, batch, Acks::All, condition)
    }

    /// As [`submit`](Self::submit), but fails with [`Cause::Busy`] rather than wait for room.
    /// It can still wait for the file system, as for a log's first batch.
    pub fn try_submit(&self, batch: &Batch, acks: Acks) -> Result<Ticket<Appended>> {
        write::try_submit(self, batch, acks)
    }

    /// Submits `batch` and blocks until its ticket resolves.
    pub fn append(&self, batch: Batch, acks: Acks) -> Result<Appended> {
        self.submit(batch, acks).blocking()?.blocking()
    }

    /// On the leader: a guard for the transaction that `producer` has open in this log, if it has.
    /// Otherwise ask the coordinator, through a [`TransactionalId`](super::TransactionalId).
    pub fn verification_guard(&self, producer: ProducerEpoch) -> Result<Option<VerificationGuard>> {
        let known = self.leading(&self.slot().lock())?.2.producer(producer.id);
        Ok(known.and_then(|known| VerificationGuard::of_open(&known, producer.epoch)))
    }

    /// On the leader: raises the log start to `offset`, which may not pass the high watermark.
    /// Resolves when it is durable on the whole ISR, and no replica joins that without it.
    pub fn delete_before(&self, offset: Offset) -> Ticket<()> {
        #[cfg(feature = "sim")]
        self.slot().lock().note_asked_start(self.log_id(), offset);
        let here = (self.leading(&self.slot().lock())).map(|(_, _, log)| log.delete_before(offset));
        let everywhere = self.wait(Threshold::AnyStep, move |partition| {
            let state = partition.slot().lock();
            let (record, leader, _) = partition.leading(&state)?;
            Ok((leader.has_trimmed(record, partition.node.id(), offset)).then_some(()))
        });
        Ticket::awaiting(self.node.timers(), Error::Unconfirmed, async move {
            here?.await?;
            admin::take_effect(everywhere).await
        })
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

    /// On the leader: the first record that can be read at `isolation` whose timestamp is at least `millis`.
    /// In place of `None`, a new leader may fail as in [`latest_offset`](Self::latest_offset).
    pub fn offset_at_time(&self, millis: i64, isolation: Isolation) -> Ticket<Option<TimedOffset>> {
        // Asked first: if the leader had caught up by then, finding nothing is the truth.
        let latest = self.latest_offset(isolation);
        by_time::search(self, move |log| {
            match log.offset_at_time(millis, isolation)? {
                None => latest.map(|_| None),
                found => Ok(found),
            }
        })
    }

    /// On the leader: the first record with the greatest timestamp, of those that can be read at `isolation`.
    /// A new leader may fail as in [`latest_offset`](Self::latest_offset).
    pub fn max_timestamp(&self, isolation: Isolation) -> Ticket<Option<TimedOffset>> {
        match self.latest_offset(isolation) {
            Ok(_) => by_time::search(self, move |log| Ok(log.max_timestamp(isolation)?)),
            Err(error) => Ticket::ready(self.node.timers(), Err(error)),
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

    fn producer(&self) -> &Arc<Producer> {
        (self.producer).get_or_init(|| self.client.producers().of(self))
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
