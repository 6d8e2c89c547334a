//! Runs the protocol on an engine's logs, and routes its messages and store requests.
//!
//! Nothing here starts a thread, touches a socket or reads a clock: a [`Driver`] does, so the
//! pool and the simulator run the same code. Locks are taken in this order: the store feed, the
//! map of slots, one slot, then any of the small ones, none of which is held across a call out.

mod alarms;
mod clocks;
mod counters;
mod driver;
mod events;
mod feed;
mod joining;
mod link;
mod membership;
mod peers;
mod readers;
mod slot;
mod ticket;
mod view;
mod watchdog;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use strandline_engine::{Claim, DiskId, Engine, LogId, Owner, PartitionName, ReplicaLog};

use self::alarms::Alarms;
use self::clocks::Clocks;
use self::counters::Counters;
pub use self::driver::{Driver, StoreRequest, Task};
use self::events::Subscribers;
pub use self::events::{Event, Events};
use self::joining::Advancer;
pub use self::link::Link;
use self::membership::Membership;
pub use self::membership::{Admission, Exclusion, Holder, Verdict, founding, judge};
use self::peers::Links;
pub use self::readers::ReadJob;
pub use self::slot::{Office, Slot, State, Threshold, Watch};
pub use self::ticket::{DEFAULT_TIMEOUT, Ticket};
use self::view::Roster;
pub use self::view::Surroundings;
use self::watchdog::Watchdog;
use crate::error::{Cause, Error, Result};
use crate::protocol::{Edit, Identity, Incarnation, NodeId, Settings};
use crate::store::Version;
use crate::wire::{ClusterId, Frame, Key, NodeEntry, Versions, seal};

/// A node's settings; the builder documents them.
#[derive(Clone, Debug)]
pub struct Config {
    pub protocol: Settings,
    pub connection_window_bytes: usize,
    pub lease: Duration,
    pub address: String,
    pub rack: Option<String>,
    pub front_end: Bytes,
    /// Those of this release, unless a simulator has the node play a later one.
    pub versions: Versions,
    /// Where the data directory is, which a copy of it does not share.
    pub location: Option<String>,
}

impl Config {
    /// The pace of heartbeats and redials. It is all that an idle node does.
    pub fn tick_interval(&self) -> Duration {
        self.protocol.lag_limit / 40
    }

    fn stall_limit(&self) -> Duration {
        self.tick_interval() * 4
    }

    /// How long a node can go on serving after its registration has gone. It must outlast the
    /// three ticks that a heartbeat's echo can take.
    pub fn fencing_delay(&self) -> Duration {
        self.lease.max(self.tick_interval() * 6)
    }
}

pub struct Node {
    pub me: Identity,
    pub config: Config,
    pub alarms: Arc<Alarms>,
    pub counters: Counters,
    pub has_store_alarm: AtomicBool,
    pub subscribers: Subscribers,
    pub watchdog: Watchdog,
    /// What a replica without a log reports. With several disks, it must be no copy's id.
    disk_of_no_log: DiskId,
    clocks: Clocks,
    cluster: ClusterId,
    driver: Arc<dyn Driver>,
    /// Let go on closing, so that stray handles do not keep the directory locked.
    engine: RwLock<Option<(Engine, Claim)>>,
    /// One for every record in the store, replica or not.
    slots: RwLock<BTreeMap<PartitionName, Arc<Slot>>>,
    /// Only ever looked up, so its order cannot matter.
    routes: RwLock<HashMap<LogId, Arc<Slot>>>,
    roster: RwLock<Arc<Roster>>,
    links: Mutex<Links>,
    /// The version of the latest listing. Held while news from the store is taken in.
    feed: Mutex<Version>,
    /// `None` once the node is closed, and in a simulated node that has not joined a cluster.
    membership: Mutex<Option<Membership>>,
    exclusion: OnceLock<Exclusion>,
    advancer: Waker,
    random: Mutex<fastrand::Rng>,
}

