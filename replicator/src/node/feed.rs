//! Takes in what the store says: listings, changes, reads and the results of swaps.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use strandline_engine::{Engine, Log, PartitionName};

use super::{Exclusion, Node, Slot};
use crate::protocol::{Halt, NodeId, PartitionRecord, SwapResult};
use crate::store::{Change, Entry, Listing, StoreError, SwapOutcome, Version};
use crate::wire::{Key, NodeEntry, decode_record, unseal};

type Registrations = BTreeMap<NodeId, Arc<NodeEntry>>;

impl Node {
    /// Takes in all the replicator's keys. The first listing must follow the node's registration.
    pub fn handle_listing(&self, listing: Listing) {
        let mut listed = self.feed.lock();
        let seen = self.roster.read().version;
        if listing.version < seen {
            tracing::debug!(node = %self.me.node, "ignored a listing older than what was seen");
            self.update_membership(|membership| {
                membership.doubt(seen);
                Ok(())
            });
            self.poll_membership();
            return;
        }
        if !self.update_membership(|membership| membership.handle_listing(&listing)) {
            return;
        }
        let is_first = mem::replace(&mut *listed, listing.version) == Version::default();

        let (mut registered, mut names, mut fresh) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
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
        self.adopt(registered, listing.version);
        for (name, entry) in fresh {
            self.handle_record(&name, entry.version, Some(&entry.value));
        }
        for slot in self
            .slots()
            .iter()
            .filter(|slot| !names.contains(&slot.name))
        {
            self.handle_record(&slot.name, listing.version, None);
        }
        self.finish_news();
    }

    /// Stops the node, given a listing that is older than what it had seen before asking for it.
    pub fn handle_listing_from_the_past(&self, listing: &Listing) {
        let witness = self.me.node;
        self.update_membership(|membership| {
            // It may show that this is another store, which must not be marked.
            membership.handle_listing(listing)?;
            Err(Exclusion::StoreWentBack { witness })
        });
    }

    fn report_unrecorded_logs(&self, recorded: &BTreeSet<PartitionName>) {
        let logs = self.engine().as_ref().map(Engine::logs);
        for partition in logs.iter().flatten().map(Log::name) {
            if !recorded.contains(partition) {
                let reason = Halt::RecordMissing;
                tracing::warn!(node = %self.me.node, %partition, %reason, "a log is not replicated");
            }
        }
    }

    /// Whether this node holds a log of that name, of which the store has no record.
    pub fn has_unrecorded_log(&self, name: &PartitionName) -> bool {
        let has_listed = self.roster().version > Version::default();
        let is_recorded = (self.slot(name)).is_some_and(|slot| {
            let replica = &slot.lock().replica;
            replica.record().is_some() || replica.is_unreadable()
        });
        has_listed
            && !is_recorded
            && self
                .engine()
                .is_some_and(|engine| engine.log(name).is_some())
    }

    /// Whether every partition has taken in the store's history up to `version`.
    pub fn has_followed(&self, version: Version) -> bool {
        // The roster hears of a change first, and the partitions before the lock is released.
        self.roster().version >= version && self.feed.try_lock().is_some()
    }

    /// Whether another run is registered under this node's id. It came later, since nothing is
    /// read from the store until this one has registered.
    pub fn is_superseded(&self) -> bool {
        self.rival(&self.roster().registered).is_some()
    }

