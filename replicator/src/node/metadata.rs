//! Takes in what the store says: listings, changes, reads and the results of swaps.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use super::events::Event;
use parking_lot::Mutex;
use strandline_engine::{Claim, Engine, Log, PartitionName, wake_all};

use super::cluster_state::Registrations;
use super::context::NodeContext;
use super::driver::Task;
use super::membership::{Exclusion, SharedMembership};
use super::partitions::Partitions;
use super::peers::Peers;
use super::slot::{Slot, Stored};
use crate::protocol::{Halt, NodeId};
use crate::store::{Change, Entry, Listing, StoreError, Swap, SwapOutcome, Version};
use crate::wire::{Key, NodeEntry, unseal};

/// This many partitions' states in one batch show a failover, a controlled shutdown or a large creation.
const MASS_CHANGE_STATES_MIN: usize = 64;

/// Passes the store's history on, in order, to the parts that it concerns. After an
/// [`Exclusion`] the node must stop.
pub(super) struct MetadataFeed {
    context: Arc<NodeContext>,
    partitions: Arc<Partitions>,
    peers: Arc<Peers>,
    membership: Arc<SharedMembership>,
    /// Held while news of the whole store is taken in.
    position: Mutex<Position>,
    /// Held while the registrations are replaced, which their own watch does without `position`.
    adopting: Mutex<()>,
}

#[derive(Default)]
struct Position {
    /// The version of the latest listing.
    listed: Version,
    /// As far as the partitions' states have been followed, and no further.
    registered: Registrations,
}

impl MetadataFeed {
    pub fn new(
        context: Arc<NodeContext>,
        partitions: Arc<Partitions>,
        peers: Arc<Peers>,
        membership: Arc<SharedMembership>,
    ) -> Self {
        Self {
            context,
            partitions,
            peers,
            membership,
            position: Mutex::default(),
            adopting: Mutex::default(),
        }
    }

    pub fn has_followed(&self, version: Version) -> bool {
        // The cluster's state hears of a change first, and the partitions before the lock is released.
        self.context.cluster().followed() >= version && self.position.try_lock().is_some()
    }

    pub fn handle_listing(&self, listing: &Listing) -> Result<(), Exclusion> {
        let mut position = self.position.lock();
        let seen = self.context.cluster().followed();
        if listing.version < seen {
            tracing::debug!(node = %self.context.id(), "ignored a listing older than what was seen");
            self.membership.update(|membership| {
                membership.doubt(seen);
                Ok(())
            })?;
            self.membership.poll();
            return Ok(());
        }
        self.membership.update(|it| it.handle_listing(listing))?;
        let is_first = mem::replace(&mut position.listed, listing.version) == Version::default();

        let (mut registered, mut names, mut fresh) =
            (Registrations::new(), BTreeSet::new(), Vec::new());
        for entry in &listing.entries {
            match Key::parse(&entry.key) {
                Some(Key::Node(node)) => self.register(&mut registered, node, Some(&entry.value)),
                Some(Key::Partition(name)) => {
                    names.insert(name.clone());
                    fresh.extend((entry.version >= seen).then_some((name, entry)));
                }
                _ => {}
            }
        }
        if is_first {
            self.report_unrecorded_logs(&names);
        }
        self.note_gap(&registered, listing.version);
        position.registered = registered;
        self.advance(&position, listing.version);
        for (name, entry) in fresh {
            self.apply(&name, entry.version, Some(&entry.value));
        }
        for name in self.partitions.names() {
            if !names.contains(&name) {
                self.apply(&name, listing.version, None);
            }
        }
        self.finish_news(&position);
        Ok(())
    }

