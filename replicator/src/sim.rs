//! A node with no thread, socket or clock, for a simulator to drive. It is the code that the
//! pool runs, and the same seed and calls give the same results.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use strandline_engine::{Epoch, LogId, Offset, PartitionName, ReplicaLog};

use self::protocol::{Identity, PartitionState};
use crate::node::{Connection, Driver, Found, Node, Task, Verdict, founding, judge};
pub use crate::node::{ConnectionId, Priority, StoreRequest};
use crate::store::{Change, Entry, Listing, StoreError, Swap, SwapOutcome, Version};
pub use crate::wire::{
    ClusterId, Decoder, Filled, Frame, Hello, Key, Outcome, PREFIX, Place, Versions, WireError,
    decode_state, encode_state, field_of_next_release,
};
use crate::wire::{LENGTH_BYTES, with_field_of_next_release};
use crate::{Error, Exclusion, NodeId, Replicator, ReplicatorBuilder, Standing, Ticket};

/// The state machines themselves, for tests that set logs and records by hand.
pub mod protocol {
    pub use crate::protocol::*;
}

/// One run of a node. Dropping it is a crash.
///
/// Start it as the pool does: put its [`registration`](Self::registration) in the store and
/// report that to [`handle_lease`](Self::handle_lease), give it a listing of [`PREFIX`], then
/// every later change under that prefix, in order. After any input, and any step of its engine,
/// call [`step`](Self::step) until it returns false, and take its outputs.
///
/// Never block on a ticket here: use `try_submit` and `try_take`. What the pool leaves to its
/// reader threads is one more step.
pub struct SimNode {
    replicator: Replicator,
    queues: Arc<Queues>,
    connections: BTreeMap<ConnectionId, (Arc<Connection>, Decoder)>,
    outputs: Vec<Output>,
}

/// Something that a [`SimNode`] wants done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// Make this connection to that node, which [`accept`](SimNode::accept)s it; or report it
    /// [`disconnected`](SimNode::disconnected). Frames for it follow without waiting.
    Dial(ConnectionId, NodeId),
    /// Send this one frame. As in TCP, a connection keeps order, and loses only its end.
    Send(ConnectionId, Bytes),
    /// The node is done with this connection.
    HangUp(ConnectionId),
    /// Ask the store.
    Store(StoreRequest),
}

/// The inside of one replica, for checking invariants.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Inspection {
    /// The latest record that it has seen.
    pub record: Option<Arc<PartitionState>>,
    /// That record's version.
    pub version: Version,
    /// Whether its log is trusted.
    pub standing: Standing,
    /// The epoch that it leads, and the offset at which that began.
    pub leads: Option<(Epoch, Offset)>,
    /// As leader, everyone whom its high watermark waits for.
    pub maximal_isr: Vec<NodeId>,
    /// As leader, what each follower has acknowledged in its present session.
    pub positions: Vec<(NodeId, Option<Offset>)>,
    /// As follower, whether its log has matched the leader's.
    pub is_matched: bool,
    /// Whether it has compared the start of its log with the partition's. If not, it serves no reads.
    pub knows_start: bool,
    /// Whether it pushes, acknowledges and commits without taking a step.
    pub is_steady: bool,
    /// The log and the offset of the furthest `delete_before` that this run has been asked for.
    pub asked_start: Option<(LogId, Offset)>,
}

#[derive(Default)]
struct Queues {
    now: Mutex<Duration>,
    tasks: Mutex<VecDeque<Task>>,
    requests: Mutex<Vec<StoreRequest>>,
}

impl Queues {
    fn at(now: Duration) -> Arc<Self> {
        Arc::new(Self {
            now: Mutex::new(now),
            ..Self::default()
        })
    }
}

impl Driver for Queues {
    fn now(&self) -> Duration {
        *self.now.lock()
    }

