//! What a node knows of the other nodes and of its own lease, and how the protocol sees that.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::config::Config;
use super::link::Link;
use super::slot::SlotId;
use crate::protocol::{ClusterView, Contact, Identity, NodeId, Peer, Throttle};
use crate::store::Version;
use crate::wire::NodeEntry;

pub type Registrations = BTreeMap<NodeId, Arc<NodeEntry>>;

/// Replaced whole on every change, so that a step sees one consistent cluster and holds no lock.
#[derive(Clone)]
pub struct ClusterState {
    me: Identity,
    stall_limit: Duration,
    fencing_delay: Duration,
    registered: Registrations,
    /// The moment that `registered` is from. Its own watch can bring it past `followed`.
    version: Version,
    /// How far the whole of the store's history has been followed without a gap.
    followed: Version,
    /// After a crash, this node could not tell a store that has lost what follows this version.
    unproven_after: Option<Version>,
    links: BTreeMap<NodeId, Arc<Link>>,
    /// This node once it is stopping, and those that stop with it.
    stopping: BTreeSet<NodeId>,
    lease_until: Duration,
    /// How often this run has registered again. The lease counts once the feed has brought that
    /// registration, and so everything that happened while the node was away.
    serial: u32,
    /// The latest `serial` that the feed has brought.
    serial_seen: u32,
    last_tick: Duration,
    awake_since: Duration,
    contact: Contact,
    /// Whether the latest tick found this node cut off.
    was_cut_off: bool,
    /// By then, every node that is not registered has stopped serving.
    absentees_fenced_at: Duration,
    throttle: Arc<Throttle>,
}

impl ClusterState {
    pub(super) fn new(me: Identity, config: &Config, now: Duration) -> Self {
        Self {
            me,
            stall_limit: config.stall_limit(),
            fencing_delay: config.fencing_delay(),
            registered: Registrations::new(),
            version: Version::default(),
            followed: Version::default(),
            unproven_after: None,
            links: BTreeMap::new(),
            stopping: BTreeSet::new(),
            lease_until: Duration::ZERO,
            serial: 0,
            serial_seen: 0,
            last_tick: now,
            awake_since: now,
            contact: Contact::default(),
            was_cut_off: false,
            absentees_fenced_at: now + config.fencing_delay(),
            throttle: Arc::default(),
        }
    }

    pub fn throttle(&self) -> &Throttle {
        &self.throttle
    }

    pub fn registered(&self) -> &Registrations {
        &self.registered
    }

    /// The registered nodes but this one.
    pub fn others(&self) -> impl Iterator<Item = NodeId> {
        let nodes = self.registered.keys().copied();
        nodes.filter(|&node| node != self.me.node)
    }

    /// The moment in the store's history that the registrations are from.
    pub fn version(&self) -> Version {
        self.version
    }

    /// How far the partitions' states have been followed.
    pub fn followed(&self) -> Version {
        self.followed
    }

    /// The link in use to each peer.
    pub fn links(&self) -> &BTreeMap<NodeId, Arc<Link>> {
        &self.links
    }

    /// Whether the latest registration of this run has been seen.
    pub fn is_registered(&self) -> bool {
        let entry = self.registered.get(&self.me.node);
        entry.is_some_and(|it| (it.incarnation, it.serial) == (self.me.incarnation, self.serial))
    }

    /// Another run that is registered under this node's id. It came later, since nothing is read
    /// from the store until this one has registered.
    pub fn rival(&self) -> Option<&Arc<NodeEntry>> {
        let entry = self.registered.get(&self.me.node);
        entry.filter(|entry| entry.incarnation != self.me.incarnation)
    }

    pub fn is_cut_off(&self, now: Duration) -> bool {
        !self.has_lease(now) && !self.contact.is_vouched(now)
    }

    pub fn has_lease(&self, now: Duration) -> bool {
        now < self.lease_until && self.has_seen_registration()
    }

    /// Whether the feed has brought this run's latest registration, if it has registered again.
    fn has_seen_registration(&self) -> bool {
        self.serial_seen == self.serial
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.contains(&self.me.node)
    }

    pub(super) fn serial(&self) -> u32 {
        self.serial
    }

    pub(super) fn last_tick(&self) -> Duration {
        self.last_tick
    }

    pub(super) fn awake_since(&self) -> Duration {
        self.awake_since
    }

    /// Comparing two moments cannot show who was registered between them, so whoever takes in the
    /// history calls [`note_absent`](Self::note_absent) first.
    pub(super) fn set_registered(&mut self, nodes: Registrations, as_of: Version) {
        (self.registered, self.version) = (nodes, self.version.max(as_of));
    }

    /// A registration with this lease has gone, or may have, and its node may serve for as long again.
    pub(super) fn note_absent(&mut self, now: Duration, lease_ms: u32) {
        let delay = Duration::from_millis(lease_ms.into()).max(self.fencing_delay);
        self.absentees_fenced_at = self.absentees_fenced_at.max(now + delay);
    }

    pub(super) fn set_followed(&mut self, version: Version) {
        self.followed = version;
    }