impl Node {
    pub fn new(
        id: NodeId,
        engine: Engine,
        config: Config,
        cluster: ClusterId,
        driver: Arc<dyn Driver>,
        seed: u64,
    ) -> Result<Arc<Self>> {
        let claim = engine.claim(Owner::new(cluster.0, id.get()))?;
        let mut random = fastrand::Rng::with_seed(seed);
        let incarnation = Incarnation::new(random.u64(..));
        let now = driver.now();
        let absentees_fenced_at = now + config.fencing_delay();
        Ok(Arc::new(Self {
            me: Identity {
                node: id,
                incarnation,
                disk: engine.disk_id(),
                durability: engine.durability(),
            },
            config,
            alarms: Arc::new(Alarms::new(driver.clone())),
            counters: Counters::default(),
            has_store_alarm: AtomicBool::new(false),
            subscribers: Subscribers::default(),
            watchdog: Watchdog::default(),
            disk_of_no_log: match engine.disks().len() {
                1 => engine.disk_id(),
                _ => DiskId::new(0),
            },
            clocks: Clocks::default(),
            cluster,
            advancer: Arc::new(Advancer(driver.clone())).into(),
            driver,
            engine: RwLock::new(Some((engine, claim))),
            slots: RwLock::default(),
            routes: RwLock::default(),
            roster: RwLock::new(Arc::new(Roster {
                last_tick: now,
                awake_since: now,
                absentees_fenced_at,
                ..Roster::default()
            })),
            links: Mutex::default(),
            feed: Mutex::default(),
            membership: Mutex::default(),
            exclusion: OnceLock::new(),
            random: Mutex::new(random),
        }))
    }

    /// The key and value under which the driver keeps this node registered.
    pub fn registration(&self) -> (String, Bytes) {
        let entry = NodeEntry {
            incarnation: self.me.incarnation,
            address: self.config.address.clone(),
            rack: self.config.rack.clone(),
            front_end: self.config.front_end.to_vec(),
            versions: self.config.versions,
            disk: self.me.disk,
            location: self.config.location.clone(),
            lease_ms: self.config.lease.as_millis() as u32,
            serial: self.roster.read().serial,
        };
        (Key::Node(self.me.node).to_string(), seal(&entry))
    }

    /// The registration is gone, and the driver is about to put a new one.
    pub fn handle_lapse(&self) {
        self.update_roster(|roster| roster.serial += 1);
    }

    /// The latest registration of this run, as far as the feed has brought it.
    pub fn is_registered(&self) -> bool {
        let roster = self.roster.read();
        let entry = roster.registered.get(&self.me.node);
        entry.is_some_and(|it| (it.incarnation, it.serial) == (self.me.incarnation, roster.serial))
    }

    /// Notes that a registration or renewal, sent at `sent_at`, has succeeded.
    pub fn handle_lease(&self, sent_at: Duration) {
        let had_lapsed = self.update_roster(|roster| {
            let had_lapsed = roster.lease_until <= self.driver.now();
            roster.lease_until = roster.lease_until.max(sent_at + self.config.lease);
            had_lapsed
        });
        if had_lapsed {
            self.wake_all();
        }
    }

    /// Does what has fallen due, and says when to be called again.
    pub fn advance(&self) -> Duration {
        let now = self.driver.now();
        let mut last_tick = self.roster.read().last_tick;
        if now >= last_tick + self.config.tick_interval() {
            self.tick(now);
            self.raise_feature_level();
            last_tick = now;
        }
        let next_tick = last_tick + self.config.tick_interval();
        let retry = self.poll_membership().unwrap_or(next_tick);
        self.alarms.ring(now, next_tick.min(retry))
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.roster.read().clone()
    }

    fn update_roster<T>(&self, update: impl FnOnce(&mut Roster) -> T) -> T {
        update(Arc::make_mut(&mut self.roster.write()))
    }

    pub fn surroundings(&self, slot: &Slot) -> Surroundings {
        Surroundings {
            roster: self.roster(),
            now: self.driver.now(),
            me: self.me.node,
            partition: slot.number,
            stall_limit: self.config.stall_limit(),
        }
    }

    pub fn is_cut_off(&self) -> bool {
        self.roster.read().is_cut_off(self.driver.now())
    }

