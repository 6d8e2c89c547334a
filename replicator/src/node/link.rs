//! The connections between this node and one peer. They begin and end together.
//!
//! Each shard has two, and each node pushes over one of them. The other node replies over the same
//! one, and sends its heartbeats there, so those never wait behind records.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::connection::Connection;
use super::slot::SlotId;
use crate::protocol::{Body, Heartbeat, Incarnation, LinkId, NodeId};

pub struct Link {
    id: LinkId,
    peer: NodeId,
    /// For each shard, the one that this node pushes over and then the peer's.
    shards: Vec<[Arc<Connection>; 2]>,
    is_peer_stopping: AtomicBool,
    /// The peer's latest.
    heartbeat: Mutex<Option<Heartbeat>>,
}

impl Link {
    /// `connections` are in the order of their places, where the one of the node that dials is first.
    pub(super) fn new(id: LinkId, peer: NodeId, connections: &[Arc<Connection>]) -> Arc<Self> {
        let own_first = |[first, second]: &[Arc<Connection>; 2]| match first.dialled() {
            Some(_) => [first.clone(), second.clone()],
            None => [second.clone(), first.clone()],
        };
        let link = Arc::new(Self {
            id,
            peer,
            shards: connections.as_chunks().0.iter().map(own_first).collect(),
            is_peer_stopping: AtomicBool::new(false),
            heartbeat: Mutex::default(),
        });
        connections.iter().for_each(|it| it.set_link(&link));
        link
    }

    pub fn id(&self) -> LinkId {
        self.id
    }

    pub(super) fn peer(&self) -> NodeId {
        self.peer
    }

    /// The peer's run, once it has said hello.
    pub(super) fn incarnation(&self) -> Option<Incarnation> {
        self.connections()
            .find_map(|it| Some(it.hello()?.incarnation))
    }

    pub(super) fn connections(&self) -> impl Iterator<Item = &Arc<Connection>> {
        self.shards.iter().flatten()
    }

    /// Those over which this node pushes, and so hears the peer's heartbeats.
    pub(super) fn own_connections(&self) -> impl Iterator<Item = &Arc<Connection>> {
        self.shards.iter().map(|[own, _]| own)
    }

    /// Those over which this node sends no records, the first shard's first.
    pub(super) fn control_connections(&self) -> impl Iterator<Item = &Arc<Connection>> {
        self.shards.iter().map(|[_, peers]| peers)
    }

    pub(super) fn for_pushes(&self, partition: SlotId) -> &Arc<Connection> {
        &self.shards[partition.shard(self.shards.len())][0]
    }

    /// A service's requests and replies can be large, so they go with the records, and in order.
    pub(super) fn for_requests(&self, service: &str) -> &Arc<Connection> {
        &self.shards[crc32c::crc32c(service.as_bytes()) as usize % self.shards.len()][0]
    }

    /// All that a leader says in a session goes one way, and so stays in order. A follower's `Close`
    /// may pass its acknowledgements, which are then as good as lost with the session.
    pub(super) fn for_message(&self, partition: SlotId, body: &Body) -> &Arc<Connection> {
        let [own, peers] = &self.shards[partition.shard(self.shards.len())];
        match body {
            Body::Offer(_) | Body::Ack(_) | Body::Trimmed(_) | Body::RepairRequest(_) => peers,
            Body::Answer(_) | Body::Producers(_) | Body::Push(_) | Body::Close(_) => own,
            Body::RepairResponse(_) => own,
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.connections().any(|it| it.is_closed())
    }

    pub(super) fn is_peer_stopping(&self) -> bool {
        self.is_peer_stopping.load(Ordering::Acquire)
    }

    /// Returns whether that is news.
    pub(super) fn note_peer_stopping(&self) -> bool {
        !self.is_peer_stopping.swap(true, Ordering::AcqRel)
    }

    pub(super) fn heartbeat(&self) -> Option<Heartbeat> {
        *self.heartbeat.lock()
    }

    pub(super) fn set_heartbeat(&self, heartbeat: Heartbeat) {
        *self.heartbeat.lock() = Some(heartbeat);
    }
}
