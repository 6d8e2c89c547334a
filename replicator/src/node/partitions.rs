//! The partitions that a node knows of: a slot for each of its own, and an image of the rest.
//!
//! Another node's partition has a slot only while a caller here changes it or waits on it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::task::Wake;

use parking_lot::RwLock;
use strandline_engine::{LogId, PartitionName, wake_all};

use super::context::NodeContext;
use super::image::Image;
use super::routes::Routes;
use super::slot::{Slot, Stored, gives_part, publish_state};
use crate::protocol::{NodeId, PartitionState};
use crate::store::Version;

pub struct Partitions {
    context: Arc<NodeContext>,
    table: RwLock<Table>,
    routes: Arc<Routes>,
}

/// No name is in both.
#[derive(Default)]
struct Table {
    slots: BTreeMap<PartitionName, Arc<Slot>>,
    image: Image,
    /// Those who wait for a name to get a slot.
    awaited: BTreeMap<PartitionName, oneshot::Sender<()>>,
}

/// A partition's slot, or what was wanted of its entry in the image.
pub enum Found<T> {
    Slot(Arc<Slot>),
    Image(T),
}

/// The slots at one moment, and counts of the partitions that had none.
pub struct Inventory {
    pub slots: Vec<Arc<Slot>>,
    pub others: u64,
    pub leaderless_others: u64,
}

impl Partitions {
    pub(super) fn new(context: Arc<NodeContext>) -> Self {
        Self {
            context,
            table: RwLock::default(),
            routes: Arc::default(),
        }
    }

    pub fn find_log(&self, name: &PartitionName) -> Option<Found<LogId>> {
        self.find(name, Image::log_id)
    }

    pub fn find_state(&self, name: &PartitionName) -> Option<Found<(Version, PartitionState)>> {
        self.find(name, Image::get)
    }

    /// What [`find_log`](Self::find_log) gives for every name, in order.
    pub fn all(&self) -> Vec<(PartitionName, Found<LogId>)> {
        let table = self.table.read();
        let slots = (table.slots.iter()).map(|(name, it)| (name.clone(), Found::Slot(it.clone())));
        let others = (table.image.logs()).filter_map(|(name, id)| Some((name, Found::Image(id?))));
        let mut all = Vec::from_iter(slots.chain(others));
        drop(table);
        all.sort_by(|(one, _), (other, _)| one.cmp(other));
        all
    }

    pub fn slots(&self) -> Vec<Arc<Slot>> {
        self.table.read().slots.values().cloned().collect()
    }

    pub fn inventory(&self) -> Inventory {
        let table = self.table.read();
        let cluster = self.context.cluster();
        let is_registered = |(node, run)| {
            (cluster.registered().get(&node)).is_some_and(|entry| entry.incarnation == run)
        };
        let leaderless = (table.image.led_by()).filter(|(it, _)| !it.is_some_and(is_registered));
        Inventory {
            slots: table.slots.values().cloned().collect(),
            others: table.image.led_by().map(|(_, count)| count).sum(),
            leaderless_others: leaderless.map(|(_, count)| count).sum(),
        }
    }

    /// The slot of that name, which is made if need be, and stays while anyone holds it.
    pub fn load(&self, name: &PartitionName) -> Arc<Slot> {
        (self.slot(name)).unwrap_or_else(|| self.load_into(&mut self.table.write(), name))
    }

    /// Resolves once that name has a slot, or the node stops. Only one task may wait for a name.
    pub async fn until_loaded(&self, name: &PartitionName) {
        let (sender, loaded) = oneshot::channel();
        {
            let mut table = self.table.write();
            if table.slots.contains_key(name) || self.context.storage().is_closed() {
                return;
            }
            table.awaited.insert(name.clone(), sender);
        }
        // Dropping the sender is the signal.
        let _ = loaded.await;
    }

    /// Whether this node holds a log of that name, of which the store has no record.
    pub fn has_unrecorded_log(&self, name: &PartitionName) -> bool {
        let has_listed = self.context.cluster().followed() > Version::default();
        let is_recorded = self.find(name, Image::version).is_some_and(|it| match it {
            Found::Slot(slot) => {
                let state = slot.lock();
                let replica = state.replica();
                replica.record().is_some() || replica.is_unreadable()
            }
            Found::Image(_) => true,
        });
        let engine = self.context.storage().engine();
        has_listed && !is_recorded && engine.is_some_and(|engine| engine.log(name).is_some())
    }