    pub fn handle_changes(&self, changes: &[Change]) -> Result<(), Exclusion> {
        let mut position = self.position.lock();
        let changes =
            &changes[changes.partition_point(|change| change.version <= position.listed)..];
        let Some(last) = changes.last() else {
            return Ok(());
        };
        let mut states = Vec::new();
        for change in changes {
            let (version, value) = (change.version, change.value.as_deref());
            match Key::parse(&change.key) {
                Some(Key::Node(node)) => self.register(&mut position.registered, node, value),
                Some(Key::Partition(name)) => states.push((name, version, value)),
                Some(key) => {
                    (self.membership).update(|it| it.handle_change(&key, version, value))?
                }
                None => {}
            }
        }
        if states.len() >= MASS_CHANGE_STATES_MIN {
            (self.context.storage()).with_claim(Claim::yield_background_work);
        }
        self.advance(&position, last.version);
        for (name, version, value) in states {
            self.apply(&name, version, value);
        }
        self.finish_news(&position);
        Ok(())
    }

    pub fn handle_registrations(&self, changes: &[Change]) {
        let _adopting = self.adopting.lock();
        let cluster = self.context.cluster();
        let changes = &changes[changes.partition_point(|it| it.version <= cluster.version())..];
        let Some(last) = changes.last() else {
            return;
        };
        let mut registered = cluster.registered().clone();
        for change in changes {
            if let Some(Key::Node(node)) = Key::parse(&change.key) {
                self.register(&mut registered, node, change.value.as_deref());
            }
        }
        self.adopt(registered, last.version);
    }

    pub fn awaits_entry(&self, key: &str) -> bool {
        let Some(Key::Partition(name)) = Key::parse(key) else {
            return false;
        };
        (self.partitions.slot(&name)).is_some_and(|slot| slot.awaits_refresh())
    }

    pub fn withdraw_if_outdated(&self, swap: &Swap) -> bool {
        let (Some(Key::Partition(name)), Some(expected)) = (Key::parse(&swap.key), swap.expected)
        else {
            return false;
        };
        (self.partitions.slot(&name)).is_some_and(|slot| slot.withdraw_swap(expected))
    }

    pub fn handle_entry(&self, entry: &Entry) {
        if let Some(Key::Partition(name)) = Key::parse(&entry.key)
            && let Some(slot) = self.partitions.slot(&name)
            // The watch may have brought this state and then its removal, of which a slot that was
            // made since knows nothing. The slot is held first, so that it hears of a later one.
            && entry.version > self.context.cluster().followed()
        {
            slot.observe(entry.version, Stored::decode(&name, Some(&entry.value)));
            self.prove(&slot);
            self.membership.poll();
        }
    }

    pub fn handle_swapped(
        &self,
        key: &str,
        result: Result<SwapOutcome, StoreError>,
    ) -> Result<(), Exclusion> {
        match Key::parse(key) {
            Some(Key::Partition(name)) => {
                if let Some(slot) = self.partitions.slot(&name) {
                    slot.handle_swapped(result);
                    self.prove(&slot);
                }
            }
            Some(key) => {
                let now = self.context.now();
                (self.membership).update(|it| it.handle_swapped(&key, result.ok(), now))?;
            }
            None => {}
        }
        if self.membership.poll().is_some() {
            self.context.driver().schedule(Task::Advance(0));
        }
        Ok(())
    }

    /// Does what must not be done half-way through a batch of news, unless one is being taken in.
    pub fn tick(&self) {
        if let Some(position) = self.position.try_lock() {
            // A node may have been given a replica and then left, with only its leaving heard yet.
            let registered = position.registered.keys().copied();
            let holders = || {
                self.partitions
                    .holders()
                    .into_iter()
                    .chain(registered)
                    .collect()
            };
            self.membership.raise_level(holders);
            self.partitions.evict(self.context.cluster().followed());
        }
    }

    fn apply(&self, name: &PartitionName, version: Version, value: Option<&[u8]>) {
        if let Some(slot) = self.partitions.apply(name, version, value) {
            self.prove(&slot);
        }
    }