    fn schedule(&self, task: Task) {
        self.tasks.lock().push_back(task);
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn request(&self, request: StoreRequest) {
        self.requests.lock().push(request);
    }
}

impl SimNode {
    /// A node as `builder` describes it, leaving out its store and listener. It has one shard, unless
    /// `builder` has more threads. Every run
    /// needs its own `seed`: incarnations, tokens and log ids are drawn from it.
    ///
    /// It has no member key, so it checks neither its id, nor the store, nor the feature level.
    pub fn new(builder: ReplicatorBuilder, seed: u64, now: Duration) -> Result<Self, Error> {
        builder.check()?;
        let (queues, cluster) = (Queues::at(now), ClusterId::default());
        let node = Node::new(
            builder.id,
            builder.engine,
            builder.config,
            cluster,
            queues.clone(),
            seed,
        )?;
        Ok(Self::of(node, queues))
    }

    /// As [`new`](Self::new), but with all that a real start checks and writes, at one instant.
    /// `listing` is what the store holds under [`PREFIX`], and `swap` changes it. Register the
    /// node before anything else happens to the store.
    ///
    /// Where a real start would wait for another directory's registration to lapse, this fails
    /// with [`Exclusion::IdInUse`].
    pub fn join(
        builder: ReplicatorBuilder,
        seed: u64,
        now: Duration,
        listing: &Listing,
        mut swap: impl FnMut(Swap) -> SwapOutcome,
    ) -> Result<Self, Error> {
        builder.check()?;
        let ReplicatorBuilder {
            id, engine, config, ..
        } = builder;
        let mut listing = listing.clone();
        let admission = loop {
            match judge(id, &engine, &config, &listing)? {
                Verdict::Admitted(admission) => break admission,
                Verdict::Found => {
                    let put = founding(ClusterId(seed.into()));
                    let entry = match swap(put.clone()) {
                        SwapOutcome::Applied(version) => {
                            put.value.map(|it| Entry::new(put.key, it, version))
                        }
                        SwapOutcome::Conflict(entry) => entry,
                    };
                    listing.entries.extend(entry);
                    listing.entries.sort_by(|a, b| a.key.cmp(&b.key));
                }
                Verdict::Held(holder) => {
                    return Err(Exclusion::IdInUse {
                        node: id,
                        address: holder.address,
                    }
                    .into());
                }
                Verdict::Upgrade => {
                    return Err(StoreError::Refused("it has yet to be upgraded".into()).into());
                }
            }
        };
        let (queues, swap) = (Queues::at(now), &mut |it| Ok(swap(it)));
        let node = Node::enrol(id, engine, config, admission, queues.clone(), seed, swap)?;
        let joined = Self::of(node, queues);
        joined.node().membership().confirm(swap)?;
        Ok(joined)
    }

    fn of(node: Arc<Node>, queues: Arc<Queues>) -> Self {
        Self {
            replicator: Replicator::new(node, None, None),
            queues,
            connections: BTreeMap::new(),
            outputs: Vec::new(),
        }
    }

    /// Why it has stopped itself, if it has. Take its last outputs, and drop it.
    pub fn failure(&self) -> Option<Error> {
        self.node().exclusion().cloned().map(Error::from)
    }

    /// The cluster's feature level, as far as it has heard.
    pub fn feature_level(&self) -> u32 {
        self.node().membership().feature_level()
    }

    fn is_next_release(&self) -> bool {
        self.node().config().versions != Versions::SUPPORTED
    }

    fn node(&self) -> &Arc<Node> {
        self.replicator.node()
    }

    /// The public handle, for writes, reads and changes to partitions.
    pub fn replicator(&self) -> &Replicator {
        &self.replicator
    }

    /// The handle by which it changes a log, for a test that does so behind its back.
    pub fn log(&self, name: &PartitionName) -> Option<ReplicaLog> {
        self.node().context().storage().log(name)
    }

    /// Its id, incarnation and disk.
    pub fn identity(&self) -> Identity {
        self.node().context().me()
    }

    /// The key, value and time to live of its registration.
    pub fn registration(&self) -> (String, Bytes, Duration) {
        let (key, value) = self.node().registration();
        (key, value, self.node().config().lease)
    }

    /// Whether another run holds its key. While so, neither renew nor register.
    pub fn is_superseded(&self) -> bool {
        self.node().is_superseded()
    }