    pub(super) fn slot(&self, name: &PartitionName) -> Option<Arc<Slot>> {
        self.table.read().slots.get(name).cloned()
    }

    pub(super) fn route(&self, log_id: LogId) -> Option<Arc<Slot>> {
        self.routes.find(log_id)
    }

    pub(super) fn names(&self) -> Vec<PartitionName> {
        let table = self.table.read();
        let others = table.image.logs().map(|(name, _)| name);
        table.slots.keys().cloned().chain(others).collect()
    }

    /// Every node that is a replica of anything.
    pub(super) fn holders(&self) -> BTreeSet<NodeId> {
        let table = self.table.read();
        table.image.holders().chain(self.routes.holders()).collect()
    }

    /// Takes in what a key held at `version`, and returns the slot that has heard of it, if any.
    ///
    /// Only for news in the order of the store's history: once a partition is gone, nothing
    /// remembers that older versions of its state are old.
    pub(super) fn apply(
        &self,
        name: &PartitionName,
        version: Version,
        value: Option<&[u8]>,
    ) -> Option<Arc<Slot>> {
        let stored = Stored::decode(name, value);
        let slot = (self.slot(name)).or_else(|| self.apply_to_image(name, version, &stored))?;
        slot.observe(version, stored);
        Some(slot)
    }

    /// Moves the unused slots of other nodes' partitions to the image. The feed must have brought
    /// everything up to `followed`, and bring nothing meanwhile.
    pub(super) fn evict(&self, followed: Version) {
        for name in self.routes.take_evictable() {
            let Table { slots, image, .. } = &mut *self.table.write();
            if let Some((version, record)) = slots.get(&name).and_then(|it| it.evict(followed)) {
                slots.remove(&name);
                record.and_then(|record| image.insert(&name, version, &record));
            }
        }
    }

    /// This node's own standing has changed, so any of its partitions may have something to do.
    pub fn wake_all(&self) {
        self.table.read().slots.values().for_each(Wake::wake_by_ref);
    }

    /// Wakes the partitions of which `peer` is a replica.
    pub(super) fn wake_for(&self, peer: NodeId) {
        (self.routes.replicated_by(peer).into_iter()).for_each(Wake::wake);
    }

    /// Ends every slot, and lets go of the engine.
    pub(super) fn close(&self) {
        let (table, claimed) = {
            let mut table = self.table.write();
            (mem::take(&mut *table), self.context.storage().release())
        };
        table.slots.values().for_each(|slot| slot.close());
        // Only now, so that no step under way finds its log refusing it.
        drop(claimed);
    }

    fn find<T>(
        &self,
        name: &PartitionName,
        read: impl FnOnce(&Image, &PartitionName) -> Option<T>,
    ) -> Option<Found<T>> {
        let table = self.table.read();
        let slot = table.slots.get(name).cloned().map(Found::Slot);
        slot.or_else(|| read(&table.image, name).map(Found::Image))
    }

    /// Returns a slot instead, if the partition has or needs one.
    fn apply_to_image(
        &self,
        name: &PartitionName,
        version: Version,
        stored: &Stored,
    ) -> Option<Arc<Slot>> {
        let (context, storage) = (&self.context, self.context.storage());
        let needs_slot = match stored {
            Stored::State(record) => {
                gives_part(record, context.id()) || storage.log(name).is_some()
            }
            Stored::Unreadable => true,
            Stored::Absent => false,
        };
        let mut table = self.table.write();
        if needs_slot || table.slots.contains_key(name) {
            return Some(self.load_into(&mut table, name));
        }
        if storage.is_closed() || table.image.version(name) >= Some(version) {
            return None;
        }
        let (former, record) = match stored {
            Stored::State(record) => (table.image.insert(name, version, record), Some(&**record)),
            _ => (table.image.remove(name).map(|(_, former)| former), None),
        };
        // Under the lock, so that a slot which is made next tells of later changes later.
        let wakers = publish_state(context, name, former.as_ref(), record);
        drop(table);
        wake_all(wakers);
        None
    }

    fn load_into(&self, table: &mut Table, name: &PartitionName) -> Arc<Slot> {
        if let Some(slot) = table.slots.get(name) {
            return slot.clone();
        }
        let (context, routes) = (self.context.clone(), self.routes.clone());
        let slot = Slot::new(name.clone(), table.image.remove(name), context, routes);
        match self.context.storage().is_closed() {
            true => slot.close(),
            false => drop(table.slots.insert(name.clone(), slot.clone())),
        }
        table.awaited.remove(name);
        slot
    }
}
