//! The table of a node's open connections, and of the links that they make up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::connection::{Connection, ConnectionId};
use super::context::NodeContext;
use super::link::Link;
use crate::protocol::{LinkId, NodeId};
use crate::wire::{Hello, Place, WireError};

/// How many accepted connections may be in no link yet, beside those that are expected. One more
/// closes the oldest.
const STRANGERS_MAX: usize = 256;

#[derive(Default)]
pub(super) struct Connections {
    count: u64,
    /// Those that were accepted and are in no link yet, each with when it came.
    strangers: BTreeMap<ConnectionId, (Arc<Connection>, Duration)>,
    links: BTreeMap<LinkId, Entry>,
}

struct Entry {
    link: Arc<Link>,
    /// When each of the link's [own connections](Link::own_connections) was last heard from.
    heard_at: Vec<Duration>,
}

impl Connections {
    fn open(&mut self, dialled: Option<(NodeId, Place)>, node: &NodeContext) -> Arc<Connection> {
        self.count += 1;
        Connection::new(ConnectionId(self.count), dialled, node)
    }

    fn next_link_id(&mut self) -> LinkId {
        self.count += 1;
        LinkId::new(self.count)
    }

    fn add(&mut self, link: Arc<Link>, now: Duration) -> Arc<Link> {
        let heard_at = link.own_connections().map(|_| now).collect();
        let entry = Entry { link, heard_at };
        self.links
            .entry(entry.link.id())
            .or_insert(entry)
            .link
            .clone()
    }

    /// A link to `peer`, whose connections have yet to be made.
    pub fn dial(&mut self, peer: NodeId, node: &NodeContext) -> Arc<Link> {
        let id = self.next_link_id();
        let places = Place::all(id, node.config().shards.min(Place::SHARDS_MAX));
        let connections: Vec<_> = places.map(|it| self.open(Some((peer, it)), node)).collect();
        self.add(Link::new(id, peer, &connections), node.now())
    }

    pub fn accept(&mut self, node: &NodeContext) -> Arc<Connection> {
        let connection = self.open(None, node);
        (self.strangers).insert(connection.id(), (connection.clone(), node.now()));
        connection
    }

    /// The stranger to close, if there are too many for the `peers` that have yet to dial.
    pub fn surplus_stranger(&self, peers: usize) -> Option<Arc<Connection>> {
        let limit = STRANGERS_MAX + peers * Place::COUNT_MAX;
        self.strangers
            .values()
            .nth_back(limit)
            .map(|(it, _)| it.clone())
    }

    /// Makes a link of the strangers that belong with `hello`, if the last of them has said hello.
    pub fn join(&mut self, hello: &Hello, now: Duration) -> Result<Option<Arc<Link>>, WireError> {
        let link_of = |it: &Hello| (it.from, it.incarnation, it.place.link, it.place.shards);
        let strangers = self.strangers.values().map(|(it, _)| it.clone());
        let mut members: Vec<_> = strangers
            .filter(|it| it.hello().map(link_of) == Some(link_of(hello)))
            .collect();
        members.sort_by_key(|it| it.place().map(|place| place.index));
        if members.windows(2).any(|it| it[0].place() == it[1].place()) {
            return Err(WireError::Malformed(
                "two connections name one place in a link",
            ));
        }
        if members.len() < hello.place.count() {
            return Ok(None);
        }
        members
            .iter()
            .for_each(|it| drop(self.strangers.remove(&it.id())));
        let link = Link::new(self.next_link_id(), hello.from, &members);
        Ok(Some(self.add(link, now)))
    }

    /// Takes out `connection` with the rest of its link, and returns all that have now to be closed.
    pub fn remove(&mut self, connection: &Connection) -> Vec<Arc<Connection>> {
        match connection
            .link()
            .and_then(|link| self.links.remove(&link.id()))
        {
            Some(Entry { link, .. }) => link.connections().cloned().collect(),
            None => Vec::from_iter(self.strangers.remove(&connection.id()).map(|(it, _)| it)),
        }
    }

    pub fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.links.values().map(|entry| &entry.link)
    }

    /// One connection of each link, and every stranger.
    pub fn representatives(&self) -> impl Iterator<Item = &Arc<Connection>> {
        let linked = self.links().filter_map(|link| link.connections().next());
        linked.chain(self.strangers.values().map(|(it, _)| it))
    }

    /// The connections that nothing has come over after a moment that `is_too_old`, or whose peer does not read.
    pub fn lost(
        &mut self,
        now: Duration,
        is_too_old: impl Fn(Duration) -> bool,
    ) -> Vec<Arc<Connection>> {
        let strangers = self.strangers.values().filter(|(_, at)| is_too_old(*at));
        let mut lost: Vec<_> = strangers.map(|(it, _)| it.clone()).collect();
        for Entry { link, heard_at } in self.links.values_mut() {
            for (connection, heard_at) in link.own_connections().zip(heard_at) {
                if connection.take_heard() {
                    *heard_at = now;
                }
                lost.extend(is_too_old(*heard_at).then(|| connection.clone()));
            }
            lost.extend(link.connections().filter(|it| it.is_overdrawn()).cloned());
        }
        lost
    }
}
