//! The engine's logs and the node's knowledge of the cluster, as the protocol sees them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::{
    BatchHeader, Epoch, Epochs, Error, Log, LogConfig, LogId, Offset, ReplicaLog,
};

use super::link::Link;
use crate::protocol::{Chunk, ClusterView, Condition, Contact, Extent, LogView, NodeId, Peer};
use crate::store::Version;
use crate::wire::NodeEntry;

/// Replaced whole on every change, so that a step sees one consistent cluster and holds no lock.
#[derive(Clone, Default)]
pub struct Roster {
    pub registered: BTreeMap<NodeId, Arc<NodeEntry>>,
    /// How far the store's history has been followed without a gap.
    pub version: Version,
    /// After a crash, this node could not tell a store that has lost what follows this version.
    pub unproven_after: Option<Version>,
    pub links: BTreeMap<NodeId, Arc<Link>>,
    pub is_stopping: bool,
    pub lease_until: Duration,
    /// How often this run has registered again. The lease counts once the feed has brought that
    /// registration, and so everything that happened while the node was away.
    pub serial: u32,
    /// The latest `serial` that the feed has brought.
    pub serial_seen: u32,
    pub last_tick: Duration,
    pub awake_since: Duration,
    pub contact: Contact,
    /// Whether the latest tick found this node cut off.
    pub was_cut_off: bool,
    /// By then, every node that is not registered has stopped serving.
    pub absentees_fenced_at: Duration,
}

impl Roster {
    pub fn has_lease(&self, now: Duration) -> bool {
        now < self.lease_until && self.has_seen_registration()
    }

    /// Whether the feed has brought this run's latest registration, if it has registered again.
    pub fn has_seen_registration(&self) -> bool {
        self.serial_seen == self.serial
    }

    pub fn is_cut_off(&self, now: Duration) -> bool {
        !self.has_lease(now) && !self.contact.is_vouched(now)
    }

    /// The registered nodes but `me`.
    pub fn others(&self, me: NodeId) -> impl Iterator<Item = NodeId> {
        self.registered
            .keys()
            .copied()
            .filter(move |&node| node != me)
    }
}

/// The roster at one moment, for one partition.
pub struct Surroundings {
    pub roster: Arc<Roster>,
    pub now: Duration,
    pub(super) me: NodeId,
    pub(super) partition: u64,
    pub(super) stall_limit: Duration,
}

impl ClusterView for Surroundings {
    fn peer(&self, node: NodeId) -> Peer {
        let link = self.roster.links.get(&node);
        Peer {
            incarnation: self
                .roster
                .registered
                .get(&node)
                .map(|entry| entry.incarnation),
            stopping: match link {
                Some(link) => link.peer_is_stopping.load(Ordering::Acquire),
                None => node == self.me && self.roster.is_stopping,
            },
            link: link.map(|link| link.id),
        }
    }

    fn room(&self, node: NodeId) -> usize {
        self.roster
            .links
            .get(&node)
            .map_or(0, |link| link.room(self.partition))
    }

    fn version(&self) -> Version {
        self.roster.version
    }

    fn is_proven(&self, version: Version) -> bool {
        self.roster
            .unproven_after
            .is_none_or(|proven| version <= proven)
    }

    fn has_lease(&self) -> bool {
        self.roster.has_lease(self.now)
    }

    fn is_cut_off(&self) -> bool {
        self.roster.is_cut_off(self.now)
    }

    fn awake_since(&self) -> Duration {
        let stalled = self.now > self.roster.last_tick + self.stall_limit;
        if stalled {
            self.now
        } else {
            self.roster.awake_since
        }
    }
}

impl LogView for ReplicaLog {
    fn id(&self) -> LogId {
        Log::id(self)
    }

    fn config(&self) -> LogConfig {
        Log::config(self)
    }

    fn extent(&self) -> Extent {
        let bounds = self.bounds();
        Extent {
            start: bounds.start,
            high_watermark: bounds.high_watermark,
            durable_end: bounds.durable_end,
            end: bounds.end,
        }
    }

    fn durable_start(&self) -> Offset {
        Self::durable_start(self)
    }

    fn condition(&self) -> Condition {
        let health = self.health();
        Condition {
            loss: health.loss,
            damaged: health.damage.is_some(),
            offline: health.offline.is_some(),
            closed: matches!(health.offline, Some(Error::Closed)),
        }
    }

    fn damaged_offsets(&self) -> Option<Range<Offset>> {
        Self::damaged_offsets(self)
    }

    fn last_epoch(&self) -> Option<Epoch> {
        Log::last_epoch(self)
    }

    fn lineage(&self) -> Epochs {
        Log::lineage(self)
    }

    fn end_of_epoch(&self, epoch: Epoch) -> Option<(Epoch, Offset)> {
        Log::end_of_epoch(self, epoch)
    }

    fn knows_producers(&self) -> bool {
        Self::knows_producers(self)
    }

    fn producer_snapshot(&self, offset: Offset) -> Option<Bytes> {
        Self::producer_snapshot(self, offset)
    }

    fn is_warm(&self, from: Offset) -> bool {
        Log::is_warm(self, from)
    }

    fn read(&self, from: Offset, max_bytes: usize) -> Option<Chunk> {
        let records = self
            .read_to_end(from, max_bytes)
            .inspect_err(
                |error| tracing::debug!(log = %self.name(), %error, "cannot read for a follower"),
            )
            .ok()?;
        let first = BatchHeader::parse(records.bytes()).ok()?;
        Some(Chunk {
            base: match first.is_filler() {
                true => first.base_offset().max(from),
                false => first.base_offset(),
            },
            end: records.next_offset(),
            batches: records.into_bytes(),
        })
    }
}
