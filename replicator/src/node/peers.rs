//! Keeps one link to every other registered node. The lower id dials.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::cluster_state::ClusterState;
use super::connection::Connection;
use super::connections::Connections;
use super::context::NodeContext;
use super::driver::Task;
use super::link::Link;
use super::partitions::Partitions;
use super::requests::Requests;
use crate::protocol::{Heartbeat, NodeId};
use crate::wire::{ClusterId, Decoder, Frame, Hello, Versions, WireError};

/// The heartbeats of shards but the first only show that their connections work, so they are rarer.
const TICKS_PER_KEEP_ALIVE: usize = 4;

/// The hosts that a peer's certificate names.
pub trait CertifiedHosts {
    /// Whether that of `address`, a `HOST:PORT`, is one of them.
    fn include(&self, address: &str) -> bool;
}

pub struct Peers {
    context: Arc<NodeContext>,
    partitions: Arc<Partitions>,
    requests: Requests,
    cluster_id: ClusterId,
    connections: Mutex<Connections>,
    /// The peers whose latest dial failed, which has been logged.
    unreached: Mutex<BTreeSet<NodeId>>,
    /// Where each peer was last registered. One whose lease has lapsed may still connect.
    addresses: Mutex<BTreeMap<NodeId, String>>,
    ticks: AtomicUsize,
}

impl Peers {
    pub(super) fn new(
        context: Arc<NodeContext>,
        partitions: Arc<Partitions>,
        cluster_id: ClusterId,
    ) -> Self {
        Self {
            requests: Requests::new(context.clone()),
            context,
            partitions,
            cluster_id,
            connections: Mutex::default(),
            unreached: Mutex::default(),
            addresses: Mutex::default(),
            ticks: AtomicUsize::new(0),
        }
    }

    pub fn requests(&self) -> &Requests {
        &self.requests
    }

    /// A connection has come in.
    pub fn accept(&self) -> Arc<Connection> {
        let cluster = self.context.cluster();
        let dialling = cluster.registered().range(..self.context.id());
        let expected = (dialling.filter(|(node, _)| !cluster.links().contains_key(node))).count();
        let mut connections = self.connections.lock();
        let accepted = connections.accept(&self.context);
        let surplus = connections.surplus_stranger(expected);
        drop(connections);
        if let Some(oldest) = surplus {
            self.disconnect(&oldest, "too many connections have yet to say hello");
        }
        accepted
    }

    fn dial_missing(&self) {
        let (cluster, me) = (self.context.cluster(), self.context.id());
        if cluster.rival().is_some() {
            return;
        }
        let mut connections = self.connections.lock();
        let unlinked = (cluster.registered().range(me..))
            .filter(|(node, _)| **node != me && !cluster.links().contains_key(node));
        for (&node, entry) in unlinked {
            if connections.links().all(|link| link.peer() != node) {
                let link = connections.dial(node, &self.context);
                for connection in link.connections() {
                    let dial = Task::Dial(connection.clone(), entry.address.clone());
                    self.context.driver().schedule(dial);
                }
                self.greet(&link);
            }
        }
    }

    fn greet(&self, link: &Link) {
        for (connection, place) in link.connections().filter_map(|it| Some((it, it.place()?))) {
            let hello = Hello {
                cluster: self.cluster_id,
                from: self.context.id(),
                incarnation: self.context.me().incarnation,
                to: link.peer(),
                versions: self.context.config().versions,
                place,
            };
            connection.send(Frame::Hello(hello), &self.context);
        }
    }

    /// Takes in every whole frame that `decoder` holds. After a bad one, the caller must
    /// [`disconnect`](Self::disconnect).
    pub fn receive(
        &self,
        connection: &Arc<Connection>,
        decoder: &mut Decoder,
        hosts: Option<&dyn CertifiedHosts>,
    ) -> Result<(), WireError> {
        connection.note_heard();
        while !connection.is_closed()
            && let Some(frame) = decoder.next_frame()?
        {
            if let (Frame::Hello(hello), Some(hosts), None) = (&frame, hosts, connection.dialled())
            {
                match self.address_of(hello.from) {
                    Some(address) if hosts.include(&address) => {}
                    Some(_) => {
                        return Err(WireError::Malformed(
                            "the certificate does not name the host of the node that the peer claims to be",
                        ));
                    }
                    // Its registration is on its way, and it will dial again.
                    None => {
                        self.hang_up(connection, "the peer has not been seen to register");
                        break;
                    }
                }
            }
            self.handle_frame(connection, frame)?;
        }
        Ok(())
    }