    /// Moves its clock on, and says when to do so again at the latest. Coming four ticks late
    /// (a tenth of the lag limit) is a stall. Steps can bring that moment forward, so call this
    /// again after them.
    pub fn advance(&mut self, now: Duration) -> Duration {
        *self.queues.now.lock() = now.max(self.queues.now());
        let shards = 0..self.node().config().shards;
        shards.fold(Duration::MAX, |next, shard| {
            next.min(self.node().advance(shard))
        })
    }

    /// Runs one queued task, if there is one.
    pub fn step(&mut self) -> bool {
        let task = self.queues.tasks.lock().pop_front();
        match task {
            None => return false,
            Some(Task::Advance(_)) => drop(self.node().membership().poll()),
            Some(Task::Step(slot)) => slot.step(),
            Some(Task::Stream(slot)) => assert!(slot.try_stream(), "nobody else can hold the lock"),
            Some(Task::Read(job) | Task::ReadAhead(job)) => job(),
            Some(Task::Poll(ready)) => _ = ready.run(),
            Some(Task::Flush(connection)) => self.flush(&connection),
            Some(Task::Close(connection)) => {
                let closed = self.connections.remove(&connection.id());
                self.outputs
                    .extend(closed.map(|_| Output::HangUp(connection.id())));
            }
            Some(Task::Dial(connection, _)) => {
                self.outputs.extend(
                    connection
                        .dialled()
                        .map(|node| Output::Dial(connection.id(), node)),
                );
                self.connections
                    .insert(connection.id(), (connection, Decoder::default()));
            }
        }
        true
    }

    fn flush(&mut self, connection: &Connection) {
        let mut chunks = VecDeque::new();
        connection.take_outbox(&mut chunks);
        let mut stream = Bytes::from(Vec::from(chunks).concat());
        while let Some(&length) = stream.first_chunk() {
            let frame = stream.split_to(length.len() + u32::from_le_bytes(length) as usize);
            let is_heartbeat = || matches!(decode_frame(&frame), Ok(Frame::Heartbeat(_)));
            if self.is_next_release() && is_heartbeat() {
                let mut unknown = Vec::new();
                Frame::Unknown.encode(&mut unknown);
                self.outputs
                    .push(Output::Send(connection.id(), unknown.into()));
            }
            self.outputs.push(Output::Send(connection.id(), frame));
        }
    }

    /// What it has come to want since the last call, in order for each connection and each key.
    pub fn take_outputs(&mut self) -> Vec<Output> {
        let requests = mem::take(&mut *self.queues.requests.lock());
        for mut request in requests {
            if let StoreRequest::Swap(
                Swap {
                    key,
                    value: Some(value),
                    ..
                },
                _,
            ) = &mut request
                && self.is_next_release()
                && let Some(Key::Partition(_)) = Key::parse(key)
            {
                *value = with_field_of_next_release(value, self.feature_level())
                    .expect("the node has just encoded it");
            }
            self.outputs.push(Output::Store(request));
        }
        mem::take(&mut self.outputs)
    }

    /// A connection has come in.
    pub fn accept(&mut self) -> ConnectionId {
        let connection = self.node().peers().accept();
        let id = connection.id();
        self.connections
            .insert(id, (connection, Decoder::default()));
        id
    }

    /// Bytes have come, split in any way.
    pub fn receive(&mut self, connection: ConnectionId, mut bytes: &[u8]) {
        if let Some((connection, decoder)) = self.connections.get_mut(&connection) {
            while !bytes.is_empty() && !connection.is_closed() && decoder.fill(&mut bytes).is_ok() {
                let node = self.replicator.node();
                if let Err(error) = node.peers().receive(connection, decoder, None) {
                    node.peers().disconnect(connection, error);
                }
            }
        }
    }

    /// A connection has broken, or could not be made.
    pub fn disconnected(&mut self, connection: ConnectionId) {
        if let Some((connection, _)) = self.connections.remove(&connection) {
            self.node()
                .peers()
                .disconnect(&connection, "the simulator broke it");
        }
    }

    /// A registration or renewal that was sent at `sent_at` has succeeded. One that fails needs
    /// no report; after a lapse, register again.
    pub fn handle_lease(&mut self, sent_at: Duration) {
        self.node().handle_lease(sent_at);
    }