    fn rival<'a>(&self, registered: &'a Registrations) -> Option<&'a Arc<NodeEntry>> {
        let entry = registered.get(&self.me.node);
        entry.filter(|entry| entry.incarnation != self.me.incarnation)
    }

    /// Takes in the next changes of a watch that began at a listing.
    pub fn handle_changes(&self, changes: &[Change]) {
        let listed = self.feed.lock();
        let changes = &changes[changes.partition_point(|change| change.version <= *listed)..];
        let Some(last) = changes.last() else {
            return;
        };
        let mut registered = self.roster().registered.clone();
        let mut records = Vec::new();
        for change in changes {
            match Key::parse(&change.key) {
                Some(Key::Node(node)) => {
                    self.register(&mut registered, node, change.value.as_deref())
                }
                Some(Key::Partition(name)) => records.push((name, change)),
                Some(key) => {
                    let (version, value) = (change.version, change.value.as_deref());
                    if !self.update_membership(|it| it.handle_change(&key, version, value)) {
                        return;
                    }
                }
                None => {}
            }
        }
        self.adopt(registered, last.version);
        for (name, change) in records {
            self.handle_record(&name, change.version, change.value.as_deref());
        }
        self.finish_news();
    }

    /// Every partition has now heard all that precedes the registrations in the roster.
    fn finish_news(&self) {
        let roster = self.roster();
        let own = roster.registered.get(&self.me.node);
        let own = own.filter(|own| own.incarnation == self.me.incarnation);
        if let Some(own) = own.filter(|own| own.serial > roster.serial_seen) {
            self.update_roster(|roster| roster.serial_seen = own.serial);
            self.wake_all();
        }
        self.poll_membership();
    }

    /// Takes in the result of a read.
    pub fn handle_entry(&self, entry: &Entry) {
        if let Some(Key::Partition(name)) = Key::parse(&entry.key)
            && let Some(slot) = self.slot(&name)
        {
            self.handle_value(&slot, entry.version, Some(&entry.value));
            self.poll_membership();
        }
    }

    /// Takes in the result of a swap of `key`.
    pub fn handle_swapped(&self, key: &str, result: Result<SwapOutcome, StoreError>) {
        match Key::parse(key) {
            Some(Key::Partition(name)) => self.handle_record_swapped(&name, result),
            Some(key) => {
                let now = self.driver.now();
                self.update_membership(|it| it.handle_swapped(&key, result.ok(), now));
            }
            None => {}
        }
        if self.poll_membership().is_some() {
            self.advancer.wake_by_ref();
        }
    }

    fn handle_record_swapped(&self, name: &PartitionName, result: Result<SwapOutcome, StoreError>) {
        let (result, error) = match result {
            Ok(SwapOutcome::Applied(version)) => (SwapResult::Applied(version), None),
            Ok(SwapOutcome::Conflict(None)) => (SwapResult::Conflict(None), None),
            Ok(SwapOutcome::Conflict(Some(entry))) => match decode(name, &entry.value) {
                Some(record) => (SwapResult::Conflict(Some((entry.version, record))), None),
                None => (SwapResult::Unknown, None),
            },
            Err(error) => (SwapResult::Unknown, Some(error)),
        };
        if let Some(slot) = self.slot(name) {
            self.settle(&slot, result, error);
            self.prove(&slot);
        }
    }

    fn handle_value(&self, slot: &Arc<Slot>, version: Version, value: Option<&[u8]>) {
        match value.map(|value| decode(&slot.name, value)) {
            Some(None) => self.observe_unreadable(slot, version),
            record => self.observe(slot, version, record.flatten()),
        }
        self.prove(slot);
    }

    /// Has the slot's latest state proven, if this node holds or is to hold a copy.
    fn prove(&self, slot: &Arc<Slot>) {
        let state = slot.lock();
        if let Some(record) = state.replica.record()
            && (state.log.is_some() || record.replicas.contains(&self.me.node))
            && let Some(membership) = self.membership.lock().as_mut()
        {
            membership.prove(state.replica.version(), slot.clone().into());
        }
    }

    /// A node whose registration cannot be read is alive all the same. Its member key says which
    /// run it is, or failing that, its registration of before.
    fn register(&self, registered: &mut Registrations, node: NodeId, value: Option<&[u8]>) {
        let entry = value.and_then(|value| {
            unseal(value)
                .map(Arc::new)
                .map(Some)
                .unwrap_or_else(|error| {
                    tracing::error!(%node, %error, "cannot read a node's registration");
                    let member =
                        (self.membership.lock().as_ref()).and_then(|it| it.member(node).cloned());
                    let before = self.roster().registered.get(&node).cloned();
                    match (before, member) {
                        (Some(before), Some(member))
                            if before.incarnation == member.incarnation =>
                        {
                            Some(before)
                        }
                        (_, Some(member)) => Some(Arc::new(member.into())),
                        (before, None) => before,
                    }
                })
        });
        match entry {
            Some(entry) => registered.insert(node, entry),
            None => registered.remove(&node),
        };
    }

    fn adopt(&self, registered: Registrations, version: Version) {
        let before = self.update_roster(|roster| {
            roster.version = roster.version.max(version);
            let gone =
                (roster.registered.iter()).filter(|(node, _)| !registered.contains_key(node));
            if let Some(lease_ms) = gone.map(|(_, entry)| entry.lease_ms).max() {
                let delay = Duration::from_millis(lease_ms.into()).max(self.config.fencing_delay());
                roster.absentees_fenced_at =
                    roster.absentees_fenced_at.max(self.driver.now() + delay);
            }
            mem::replace(&mut roster.registered, registered.clone())
        });
        if before == registered {
            return;
        }
        let rival = self.rival(&registered);
        if let Some(rival) = rival.filter(|_| rival != self.rival(&before)) {
            tracing::error!(
                node = %self.me.node, other = %rival.address,
                "another process has registered with this node's id; this one stands aside"
            );
            self.disconnect_if("this node is superseded", |_| true);
        }
        // A host that died without a word leaves a connection that only looks open.
        self.disconnect_if("the peer has restarted", |link| {
            let hello = link.hello.get();
            hello
                .map(|hello| hello.from)
                .or(link.dialled)
                .is_some_and(|node| {
                    let entry = registered
                        .get(&node)
                        .filter(|&entry| before.get(&node) != Some(entry));
                    entry.is_some_and(|entry| {
                        Some(entry.incarnation) != hello.map(|h| h.incarnation)
                    })
                })
        });
        self.dial_missing();
        self.wake_all();
    }

    /// Only for news in the order of the store's history: once a slot is dropped, nothing
    /// remembers that older versions of its record are old.
    fn handle_record(&self, name: &PartitionName, version: Version, value: Option<&[u8]>) {
        let slot = match value {
            Some(_) => self.with_slot(name, Arc::clone).ok(),
            None => self.slot(name),
        };
        let Some(slot) = slot else {
            return;
        };
        self.handle_value(&slot, version, value);
        if value.is_none() {
            let mut slots = self.slots.write();
            if slot.lock().is_spent(version) {
                slots.remove(name);
            }
        }
    }
}

fn decode(name: &PartitionName, value: &[u8]) -> Option<Arc<PartitionRecord>> {
    let record = decode_record(value);
    let logged = record.inspect_err(|error| tracing::error!(%name, %error, "cannot read a record"));
    logged.ok().map(Arc::new)
}