    fn address_of(&self, node: NodeId) -> Option<String> {
        let cluster = self.context.cluster();
        let registered = cluster.registered().get(&node).map(|it| it.address.clone());
        registered.or_else(|| self.addresses.lock().get(&node).cloned())
    }

    fn handle_frame(&self, connection: &Arc<Connection>, frame: Frame) -> Result<(), WireError> {
        let malformed = |problem| Err(WireError::Malformed(problem));
        match (connection.hello(), connection.link(), frame) {
            (None, _, Frame::Hello(hello)) => return self.handle_hello(connection, hello),
            (None, ..) | (.., Frame::Hello(_)) => {
                return malformed("a hello must come first, and only once");
            }
            // A later release sends this one only what it can do without.
            (Some(hello), _, Frame::Unknown) if hello.versions.max > Versions::SUPPORTED.max => {}
            (.., Frame::Unknown) => {
                return malformed("a frame is of no kind that the peer's version has");
            }
            (_, None, _) if connection.is_closed() => {}
            (_, None, _) => return malformed("a frame came before its link was whole"),
            (_, Some(link), Frame::Heartbeat(heartbeat)) => {
                // One of another shard could be older than the latest.
                if connection.shard() == 0 {
                    self.handle_heartbeat(&link, heartbeat);
                }
            }
            (_, Some(link), Frame::Stopping) => {
                if link.note_peer_stopping() {
                    self.partitions.wake_for(link.peer());
                }
            }
            (_, Some(link), Frame::Request { id, service, body }) => {
                self.requests.handle_request(&link, id, &service, body);
            }
            (_, Some(link), Frame::Reply { id, outcome, body }) => {
                self.requests.handle_reply(&link, id, outcome, body);
            }
            (_, Some(link), Frame::Message(message)) => {
                if let Some(slot) = self.partitions.route(message.log_id) {
                    slot.deliver(link.peer(), link.id(), message);
                }
            }
        }
        Ok(())
    }

    fn handle_heartbeat(&self, link: &Link, heartbeat: Heartbeat) {
        link.set_heartbeat(heartbeat);
        let (clocks, own) = (self.context.clocks(), self.context.storage().time_of_day());
        clocks.note(self.context.id(), own, link.peer(), heartbeat.time_of_day);
    }

    /// The node that was dialled answers once it has all of the link's connections. So whichever
    /// answer comes first, every connection is ready for frames.
    fn handle_hello(&self, connection: &Arc<Connection>, hello: Hello) -> Result<(), WireError> {
        self.check_hello(connection, &hello)?;
        let mut connections = self.connections.lock();
        connection.set_hello(hello);
        let link = match connection.dialled() {
            Some(_) => connection.link(),
            None => connections.join(&hello, self.context.now())?,
        };
        let Some(link) = link else {
            return Ok(());
        };
        let (former, is_stopping) = self.context.update_cluster(|cluster| {
            // Within the update, so that the answer to it finds the link in use.
            if connection.dialled().is_none() {
                self.greet(&link);
            }
            (cluster.insert_link(&link), cluster.is_stopping())
        });
        drop(connections);
        match former {
            // A later answer on the same link.
            Some(former) if former.id() == link.id() => return Ok(()),
            Some(former) => self.hang_up_link(&former, "the peer has connected again"),
            None => {}
        }
        self.unreached.lock().remove(&hello.from);
        self.send_heartbeat(&link, 1);
        if is_stopping {
            self.send_stopping(&link);
        }
        self.partitions.wake_for(hello.from);
        Ok(())
    }

    fn check_hello(&self, connection: &Connection, hello: &Hello) -> Result<(), WireError> {
        if hello.cluster != self.cluster_id {
            return Err(WireError::Malformed("the peer belongs to another cluster"));
        }
        if (self.context.config().versions.negotiate(hello.versions)).is_none() {
            return Err(WireError::NoCommonVersion(hello.versions));
        }
        let me = self.context.id();
        let is_expected = (connection.dialled()).map_or(hello.from < me, |it| hello.from == it);
        if hello.to != me || !is_expected {
            return Err(WireError::Malformed(
                "the peer is not, or does not want, the right node",
            ));
        }
        match connection
            .place()
            .map_or(hello.place.is_valid(), |it| it == hello.place)
        {
            true => Ok(()),
            false => Err(WireError::Malformed("a hello names no place in its link")),
        }
    }

    /// Ends a connection, the rest of its link and every session on that. The next tick dials again.
    pub fn disconnect(&self, connection: &Connection, reason: impl Display) {
        if let Some(peer) = connection.dialled()
            && connection
                .link()
                .is_some_and(|it| it.incarnation().is_none())
            && !connection.is_closed()
            && self.unreached.lock().insert(peer)
        {
            let cluster = self.context.cluster();
            let address = (cluster.registered().get(&peer)).map(|entry| entry.address.as_str());
            tracing::warn!(node = %self.context.id(), %peer, address, %reason, "cannot reach a peer");
        }
        self.hang_up(connection, reason);
    }

