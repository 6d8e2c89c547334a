//! A linearizable store with leases, as it is on the server's side.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use strandline_replicator::store::{Change, Entry, Listing, Swap, SwapOutcome, Version};

pub type LeaseId = usize;

struct Lease {
    key: String,
    /// Of the entry that it keeps alive, which a later registration may have replaced.
    version: Version,
    /// `None` once it has ended.
    expires_at: Option<Duration>,
}

#[derive(Default)]
pub struct Store {
    entries: BTreeMap<String, Entry>,
    /// The change at index `i` has version `i + 1`.
    changes: Vec<Change>,
    leases: Vec<Lease>,
    pub down_until: Duration,
    /// The share of calls that go wrong.
    pub trouble: f32,
}

impl Store {
    pub fn version(&self) -> Version {
        Version::new(self.changes.len() as u64)
    }

    pub fn get(&self, key: &str) -> Option<Entry> {
        self.entries.get(key).cloned()
    }

    pub fn list(&self) -> Listing {
        Listing::new(self.entries.values().cloned().collect(), self.version())
    }

    /// A copy of all but the registrations, which would lapse before a restore was over.
    pub fn snapshot(&self) -> Self {
        let mut entries = self.entries.clone();
        entries.retain(|key, _| self.leases.iter().all(|lease| lease.key != *key));
        Self {
            entries,
            changes: self.changes.clone(),
            ..Self::default()
        }
    }

    pub fn changes_after(&self, version: Version) -> &[Change] {
        &self.changes[version.get() as usize..]
    }

    pub fn swap(&mut self, swap: &Swap) -> SwapOutcome {
        let found = self.get(&swap.key);
        if found.as_ref().map(|entry| entry.version) != swap.expected {
            return SwapOutcome::Conflict(found);
        }
        SwapOutcome::Applied(self.write(&swap.key, swap.value.clone()))
    }

    pub fn register(&mut self, key: String, value: Bytes, expires_at: Duration) -> LeaseId {
        let version = self.write(&key, Some(value));
        self.leases.push(Lease {
            key,
            version,
            expires_at: Some(expires_at),
        });
        self.leases.len() - 1
    }

    pub fn expires_at(&self, lease: LeaseId) -> Option<Duration> {
        self.leases[lease].expires_at
    }

    /// Says whether the lease still stood.
    pub fn renew(&mut self, lease: LeaseId, until: Duration) -> bool {
        let expires_at = self.leases[lease].expires_at.as_mut();
        expires_at.map(|at| *at = until).is_some()
    }

    pub fn revoke(&mut self, lease: LeaseId) {
        self.leases[lease].expires_at = None;
        let Lease { key, version, .. } = &self.leases[lease];
        self.swap(&Swap::delete(key, *version));
    }

    fn write(&mut self, key: &str, value: Option<Bytes>) -> Version {
        let version = Version::new(self.changes.len() as u64 + 1);
        match value.clone() {
            Some(value) => (self.entries).insert(key.to_owned(), Entry::new(key, value, version)),
            None => self.entries.remove(key),
        };
        self.changes.push(Change::new(key, value, version));
        version
    }
}