    /// Has the slot's latest state proven, if this node holds or is to hold a copy.
    fn prove(&self, slot: &Arc<Slot>) {
        let state = slot.lock();
        if let Some(record) = state.replica().record()
            && (state.log().is_some() || record.replicas.contains(&self.context.id()))
        {
            (self.membership).prove(state.replica().version(), slot.clone().into());
        }
    }

    /// Every partition has now heard all that precedes the registrations.
    fn finish_news(&self, position: &Position) {
        let own = position.registered.get(&self.context.id());
        if own.is_some_and(|own| (self.context).update_cluster(|it| it.see_own_registration(own))) {
            self.partitions.wake_all();
        }
        self.membership.poll();
    }

    fn report_unrecorded_logs(&self, recorded: &BTreeSet<PartitionName>) {
        let logs = self.context.storage().engine().as_ref().map(Engine::logs);
        for partition in logs.iter().flatten().map(Log::name) {
            if !recorded.contains(partition) {
                let (node, reason) = (self.context.id(), Halt::RecordMissing);
                tracing::warn!(%node, %partition, %reason, "a log is not replicated");
            }
        }
    }

    fn register(&self, registered: &mut Registrations, node: NodeId, value: Option<&[u8]>) {
        match value.and_then(|value| self.read_registration(node, value)) {
            Some(entry) => drop(registered.insert(node, entry)),
            None => {
                if let Some(entry) = registered.remove(&node) {
                    self.note_absent(entry.lease_ms);
                }
            }
        }
    }

    /// A listing skips history, in which any node may have registered and gone. One that was never
    /// seen is taken to have a lease no longer than the others'.
    fn note_gap(&self, listed: &Registrations, version: Version) {
        let cluster = self.context.cluster();
        if version > cluster.version() {
            let known = cluster.registered().values().chain(listed.values());
            self.note_absent(known.map(|entry| entry.lease_ms).max().unwrap_or(0));
        }
    }

    fn note_absent(&self, lease_ms: u32) {
        let now = self.context.now();
        (self.context).update_cluster(|it| it.note_absent(now, lease_ms));
    }

    /// A node whose registration cannot be read is alive all the same. Its member key says which
    /// run it is, or failing that, its registration of before.
    fn read_registration(&self, node: NodeId, value: &[u8]) -> Option<Arc<NodeEntry>> {
        match unseal(value) {
            Ok(entry) => return Some(Arc::new(entry)),
            Err(error) => tracing::error!(%node, %error, "cannot read a node's registration"),
        }
        let member = (self.membership.look(|it| it.member(node).cloned())).flatten();
        let before = self.context.cluster().registered().get(&node).cloned();
        match (before, member) {
            (Some(before), Some(member)) if before.incarnation == member.incarnation => {
                Some(before)
            }
            (_, Some(member)) => Some(Arc::new(member.into())),
            (before, None) => before,
        }
    }

    fn advance(&self, position: &Position, version: Version) {
        let _adopting = self.adopting.lock();
        if version >= self.context.cluster().version() {
            self.adopt(position.registered.clone(), version);
        }
        self.context.update_cluster(|it| it.set_followed(version));
    }

    fn adopt(&self, registered: Registrations, version: Version) {
        let before = self.context.cluster();
        (self.context).update_cluster(|cluster| cluster.set_registered(registered, version));
        let after = self.context.cluster();
        let (old, new) = (before.registered(), after.registered());
        if old == new {
            return;
        }
        self.peers.handle_registrations(&before, &after);
        let changed = (old.keys().chain(new.keys())).filter(|it| old.get(it) != new.get(it));
        let mut wakers = Vec::new();
        for &node in BTreeSet::from_iter(changed) {
            match node == self.context.id() {
                true => self.partitions.wake_all(),
                false => self.partitions.wake_for(node),
            }
            (self.context.subscribers()).publish(&Event::Node { node }, &mut wakers);
        }
        wake_all(wakers);
    }
}
