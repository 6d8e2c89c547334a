//! Runs the protocol on an engine's logs, and routes its messages and store requests.
//!
//! Each part of a [`Node`] owns its state, and calls only the parts above it in this table.
//!
//! | Part | Owns |
//! | --- | --- |
//! | [`NodeContext`] | The settings, the timers, the tasks, the engine, and which nodes are alive |
//! | [`SharedMembership`] | The node's id, the feature level, and the proof against a restored store |
//! | [`Partitions`] | A slot for each replica here, and an image of the other partitions |
//! | [`Peers`] | The connections, and the requests that go over them |
//! | [`MetadataFeed`] | The node's place in the store's history |
//!
//! Nothing here starts a thread, touches a socket or reads a clock: a [`Driver`] does, so the
//! pool and the simulator run the same code. Locks are taken in this order: the feed, the table
//! of partitions, one slot, then any of the small ones, none of which is held across a call out.

mod clocks;
mod cluster_state;
mod config;
mod connection;
mod connections;
mod context;
mod counters;
mod driver;
mod events;
mod image;
mod link;
mod log_view;
mod membership;
mod memory_pool;
mod metadata;
mod partitions;
mod peers;
mod requests;
mod routes;
mod service;
mod slot;
mod storage;
mod tasks;
mod ticket;
mod timers;
mod transition_log;
mod watchdog;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::{Claim, Engine};

pub use self::cluster_state::ClusterSnapshot;
pub use self::config::Config;
pub use self::connection::{Connection, ConnectionId};
pub use self::context::NodeContext;
pub use self::driver::{Driver, Priority, ReadJob, StoreRequest, Task};
pub use self::events::{Event, Events};
pub use self::membership::{Admission, Exclusion, Holder, Verdict, founding, judge};
use self::membership::{Membership, SharedMembership, Swapper, went_back};
pub use self::memory_pool::MemoryPool;
use self::metadata::MetadataFeed;
pub use self::partitions::Found;
use self::partitions::Partitions;
pub use self::peers::CertifiedHosts;
use self::peers::Peers;
pub use self::service::{Request, Service};
pub use self::slot::{LeaderTerm, Slot, State, Threshold, Watch};
pub use self::ticket::{DEFAULT_TIMEOUT, Ticket};
pub use self::timers::Timers;
use self::watchdog::Watchdog;
use crate::error::{Error, Result};
use crate::protocol::NodeId;
use crate::store::{Change, Entry, Listing, StoreError, Swap, SwapOutcome, Version};
use crate::wire::{ClusterId, Key, NodeEntry, seal};

/// Joins the parts, gives them the time, and starts and stops them together.
pub struct Node {
    context: Arc<NodeContext>,
    membership: Arc<SharedMembership>,
    partitions: Arc<Partitions>,
    peers: Arc<Peers>,
    feed: MetadataFeed,
    watchdog: Watchdog,
    exclusion: OnceLock<Exclusion>,
    has_store_alarm: AtomicBool,
}

impl Node {
    /// A node that has claimed its directory, and no more.
    pub fn new(
        id: NodeId,
        engine: Engine,
        config: Config,
        cluster: ClusterId,
        driver: Arc<dyn Driver>,
        seed: u64,
    ) -> Result<Arc<Self>> {
        let context = Arc::new(NodeContext::new(id, engine, config, cluster, driver, seed)?);
        let membership = Arc::new(SharedMembership::new(context.clone()));
        let partitions = Arc::new(Partitions::new(context.clone()));
        let peers = Arc::new(Peers::new(context.clone(), partitions.clone(), cluster));
        let feed = MetadataFeed::new(
            context.clone(),
            partitions.clone(),
            peers.clone(),
            membership.clone(),
        );
        Ok(Arc::new(Self {
            context,
            membership,
            partitions,
            peers,
            feed,
            watchdog: Watchdog::default(),
            exclusion: OnceLock::new(),
            has_store_alarm: AtomicBool::new(false),
        }))
    }

    /// A node that has also taken its id. Register it, and then
    /// [confirm](SharedMembership::confirm) it.
    pub fn enrol(
        id: NodeId,
        engine: Engine,
        config: Config,
        admission: Admission,
        driver: Arc<dyn Driver>,
        seed: u64,
        swap: Swapper,
    ) -> Result<Arc<Self>> {
        if admission.is_rebuilt {
            engine.change_cluster(admission.cluster.0)?;
        }
        let node = Self::new(id, engine, config, admission.cluster, driver, seed)?;
        node.membership.enrol(admission, swap)?;
        Ok(node)
    }