    /// Whether an append or one of its threads has been stuck for the lag limit.
    pub fn is_hung(&self) -> bool {
        let stuck_for = self.watchdog.stuck_for(self.driver.now());
        stuck_for.max(self.driver.busy_for()) > self.config.protocol.lag_limit
    }

    /// `None` once the node is closed.
    pub fn engine(&self) -> Option<Engine> {
        let engine = self.engine.read();
        engine.as_ref().map(|(engine, _)| engine.clone())
    }

    /// `None` once the node is closed.
    pub fn with_claim<T>(&self, with: impl FnOnce(&Claim) -> T) -> Option<T> {
        self.engine.read().as_ref().map(|(_, claim)| with(claim))
    }

    pub fn log(&self, name: &PartitionName) -> Option<ReplicaLog> {
        self.with_claim(|claim| claim.log(name))?
    }

    fn has_lost_engine(&self) -> bool {
        let engine = self.engine.read();
        engine
            .as_ref()
            .is_none_or(|(engine, _)| engine.failure().is_some())
    }

    /// Whether it may have a log of this name other than the one that it serves.
    fn may_hide_copy(&self, name: &PartitionName) -> bool {
        self.engine.read().as_ref().is_none_or(|(engine, claim)| {
            claim.copies(name).len() > 1 || engine.disks().iter().any(|it| it.failure.is_some())
        })
    }

    pub fn fresh_log_id(&self) -> LogId {
        LogId::new(self.random.lock().u128(..))
    }

    pub fn slot(&self, name: &PartitionName) -> Option<Arc<Slot>> {
        self.slots.read().get(name).cloned()
    }

    pub fn slots(&self) -> Vec<Arc<Slot>> {
        self.slots.read().values().cloned().collect()
    }

    /// Calls `with` on the slot of that name, made if need be, which cannot be dropped meanwhile.
    fn with_slot<T>(&self, name: &PartitionName, with: impl FnOnce(&Arc<Slot>) -> T) -> Result<T> {
        let mut slots = self.slots.write();
        self.with_claim(|_| ()).ok_or(Cause::Closed)?;
        let slot = slots.entry(name.clone()).or_insert_with(|| {
            let seed = self.random.lock().u64(..);
            Slot::new(name.clone(), self.log(name), seed, self.driver.clone())
        });
        Ok(with(slot))
    }

    /// Queues the edit that creates a partition.
    pub fn create(&self, name: &PartitionName, edit: Edit) -> Result<(Arc<Slot>, Ticket<()>)> {
        self.with_slot(name, |slot| {
            (slot.clone(), self.request(slot, None, None, edit))
        })
    }

    /// The cluster has changed, so any partition may have something to do.
    fn wake_all(&self) {
        self.slots.read().values().for_each(Wake::wake_by_ref);
    }

    /// Hands over every partition led, and leaves every ISR. Resolves when that is done.
    pub fn begin_shutdown(self: &Arc<Self>) -> Ticket<()> {
        let links = self.update_roster(|roster| {
            roster.is_stopping = true;
            roster.links.clone()
        });
        for link in links.values() {
            link.send(Frame::Stopping, &self.alarms);
        }
        self.wake_all();

        let node = self.clone();
        Ticket::awaiting(&self.alarms, Error::Unconfirmed, async move {
            for slot in node.slots() {
                let is_released = || {
                    let state = slot.lock();
                    let released = state
                        .replica
                        .is_released(node.me.node, &node.surroundings(&slot));
                    (released || state.is_closed).then_some(())
                };
                Watch::new(&slot)
                    .until(Threshold::AnyStep, is_released)
                    .await;
            }
            Ok(())
        })
    }

    /// Stops at once, as a crash would, and answers everyone who waits.
    pub fn close(&self) {
        let (slots, claimed) = {
            let mut slots = self.slots.write();
            (std::mem::take(&mut *slots), self.engine.write().take())
        };
        slots.values().for_each(|slot| slot.close());
        // Only now, so that no step under way finds its log refusing it.
        drop(claimed);
        self.routes.write().clear();
        self.membership.lock().take();
        self.close_links();
        self.subscribers.close();
        self.alarms.ring(Duration::MAX, Duration::ZERO);
    }
}