    /// Every partition has heard all that precedes this registration. Returns whether it is news.
    pub(super) fn see_own_registration(&mut self, entry: &NodeEntry) -> bool {
        let is_news = entry.incarnation == self.me.incarnation && entry.serial > self.serial_seen;
        if is_news {
            self.serial_seen = entry.serial;
        }
        is_news
    }

    pub(super) fn note_lapse(&mut self) {
        self.serial += 1;
    }

    /// Returns whether the lease had run out.
    pub(super) fn extend_lease(&mut self, now: Duration, until: Duration) -> bool {
        let had_lapsed = self.lease_until <= now;
        self.lease_until = self.lease_until.max(until);
        had_lapsed
    }

    pub(super) fn set_proven(&mut self, version: Version) {
        self.unproven_after = Some(version);
    }

    pub(super) fn note_stopping(&mut self, nodes: &[NodeId]) {
        self.stopping.extend(nodes);
    }

    /// Returns the link that this one replaces.
    pub(super) fn insert_link(&mut self, link: &Arc<Link>) -> Option<Arc<Link>> {
        // Closed meanwhile, it would never be taken out again.
        (!link.is_closed()).then(|| self.links.insert(link.peer(), link.clone()))?
    }

    /// Returns whether the link was in use.
    pub(super) fn remove_link(&mut self, link: &Link) -> bool {
        let peer = link.peer();
        let mut removed = self
            .links
            .extract_if(peer..=peer, |_, it| it.id() == link.id());
        removed.next().is_some()
    }

    /// Returns whether the lease has run out since the last tick.
    pub(super) fn tick(&mut self, now: Duration, busy_for: Duration) -> bool {
        if busy_for > self.stall_limit || now > self.last_tick + self.stall_limit {
            self.awake_since = now;
        }
        let before = mem::replace(&mut self.last_tick, now);
        before < self.lease_until && self.lease_until <= now
    }

    /// Judges by the peers' heartbeats whether this node is cut off, and says so if that is news.
    /// A node `has_fellows` if any other has ever started, as it could again, unseen.
    pub(super) fn review_contact(&mut self, now: Duration, has_fellows: bool) -> Option<bool> {
        let delay = self.fencing_delay;
        let vouches = |peer| {
            let heartbeat = self.links.get(&peer).and_then(|it| it.heartbeat());
            heartbeat.is_some_and(|it| it.vouches_after(now.saturating_sub(delay)))
        };
        // One peer may lag behind another, which has counted on this node being fenced by now.
        // If that other has gone since, this node must first hear all that it wrote.
        let may_serve =
            !self.is_cut_off(now) || (self.followed >= self.version && self.others().all(vouches));
        // Peers that see a new registration say nothing of what happened before it.
        let validity = match may_serve && self.has_seen_registration() {
            true => delay,
            false => Duration::ZERO,
        };
        let heartbeats = self.links.values().filter_map(|it| it.heartbeat());
        self.contact.review(heartbeats, self.followed, validity);
        if !has_fellows && self.others().next().is_none() && !self.is_cut_off(now) {
            self.contact.vouch_until(now + validity);
        }
        let is_cut_off = self.is_cut_off(now);
        (mem::replace(&mut self.was_cut_off, is_cut_off) != is_cut_off).then_some(is_cut_off)
    }
}

/// The cluster at one moment, for one partition.
pub struct ClusterSnapshot {
    state: Arc<ClusterState>,
    now: Duration,
    /// Picks its connections, and has its place in their lines for room.
    partition: SlotId,
}

impl ClusterSnapshot {
    pub(super) fn new(state: Arc<ClusterState>, now: Duration, partition: SlotId) -> Self {
        Self {
            state,
            now,
            partition,
        }
    }

    pub fn state(&self) -> &ClusterState {
        &self.state
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    /// Whether every node that is not registered is known to have stopped serving.
    pub fn are_absentees_fenced(&self) -> bool {
        self.has_lease() && self.now >= self.state.absentees_fenced_at
    }
}

impl ClusterView for ClusterSnapshot {
    fn peer(&self, node: NodeId) -> Peer {
        let link = self.state.links.get(&node);
        Peer {
            incarnation: (self.state.registered.get(&node)).map(|entry| entry.incarnation),
            stopping: self.state.stopping.contains(&node)
                || link.is_some_and(|link| link.is_peer_stopping()),
            link: link.map(|link| link.id()),
        }
    }

    fn throttle(&self) -> &Throttle {
        &self.state.throttle
    }

    fn room(&self, node: NodeId) -> usize {
        (self.state.links.get(&node)).map_or(0, |link| {
            link.for_pushes(self.partition).room(self.partition)
        })
    }

    fn version(&self) -> Version {
        self.state.version
    }

    fn is_proven(&self, version: Version) -> bool {
        (self.state.unproven_after).is_none_or(|proven| version <= proven)
    }

    fn has_lease(&self) -> bool {
        self.state.has_lease(self.now)
    }

    fn is_cut_off(&self) -> bool {
        self.state.is_cut_off(self.now)
    }

    fn awake_since(&self) -> Duration {
        match self.now > self.state.last_tick + self.state.stall_limit {
            true => self.now,
            false => self.state.awake_since,
        }
    }
}
