//! What a replica can see of its log and of the cluster.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::{Epoch, Epochs, LogConfig, LogId, Loss, Offset};

use super::ids::{Incarnation, LinkId, NodeId};
use super::throttle::Throttle;
use crate::store::Version;

/// A log, read-only.
pub trait LogView {
    /// Which partition's log it is. A log of the engine's own is none, even with the id of one: it may
    /// be a restored copy of a log that has since become a partition, with other records.
    fn id(&self) -> Option<LogId>;
    /// Its settings.
    fn config(&self) -> LogConfig;
    /// Its bounds.
    fn extent(&self) -> Extent;
    /// The start that a power loss would leave.
    fn durable_start(&self) -> Offset;
    /// What is wrong with it.
    fn condition(&self) -> Condition;
    /// The offsets that a repair needs next, once a survey has found them.
    fn damaged_offsets(&self) -> Option<Range<Offset>>;
    /// The epoch of its last batch.
    fn last_epoch(&self) -> Option<Epoch>;
    /// Where each of its epochs starts, from its last deleted record on.
    fn lineage(&self) -> Epochs;
    /// The greatest epoch it knows up to `epoch`, and where that ends.
    fn end_of_epoch(&self, epoch: Epoch) -> Option<(Epoch, Offset)>;
    /// Whether it knows any producer.
    fn knows_producers(&self) -> bool;
    /// What it knows of producers from batches below `offset`, if anything.
    fn producer_snapshot(&self, offset: Offset) -> Option<Bytes>;
    /// Like [`read`](Self::read), if those batches are in memory. It never waits.
    fn read_cached(&self, _from: Offset, _max_bytes: usize) -> Option<Chunk> {
        None
    }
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
    /// It takes no reads or writes until it is reopened or salvaged.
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
    /// The limit on what this node copies to new replicas.
    fn throttle(&self) -> &Throttle;
    /// The moment in the store's history that the registrations are from.
    fn version(&self) -> Version;
    /// Whether this node could tell, even after a crash, if the store lost `version`.
    fn is_proven(&self, version: Version) -> bool;
    /// Whether this node's own registration cannot have lapsed yet.
    fn has_lease(&self) -> bool;
    /// Whether the cluster may have gone on without this node.
    fn is_cut_off(&self) -> bool;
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
