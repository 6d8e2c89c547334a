//! What a replica can see, and what it can ask for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::{DiskId, Epoch, LogConfig, LogId, Loss, Offset, Shedding, Tombstones};

use super::ids::{Incarnation, LinkId, NodeId};
use super::message::{Body, Channel, Message};
use super::record::{Leadership, PartitionRecord};
use crate::store::Version;

/// One call into a replica: the world as it stands, and the actions that result.
pub struct Turn<'a> {
    /// The time, from any fixed origin.
    pub now: Duration,
    /// This node.
    pub me: Identity,
    /// Its settings.
    pub settings: &'a Settings,
    /// Its log of the partition's name, if it has one.
    pub log: Option<&'a dyn LogView>,
    /// It seems to have none, but its engine has stopped, perhaps half-way through creating one.
    pub may_hide_log: bool,
    /// The other nodes.
    pub cluster: &'a dyn ClusterView,
    /// What the driver is to do, in order, before the next turn.
    pub actions: Vec<Action>,
    /// When to step again if nothing else happens. An idle partition has none.
    pub deadline: Option<Duration>,
}

impl Turn<'_> {
    /// Whether `moment` has come. If not, asks for a step when it does.
    pub(super) fn is_due(&mut self, moment: Duration) -> bool {
        if moment > self.now {
            self.deadline = Some(self.deadline.map_or(moment, |other| other.min(moment)));
        }
        moment <= self.now
    }

    pub(super) fn send(&mut self, to: NodeId, channel: Channel, body: Body) {
        let (link, message) = (channel.link, channel.message(body));
        self.actions.push(Action::Send { to, link, message });
    }
}

/// Something for the driver to do.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Action {
    /// Send `message`, unless `link` is no longer the connection to that node.
    Send {
        to: NodeId,
        link: LinkId,
        message: Message,
    },
    /// Step again when the connection to this node has room.
    AwaitRoom(NodeId),
    /// Read from here on, where waiting for the disk is harmless, unless that is under way for
    /// this follower. Report to [`Replica::handle_read_ahead`](super::Replica).
    ReadAhead { follower: NodeId, from: Offset },
    /// Append the leader's batches. If the log is busy, deliver the same push again later; if
    /// it refuses them, call [`Replica::handle_append_failed`](super::Replica).
    Append { follows: Offset, batches: Bytes },
    /// Raise the log's high watermark.
    Commit(Offset),
    /// Tell the log what its maintenance may remove.
    AllowShedding {
        shedding: Shedding,
        tombstones: Tombstones,
    },
    /// Leadership is over: writes that still wait have an unknown outcome.
    StepDown,
    /// Start this, and report to [`Replica::handle_disk_done`](super::Replica).
    Disk(DiskOp),
    /// Swap the record, and report to [`Replica::handle_swapped`](super::Replica).
    Swap {
        expected: Option<Version>,
        record: Option<Arc<PartitionRecord>>,
    },
    /// Read the record: a peer seems to know a later one.
    Refresh,
}

/// A slow operation on the log. A replica runs one at a time.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is the engine's operation of that name")]
pub enum DiskOp {
    Create {
        id: LogId,
        config: LogConfig,
        loss: Option<Loss>,
    },
    Delete,
    BeginEpoch(Epoch),
    Flush,
    Truncate(Offset),
    Reset(Offset),
    DeleteBefore(Offset),
    Reconfigure(LogConfig),
    InheritProducers(Bytes),
    NoteLoss,
    ClearLoss,
    Salvage,
    DiscardSalvaged,
}

/// Which node this is, in which run, on which disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The node.
    pub node: NodeId,
    /// The run.
    pub incarnation: Incarnation,
    /// The disk.
    pub disk: DiskId,
}

impl Identity {
    pub(super) fn leadership(self) -> Leadership {
        Leadership {
            node: self.node,
            incarnation: self.incarnation,
        }
    }
}

