//! The entries, their history and their leases. No lock, file or clock.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Instant;

use bytes::Bytes;

use super::history::History;
use crate::store::contract::{Change, Entry, Listing, StoreError, Version};

pub(super) struct Table {
    entries: BTreeMap<String, (Version, Bytes)>,
    /// A lease is named by the version that wrote its key, so a later write frees the key from it.
    leases: BTreeMap<Version, Lease>,
    history: History,
    version: Version,
}

struct Lease {
    key: String,
    deadline: Instant,
}

impl Table {
    pub(super) fn new(Listing { entries, version }: Listing) -> Self {
        let by_key = |entry: Entry| (entry.key, (entry.version, entry.value));
        Self {
            entries: entries.into_iter().map(by_key).collect(),
            leases: BTreeMap::new(),
            history: History::starting_after(version),
            version,
        }
    }

    pub(super) fn version(&self) -> Version {
        self.version
    }

    pub(super) fn next_version(&self) -> Version {
        Version::new(self.version.get() + 1)
    }

    pub(super) fn history(&self) -> &History {
        &self.history
    }

    pub(super) fn get(&self, key: &str) -> Option<Entry> {
        let (version, value) = self.entries.get(key)?;
        Some(Entry::new(key, value.clone(), *version))
    }

    pub(super) fn list(&self, prefix: &str) -> Listing {
        let entries = self
            .entries
            .range::<str, _>((Bound::Included(prefix), Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(prefix))
            .map(|(key, (version, value))| Entry::new(key, value.clone(), *version));
        Listing::new(entries.collect(), self.version)
    }

    pub(super) fn list_unleased(&self) -> Listing {
        let mut listing = self.list("");
        listing
            .entries
            .retain(|entry| !self.leases.contains_key(&entry.version));
        listing
    }

    pub(super) fn apply(&mut self, change: Change) {
        match change.value.clone() {
            Some(value) => self
                .entries
                .insert(change.key.clone(), (change.version, value)),
            None => self.entries.remove(&change.key),
        };
        self.version = change.version;
        self.history.push(change);
    }

    /// Ties `key`, as written at version `lease`, to a deadline.
    pub(super) fn grant(&mut self, lease: Version, key: &str, deadline: Instant) {
        let key = key.to_owned();
        self.leases.insert(lease, Lease { key, deadline });
    }

    pub(super) fn renew(
        &mut self,
        lease: Version,
        now: Instant,
        deadline: Instant,
    ) -> Result<(), StoreError> {
        let live = self.leases.get_mut(&lease).filter(|it| it.deadline > now);
        live.ok_or(StoreError::Lapsed)?.deadline = deadline;
        Ok(())
    }

    pub(super) fn revoke(&mut self, lease: Version) {
        if let Some(Lease { key, .. }) = self.leases.remove(&lease)
            && self.get(&key).is_some_and(|entry| entry.version == lease)
        {
            self.apply(Change::new(key, None, self.next_version()));
        }
    }

    /// The lease that lapses first, and when.
    pub(super) fn next_lapse(&self) -> Option<(Instant, Version)> {
        let lapses = self.leases.iter().map(|(id, lease)| (lease.deadline, *id));
        lapses.min()
    }

    pub(super) fn expire(&mut self, now: Instant) {
        while let Some((deadline, lease)) = self.next_lapse()
            && deadline <= now
        {
            self.revoke(lease);
        }
    }
}