    pub fn id(&self) -> NodeId {
        self.context.id()
    }

    pub fn config(&self) -> &Config {
        self.context.config()
    }

    /// For what concerns no one partition.
    pub fn timers(&self) -> &Arc<Timers> {
        self.context.timers_of(0)
    }

    pub fn context(&self) -> &NodeContext {
        &self.context
    }

    pub fn membership(&self) -> &SharedMembership {
        &self.membership
    }

    pub fn partitions(&self) -> &Partitions {
        &self.partitions
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    pub fn watchdog(&self) -> &Watchdog {
        &self.watchdog
    }

    /// Why this node has stopped itself, if it has.
    pub fn exclusion(&self) -> Option<&Exclusion> {
        self.exclusion.get()
    }

    /// Whether another run is registered under this node's id.
    pub fn is_superseded(&self) -> bool {
        self.context.cluster().rival().is_some()
    }

    pub fn is_cut_off(&self) -> bool {
        self.context.cluster().is_cut_off(self.context.now())
    }

    /// Whether an append or one of its threads has been stuck for the lag limit.
    pub fn is_hung(&self) -> bool {
        let stuck_for = self.watchdog.stuck_for(self.context.now());
        stuck_for.max(self.context.driver().busy_for()) > self.config().protocol.lag_limit
    }

    /// Whether every partition has taken in the store's history up to `version`.
    pub fn has_followed(&self, version: Version) -> bool {
        self.feed.has_followed(version)
    }

    pub fn has_store_alarm(&self) -> bool {
        self.has_store_alarm.load(Ordering::Relaxed)
    }

    pub fn set_store_alarm(&self, is_raised: bool) {
        self.has_store_alarm.store(is_raised, Ordering::Relaxed);
    }

    /// The key and value under which the driver keeps this node registered.
    pub fn registration(&self) -> (String, Bytes) {
        let (me, config) = (self.context.me(), self.config());
        let entry = NodeEntry {
            incarnation: me.incarnation,
            address: config.address.clone(),
            rack: config.rack.clone(),
            front_end: config.front_end.to_vec(),
            versions: config.versions,
            disk: me.disk,
            location: config.location.clone(),
            lease_ms: config.lease.as_millis() as u32,
            serial: self.context.cluster().serial(),
        };
        (Key::Node(me.node).to_string(), seal(&entry))
    }

    /// The registration is gone, and the driver is about to put a new one.
    pub fn handle_lapse(&self) {
        self.context.update_cluster(|cluster| cluster.note_lapse());
    }

    /// Notes that a registration or renewal, sent at `sent_at`, has succeeded.
    pub fn handle_lease(&self, sent_at: Duration) {
        let (context, until) = (&self.context, sent_at + self.config().lease);
        if context.update_cluster(|cluster| cluster.extend_lease(context.now(), until)) {
            self.partitions.wake_all();
        }
    }

    /// Takes in all the replicator's keys. The first listing must follow the node's registration.
    pub fn handle_listing(&self, listing: &Listing) {
        self.take_in(|feed| feed.handle_listing(listing));
    }

    /// Stops the node, given a listing that is older than what it had seen before asking for it.
    pub fn handle_listing_from_the_past(&self, listing: &Listing) {
        self.take_in(|_| {
            self.membership.update(|membership| {
                // It may show that this is another store, which must not be marked.
                membership.handle_listing(listing)?;
                Err(Exclusion::StoreWentBack { witness: self.id() })
            })
        });
    }

    /// Takes in the next changes of a watch that began at a listing.
    pub fn handle_changes(&self, changes: &[Change]) {
        self.take_in(|feed| feed.handle_changes(changes));
    }

    /// Takes in the next changes of a watch on the registrations alone, which began no later than
    /// where the node had got to. It may run ahead of the watch on everything.
    pub fn handle_registrations(&self, changes: &[Change]) {
        self.feed.handle_registrations(changes);
    }

    /// Whether a read of `key` that was requested is still of use.
    pub fn awaits_entry(&self, key: &str) -> bool {
        self.feed.awaits_entry(key)
    }

    /// Answers a swap that has not been sent, if it is known to conflict. Returns whether it was.
    pub fn withdraw_if_outdated(&self, swap: &Swap) -> bool {
        self.feed.withdraw_if_outdated(swap)
    }

    /// Takes in the result of a read.
    pub fn handle_entry(&self, entry: &Entry) {
        self.feed.handle_entry(entry);
    }

    /// Takes in the result of a swap of `key`.
    pub fn handle_swapped(&self, key: &str, result: Result<SwapOutcome, StoreError>) {
        self.take_in(|feed| feed.handle_swapped(key, result));
    }

    /// Does what has fallen due in a shard, and says when to be called again. The first shard keeps
    /// the time of the node as a whole.
    pub fn advance(&self, shard: usize) -> Duration {
        let (now, interval) = (self.context.now(), self.config().tick_interval());
        if shard > 0 {
            return self.context.timers_of(shard).fire(now, Duration::MAX);
        }
        let mut next_tick = self.context.cluster().last_tick() + interval;
        if now >= next_tick {
            self.tick(now);
            next_tick = now + interval;
        }
        let retry = self.membership.poll().unwrap_or(next_tick);
        self.timers().fire(now, next_tick.min(retry))
    }

    /// Notes that `nodes`, this one among them, are about to stop. It tells no peer, so that all of
    /// them can know before any hears it from another, and hands over or shrinks an ISR.
    pub fn note_stopping(&self, nodes: &[NodeId]) {
        self.context
            .update_cluster(|cluster| cluster.note_stopping(nodes));
    }

    /// Hands over every partition led, and leaves every ISR. Resolves when that is done.
    pub fn begin_shutdown(&self) -> Ticket<()> {
        // The disk works while the hand-over waits for the store.
        self.context.storage().with_claim(Claim::start_checkpoint);
        self.peers.begin_shutdown();
        self.partitions.wake_all();
        let partitions = self.partitions.clone();
        Ticket::awaiting(self.timers(), Error::Unconfirmed, async move {
            for slot in partitions.slots() {
                let is_released = || slot.is_released().then_some(());
                let released = Watch::new(&slot).until(Threshold::AnyStep, is_released);
                released.await;
            }
            Ok(())
        })
    }

    /// Stops at once, as a crash would, and answers everyone who waits.
    pub fn close(&self) {
        self.partitions.close();
        self.context.transitions().flush(self.id(), Duration::MAX);
        self.membership.close();
        self.peers.close();
        self.context.subscribers().close();
        self.context.tasks().close();
        for shard in 0..self.config().shards {
            self.context
                .timers_of(shard)
                .fire(Duration::MAX, Duration::ZERO);
        }
    }

    fn tick(&self, now: Duration) {
        let (node, context) = (self.id(), &self.context);
        let busy_for = context.driver().busy_for();
        let has_fellows = self.membership.look(Membership::has_others) == Some(true);
        let (has_lapsed, is_cut_off) = context.update_cluster(|cluster| {
            let has_lapsed = cluster.tick(now, busy_for);
            (has_lapsed, cluster.review_contact(now, has_fellows))
        });
        match is_cut_off {
            Some(true) => tracing::error!(%node, "this node is cut off, and serves nothing"),
            Some(false) => tracing::info!(%node, "this node is back in touch"),
            None => {}
        }
        // Idle partitions too must stop serving, and deleting by settings that may now be stale.
        if has_lapsed || is_cut_off.is_some() {
            self.partitions.wake_all();
        }
        self.peers.tick(now);
        self.feed.tick();
        context.transitions().flush(node, now);
    }

    /// Gives the feed news from the store, which may stop the node as a crash would.
    fn take_in(&self, news: impl FnOnce(&MetadataFeed) -> Result<(), Exclusion>) {
        let node = self.id();
        if self.exclusion().is_none()
            && let Err(reason) = news(&self.feed)
            && self.exclusion.set(reason.clone()).is_ok()
        {
            tracing::error!(%node, "this node has stopped: {reason}");
            // It may be the only one that knows.
            if reason == (Exclusion::StoreWentBack { witness: node }) {
                (self.context.driver())
                    .request(StoreRequest::Swap(went_back(node), Priority::Change));
            }
            self.close();
        }
    }
}