/// The protocol's settings. None of them bears on safety.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How far behind a follower may be and stay in the ISR.
    pub lag_limit: Duration,
    /// Whether replicas stand without being asked.
    pub automatic_elections: bool,
    /// How long each candidate leaves to the one before it.
    pub election_stagger: Duration,
    /// How long the preferred replica must be in sync before it gets leadership back.
    pub preferred_leader_delay: Option<Duration>,
    /// How many bytes of a partition may be unacknowledged by one follower.
    pub partition_window_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lag_limit: Duration::from_secs(10),
            automatic_elections: true,
            election_stagger: Duration::from_millis(500),
            preferred_leader_delay: Some(Duration::from_secs(30)),
            partition_window_bytes: 8 << 20,
        }
    }
}

impl Settings {
    /// How long a connection may be silent, and then how long an ISR member may be without a
    /// session. Together they make the lag limit.
    pub fn silence_limit(&self) -> Duration {
        self.lag_limit / 2
    }

    /// How far behind a follower may be and count as caught up. Well short of the lag limit, so
    /// that one which joins does not drop out again.
    pub(super) fn caught_up_limit(&self) -> Duration {
        self.lag_limit / 4
    }

    /// How long to wait for what normally comes at once.
    pub(super) fn retry_interval(&self) -> Duration {
        self.lag_limit / 10
    }

    /// How long to rest after this many failures in a row.
    pub(super) fn backoff(&self, failures: u32) -> Duration {
        self.lag_limit / 200 * (1 << failures.min(5))
    }
}

/// A log, read-only.
pub trait LogView {
    /// Which log it is.
    fn id(&self) -> LogId;
    /// Its settings.
    fn config(&self) -> LogConfig;
    /// Its bounds.
    fn extent(&self) -> Extent;
    /// The start that a power loss would leave.
    fn durable_start(&self) -> Offset;
    /// What is wrong with it.
    fn condition(&self) -> Condition;
    /// The epoch of its last batch.
    fn last_epoch(&self) -> Option<Epoch>;
    /// The greatest epoch it knows up to `epoch`, and where that ends.
    fn end_of_epoch(&self, epoch: Epoch) -> Option<(Epoch, Offset)>;
    /// Whether it knows any producer.
    fn knows_producers(&self) -> bool;
    /// What it knows of producers from batches below `offset`, if anything.
    fn producer_snapshot(&self, offset: Offset) -> Option<Bytes>;
    /// Whether a read from `from` should not have to wait for the disk.
    fn is_warm(&self, from: Offset) -> bool;
    /// Whole batches from the one that holds `from`, at least one. `None` at the end of the
    /// log, or if they cannot be read.
    fn read(&self, from: Offset, max_bytes: usize) -> Option<Chunk>;
}

/// A log's bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// Its first offset.
    pub start: Offset,
    /// The end of what is committed.
    pub high_watermark: Offset,
    /// The end of what may be acknowledged.
    pub durable_end: Offset,
    /// The end of what is appended.
    pub end: Offset,
}

/// What is wrong with a log. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    /// The durable note that it may have lost acknowledged records.
    pub loss: Option<Loss>,
    /// Bytes that were synced are bad or missing.
    pub damaged: bool,
    /// It takes no reads or writes until it is salvaged.
    pub offline: bool,
    /// Its engine was closed, which says nothing against the log.
    pub closed: bool,
}

/// Consecutive whole batches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// Where a copy of them begins: at the first batch's base, or anywhere inside a filler.
    pub base: Offset,
    /// The last batch's end.
    pub end: Offset,
    /// The batches.
    pub batches: Bytes,
}

/// What this node knows of the cluster.
pub trait ClusterView {
    /// Any node, this one included.
    fn peer(&self, node: NodeId) -> Peer;
    /// How many more bytes of records the connection to `node` will take.
    fn room(&self, node: NodeId) -> usize;
    /// The moment in the store's history that the registrations are from.
    fn version(&self) -> Version;
    /// Whether this node's own registration cannot have lapsed yet.
    fn has_lease(&self) -> bool;
    /// When this node last came out of a stall. Nobody else is to blame for time before that.
    fn awake_since(&self) -> Duration;
}

/// What this node knows of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    /// The run that is registered.
    pub incarnation: Option<Incarnation>,
    /// It is shutting down.
    pub stopping: bool,
    /// The connection to it.
    pub link: Option<LinkId>,
}

impl Peer {
    /// Whether it is fit to be given a part.
    pub fn is_live(self) -> bool {
        self.incarnation.is_some() && !self.stopping
    }
}
