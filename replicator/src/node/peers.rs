//! Keeps one connection to every other registered node. The lower id dials.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;

use super::cluster_state::ClusterState;
use super::context::NodeContext;
use super::driver::Task;
use super::link::Link;
use super::partitions::Partitions;
use crate::protocol::{Heartbeat, LinkId, NodeId};
use crate::wire::{ClusterId, Decoder, Frame, Hello, Versions, WireError};

/// How many accepted connections may have yet to say hello. One more closes the oldest.
const STRANGERS_MAX: usize = 256;

pub struct Peers {
    context: Arc<NodeContext>,
    partitions: Arc<Partitions>,
    cluster_id: ClusterId,
    links: Mutex<Links>,
}

#[derive(Default)]
struct Links {
    /// Each open link, and when it was last heard from.
    open: BTreeMap<LinkId, (Arc<Link>, Duration)>,
    count: u64,
    /// The peers whose latest dial failed, which has been logged.
    unreached: BTreeSet<NodeId>,
}

impl Peers {
    pub(super) fn new(
        context: Arc<NodeContext>,
        partitions: Arc<Partitions>,
        cluster_id: ClusterId,
    ) -> Self {
        Self {
            context,
            partitions,
            cluster_id,
            links: Mutex::default(),
        }
    }

    fn open_link(&self, links: &mut Links, dialled: Option<NodeId>) -> Arc<Link> {
        links.count += 1;
        let (id, window) = (
            LinkId::new(links.count),
            self.context.config().connection_window_bytes,
        );
        let link = Link::new(id, dialled, window, self.context.driver().clone());
        links.open.insert(id, (link.clone(), self.context.now()));
        link
    }

    /// A link for a connection that has come in.
    pub fn accept(&self) -> Arc<Link> {
        let mut links = self.links.lock();
        let link = self.open_link(&mut links, None);
        let mut strangers = (links.open.values().map(|(link, _)| link))
            .filter(|link| link.dialled.is_none() && link.hello.get().is_none());
        let oldest = strangers.nth_back(STRANGERS_MAX).cloned();
        drop(links);
        if let Some(oldest) = oldest {
            self.disconnect(&oldest, "too many connections have yet to say hello");
        }
        link
    }

    fn dial_missing(&self) {
        let cluster = self.context.cluster();
        if cluster.rival().is_some() {
            return;
        }
        let mut links = self.links.lock();
        let unlinked = (cluster.registered().range(self.context.id()..))
            .filter(|(node, _)| **node != self.context.id() && !cluster.links().contains_key(node));
        for (&node, entry) in unlinked {
            if !links
                .open
                .values()
                .any(|(link, _)| link.dialled == Some(node))
            {
                let link = self.open_link(&mut links, Some(node));
                self.context
                    .driver()
                    .schedule(Task::Dial(link.clone(), entry.address.clone()));
                self.greet(&link, node);
            }
        }
    }

    fn greet(&self, link: &Arc<Link>, to: NodeId) {
        let (from, incarnation) = (self.context.id(), self.context.me().incarnation);
        let hello = Hello {
            cluster: self.cluster_id,
            from,
            incarnation,
            to,
            versions: self.context.config().versions,
        };
        link.send(Frame::Hello(hello), self.context.timers());
    }

    /// Takes in every whole frame that `decoder` holds. After a bad one, the caller must
    /// [`disconnect`](Self::disconnect) the link.
    pub fn receive(&self, link: &Arc<Link>, decoder: &mut Decoder) -> Result<(), WireError> {
        link.note_heard();
        while !link.is_closed()
            && let Some(frame) = decoder.next_frame()?
        {
            self.handle_frame(link, frame)?;
        }
        Ok(())
    }

    fn handle_frame(&self, link: &Arc<Link>, frame: Frame) -> Result<(), WireError> {
        match (link.hello.get(), frame) {
            (None, Frame::Hello(hello)) => return self.handle_hello(link, hello),
            (None, _) | (_, Frame::Hello(_)) => {
                return Err(WireError::Malformed(
                    "a hello must come first, and only once",
                ));
            }
            (Some(hello), Frame::Heartbeat(heartbeat)) => {
                *link.heartbeat.lock() = Some(heartbeat);
                let (me, own) = (self.context.id(), self.context.storage().time_of_day());
                self.context
                    .clocks()
                    .note(me, own, hello.from, heartbeat.time_of_day);
                self.context
                    .clocks()
                    .review(self.context.cluster().others());
            }
            // A later release sends this one only what it can do without.
            (Some(hello), Frame::Unknown) if hello.versions.max > Versions::SUPPORTED.max => {}
            (_, Frame::Unknown) => {
                return Err(WireError::Malformed(
                    "a frame is of no kind that the peer's version has",
                ));
            }
            (Some(hello), Frame::Stopping) => {
                if !link.peer_is_stopping.swap(true, Ordering::AcqRel) {
                    self.partitions.wake_for(hello.from);
                }
            }
            (Some(hello), Frame::Message(message)) => {
                if let Some(slot) = self.partitions.route(message.log_id) {
                    slot.deliver(hello.from, link.id, message);
                }
            }
        }
        Ok(())
    }