    fn hang_up(&self, connection: &Connection, reason: impl Display) {
        let link = connection.link();
        let ended = self.connections.lock().remove(connection);
        if ended.is_empty() {
            return;
        }
        ended.iter().for_each(Connection::close);
        let peer = connection.hello().map(|hello| hello.from);
        tracing::debug!(node = %self.context.id(), ?peer, %reason, "a connection ended");
        // It may have joined a link a moment ago.
        let Some(link) = link.or_else(|| connection.link()) else {
            return;
        };
        if self.context.update_cluster(|it| it.remove_link(&link)) {
            self.partitions.wake_for(link.peer());
        }
        self.requests.handle_link_ended(&link);
    }

    fn hang_up_link(&self, link: &Link, reason: &str) {
        (link.connections().take(1)).for_each(|first| self.hang_up(first, reason));
    }

    fn hang_up_all(&self, reason: &str) {
        let all: Vec<_> = self.connections.lock().representatives().cloned().collect();
        all.iter().for_each(|it| self.hang_up(it, reason));
    }

    pub(super) fn close(&self) {
        self.hang_up_all("this node has stopped");
        self.requests.close();
    }

    /// Tells every peer that this node is stopping, now or when it connects.
    pub(super) fn begin_shutdown(&self) {
        let links = self.context.update_cluster(|cluster| {
            cluster.note_stopping(&[self.context.id()]);
            cluster.links().clone()
        });
        links.values().for_each(|link| self.send_stopping(link));
    }

    /// Drops the links that new registrations have outdated, and dials the newcomers.
    pub(super) fn handle_registrations(&self, before: &ClusterState, after: &ClusterState) {
        let lapsed =
            (before.registered().iter()).filter(|(node, _)| !after.registered().contains_key(node));
        (self.addresses.lock()).extend(lapsed.map(|(&node, it)| (node, it.address.clone())));
        if let Some(rival) = after.rival().filter(|&it| Some(it) != before.rival()) {
            tracing::error!(
                node = %self.context.id(), other = %rival.address,
                "another process has registered with this node's id; this one stands aside"
            );
            self.hang_up_all("this node is superseded");
        }
        // A host that died without a word leaves connections that only look open.
        let is_outdated = |link: &&Arc<Link>| {
            after.registered().get(&link.peer()).is_some_and(|entry| {
                before.registered().get(&link.peer()) != Some(entry)
                    && Some(entry.incarnation) != link.incarnation()
            })
        };
        let outdated = Vec::from_iter(self.connections.lock().links().filter(is_outdated).cloned());
        for link in outdated {
            self.hang_up_link(&link, "the peer has restarted");
        }
        self.dial_missing();
    }

    /// Drops the silent connections, sends heartbeats, and dials again.
    pub(super) fn tick(&self, now: Duration) {
        let awake_since = self.context.cluster().awake_since();
        let limit = self.context.config().protocol.silence_limit();
        let lost = (self.connections.lock()).lost(now, |at| now >= awake_since.max(at) + limit);
        for connection in lost {
            self.disconnect(&connection, "the peer is silent, or does not read");
        }
        let shards = match self.ticks.fetch_add(1, Ordering::Relaxed) % TICKS_PER_KEEP_ALIVE {
            0 => usize::MAX,
            _ => 1,
        };
        let cluster = self.context.cluster();
        for link in cluster.links().values() {
            self.send_heartbeat(link, shards);
        }
        self.context.clocks().review(cluster.others());
        self.dial_missing();
    }

    /// Sends it on the first few `shards`.
    fn send_heartbeat(&self, link: &Link, shards: usize) {
        let cluster = self.context.cluster();
        let registered = cluster.registered().get(&link.peer());
        let heartbeat = Heartbeat {
            sent_at: self.context.now(),
            echo: link.heartbeat().map(|heard| heard.sent_at),
            time_of_day: self.context.storage().time_of_day(),
            store_version: cluster.version(),
            sees_registration: registered.map(|entry| entry.incarnation) == link.incarnation(),
        };
        for connection in link.control_connections().take(shards) {
            connection.send(Frame::Heartbeat(heartbeat), &self.context);
        }
    }

    fn send_stopping(&self, link: &Link) {
        for connection in link.control_connections().take(1) {
            connection.send(Frame::Stopping, &self.context);
        }
    }
}