    /// Its registration is gone. Call this before taking the [`registration`](Self::registration)
    /// to put next, whose lease counts only once the node has been told of that put.
    pub fn handle_lapse(&mut self) {
        self.node().handle_lapse();
    }

    /// A listing of [`PREFIX`]: at the start, and again if the watch cannot resume.
    pub fn handle_listing(&mut self, listing: Listing) {
        self.node().handle_listing(&listing);
    }

    /// The watch's next changes.
    pub fn handle_changes(&mut self, changes: &[Change]) {
        self.node().handle_changes(changes);
    }

    /// Changes to the registrations, ahead of the watch. They must leave no gap after what it has
    /// heard. Other keys are passed over.
    pub fn handle_registrations(&mut self, changes: &[Change]) {
        self.node().handle_registrations(changes);
    }

    /// What a [`StoreRequest::Get`] found, if it found anything.
    pub fn handle_entry(&mut self, entry: &Entry) {
        self.node().handle_entry(entry);
    }

    /// The reply to the [`StoreRequest::Swap`] of `key`.
    pub fn handle_swapped(&mut self, key: &str, result: Result<SwapOutcome, StoreError>) {
        self.node().handle_swapped(key, result);
    }

    /// Answers a swap that has yet to be sent, if it is now known to conflict. Returns whether it was.
    pub fn withdraw_if_outdated(&mut self, swap: &Swap) -> bool {
        self.node().withdraw_if_outdated(swap)
    }

    /// Starts a graceful shutdown. When the ticket resolves, drop the node and revoke its
    /// registration.
    pub fn begin_shutdown(&mut self) -> Ticket<()> {
        self.node()
            .begin_shutdown()
            .timeout(self.node().config().protocol.lag_limit)
    }

    /// How many partitions it keeps full state for.
    pub fn slot_count(&self) -> usize {
        self.node().partitions().slots().len()
    }

    /// The inside of its replica of `name`, if it has heard of that partition.
    pub fn inspect(&self, name: &PartitionName) -> Option<Inspection> {
        let slot = match self.node().partitions().find_state(name)? {
            Found::Slot(slot) => slot,
            Found::Image((version, record)) => {
                return Some(Inspection {
                    record: Some(Arc::new(record)),
                    version,
                    ..Inspection::default()
                });
            }
        };
        let state = slot.lock();
        let replica = state.replica();
        let (leader, record) = (replica.leader(), replica.record());
        let maximal_isr = leader
            .zip(record)
            .map(|(leader, record)| leader.maximal_isr(record));
        Some(Inspection {
            record: record.cloned(),
            version: replica.version(),
            standing: replica.standing(),
            leads: leader.map(|leader| (leader.epoch(), leader.epoch_start())),
            maximal_isr: maximal_isr.into_iter().flatten().collect(),
            positions: leader
                .into_iter()
                .flat_map(|leader| leader.positions())
                .collect(),
            is_matched: replica.is_matched(),
            knows_start: replica.knows_start(),
            is_steady: replica.is_steady(),
            asked_start: state.asked_start(),
        })
    }
}

impl Drop for SimNode {
    fn drop(&mut self) {
        self.node().close();
        // Queued tasks hold slots and links, which hold the queue. Dropping one can queue another.
        let next = || self.queues.tasks.lock().pop_front();
        std::iter::from_fn(next).for_each(drop);
    }
}

/// Makes a [`SimNode`] play the next release. It can follow one more feature level, sends a frame
/// of an unknown kind with each heartbeat, and writes an [unknown field](field_of_next_release)
/// into partitions' states.
pub fn as_next_release(mut builder: ReplicatorBuilder) -> ReplicatorBuilder {
    builder.config.versions.max += 1;
    builder
}

/// Reads the frame in an [`Output::Send`], for traces and for faults that pick their victim.
pub fn decode_frame(bytes: &Bytes) -> Result<Frame, WireError> {
    let bytes = bytes.slice(LENGTH_BYTES.min(bytes.len())..);
    Frame::decode(&bytes, |batches| bytes.slice(batches..))
}

/// The id in a value of the cluster key.
pub fn cluster_id_in(value: &[u8]) -> Option<ClusterId> {
    crate::migration::read_cluster(value).ok()?.id()
}