    fn handle_hello(&self, link: &Arc<Link>, hello: Hello) -> Result<(), WireError> {
        if hello.cluster != self.cluster_id {
            return Err(WireError::Malformed("the peer belongs to another cluster"));
        }
        if self
            .context
            .config()
            .versions
            .negotiate(hello.versions)
            .is_none()
        {
            return Err(WireError::NoCommonVersion(hello.versions));
        }
        let expected = link
            .dialled
            .map_or(hello.from < self.context.id(), |node| hello.from == node);
        if hello.to != self.context.id() || !expected {
            return Err(WireError::Malformed(
                "the peer is not, or does not want, the right node",
            ));
        }
        link.hello.get_or_init(|| hello);
        self.links.lock().unreached.remove(&hello.from);
        if link.dialled.is_none() {
            self.greet(link, hello.from);
        }
        let (replaced, is_stopping) = self.context.update_cluster(|cluster| {
            (cluster.insert_link(hello.from, link), cluster.is_stopping())
        });
        self.send_heartbeat(link, hello.from);
        if is_stopping {
            link.send(Frame::Stopping, self.context.timers());
        }
        if let Some(replaced) = replaced {
            self.disconnect(&replaced, "the peer has connected again");
        }
        self.partitions.wake_for(hello.from);
        Ok(())
    }

    /// Ends a link and every session on it. The next tick dials again.
    pub fn disconnect(&self, link: &Arc<Link>, reason: impl Display) {
        if let Some(peer) = link.dialled
            && link.hello.get().is_none()
            && !link.is_closed()
            && self.links.lock().unreached.insert(peer)
        {
            let cluster = self.context.cluster();
            let address = cluster
                .registered()
                .get(&peer)
                .map(|entry| entry.address.as_str());
            tracing::warn!(node = %self.context.id(), %peer, address, %reason, "cannot reach a peer");
        }
        self.hang_up(link, reason);
    }

    fn hang_up(&self, link: &Arc<Link>, reason: impl Display) {
        if self.links.lock().open.remove(&link.id).is_none() {
            return;
        }
        link.close();
        let peer = link.hello.get().map(|hello| hello.from);
        tracing::debug!(node = %self.context.id(), ?peer, %reason, "a connection ended");
        if let Some(peer) = self.context.update_cluster(|it| it.remove_link(link.id)) {
            self.partitions.wake_for(peer);
        }
    }

    fn disconnect_if(&self, reason: &str, condition: impl Fn(&Link) -> bool) {
        let links: Vec<_> = self
            .links
            .lock()
            .open
            .values()
            .map(|(link, _)| link.clone())
            .collect();
        for link in links.iter().filter(|link| condition(link)) {
            self.hang_up(link, reason);
        }
    }

    pub(super) fn close(&self) {
        self.disconnect_if("this node has stopped", |_| true);
    }

    /// Tells every peer that this node is stopping, now or when it connects.
    pub(super) fn begin_shutdown(&self) {
        let links = self.context.update_cluster(|cluster| {
            cluster.begin_shutdown();
            cluster.links().clone()
        });
        for link in links.values() {
            link.send(Frame::Stopping, self.context.timers());
        }
    }

    /// Drops the connections that new registrations have outdated, and dials the newcomers.
    pub(super) fn handle_registrations(&self, before: &ClusterState, after: &ClusterState) {
        if let Some(rival) = after.rival().filter(|&it| Some(it) != before.rival()) {
            tracing::error!(
                node = %self.context.id(), other = %rival.address,
                "another process has registered with this node's id; this one stands aside"
            );
            self.disconnect_if("this node is superseded", |_| true);
        }
        // A host that died without a word leaves a connection that only looks open.
        self.disconnect_if("the peer has restarted", |link| {
            let hello = link.hello.get();
            let Some(node) = hello.map(|hello| hello.from).or(link.dialled) else {
                return false;
            };
            after.registered().get(&node).is_some_and(|entry| {
                before.registered().get(&node) != Some(entry)
                    && Some(entry.incarnation) != hello.map(|hello| hello.incarnation)
            })
        });
        self.dial_missing();
    }

    /// Drops the silent connections, sends heartbeats, and dials again.
    pub(super) fn tick(&self, now: Duration) {
        let awake_since = self.context.cluster().awake_since();
        let mut lost = Vec::new();
        for (link, heard_at) in self.links.lock().open.values_mut() {
            if link.take_heard() {
                *heard_at = now;
            }
            let silent =
                now >= awake_since.max(*heard_at) + self.context.config().protocol.silence_limit();
            if silent || link.is_overdrawn() {
                lost.push(link.clone());
            }
        }
        for link in lost {
            self.disconnect(&link, "the peer is silent, or does not read");
        }
        let cluster = self.context.cluster();
        for (&peer, link) in cluster.links() {
            self.send_heartbeat(link, peer);
        }
        self.context.clocks().review(cluster.others());
        self.dial_missing();
    }

    fn send_heartbeat(&self, link: &Arc<Link>, to: NodeId) {
        let cluster = self.context.cluster();
        let registered = cluster.registered().get(&to).map(|entry| entry.incarnation);
        let heartbeat = Heartbeat {
            sent_at: self.context.now(),
            echo: link.heartbeat.lock().map(|heard| heard.sent_at),
            time_of_day: self.context.storage().time_of_day(),
            store_version: cluster.version(),
            sees_registration: registered == link.hello.get().map(|hello| hello.incarnation),
        };
        link.send(Frame::Heartbeat(heartbeat), self.context.timers());
    }
}
