//! A store that is being filled, and on which no node can start meanwhile.
//!
//! A node begins by reading the cluster's id, or by putting one into an empty store. So one swap
//! of that key closes a store, and another opens it with all its contents at once.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::{Result, refused};
use crate::migration::read_cluster;
use crate::protocol::NodeId;
use crate::store::{MetadataStore, StoreError, Swap, SwapOutcome, Version};
use crate::wire::{Closure, ClusterEntry, INVENTORY_PREFIX, Key, PREFIX, seal};

const SWAPS_PER_CALL: usize = 512;

/// The move or rebuild that a value of the cluster key stands for.
pub(super) fn closure_in(value: &[u8]) -> Option<Closure> {
    match read_cluster(value).ok()? {
        ClusterEntry::Open { .. } | ClusterEntry::Closed(Closure::Upgrade { .. }) => None,
        ClusterEntry::Closed(closure) => Some(closure),
    }
}

pub(super) fn seal_closure(closure: &Closure) -> Bytes {
    seal(&ClusterEntry::Closed(closure.clone()))
}

pub(super) fn ids<'a>(nodes: impl IntoIterator<Item = &'a NodeId>) -> String {
    let ids: Vec<_> = nodes.into_iter().map(NodeId::to_string).collect();
    ids.join(",")
}

pub(super) struct Closed<'a> {
    pub store: &'a dyn MetadataStore,
    pub closure: Closure,
    version: Version,
}

impl<'a> Closed<'a> {
    /// `None` if the store is open, whether empty or not.
    pub fn find(store: &'a dyn MetadataStore) -> Result<Option<Self>> {
        let entry = store.get(&Key::Cluster.to_string())?;
        Ok(entry.and_then(|entry| {
            Some(Self {
                store,
                closure: closure_in(&entry.value)?,
                version: entry.version,
            })
        }))
    }

    /// Closes an empty store, or goes on with one that was closed for the same work.
    pub fn claim(
        store: &'a dyn MetadataStore,
        closure: Closure,
        is_same_work: impl FnOnce(&Closure) -> bool,
    ) -> Result<Self> {
        let entries = store.list("")?.entries;
        if entries.is_empty() {
            let put = Swap::put(Key::Cluster.to_string(), None, seal_closure(&closure));
            // Who won is seen below.
            store.compare_and_swap(&[put]).pop().transpose()?;
        }
        match Self::find(store)? {
            Some(closed) if is_same_work(&closed.closure) => Ok(closed),
            Some(Self {
                closure: other @ Closure::Rebuild { .. },
                ..
            }) => Err(refused(format!(
                "{other}; finish it with at least those nodes, or take another, empty store"
            ))),
            Some(closed) => Err(refused(closed.closure.to_string())),
            None => {
                let has_gone_back =
                    (entries.iter()).any(|it| Key::parse(&it.key) == Some(Key::WentBack));
                let first = entries.into_iter().next();
                let key = first.map_or(Key::Cluster.to_string(), |entry| entry.key);
                let hint = match closure {
                    _ if has_gone_back => {
                        "; it is a store that has gone back, so take an empty one: move the \
                         embedded store's directory away, or use another prefix on etcd"
                    }
                    Closure::Rebuild { .. } => {
                        "; it may be a finished rebuild, on which the nodes can start"
                    }
                    Closure::Move { .. } | Closure::Upgrade { .. } => "",
                };
                Err(refused(format!(
                    "the target is not empty: it holds {key}{hint}"
                )))
            }
        }
    }

    /// Whoever goes on with the former work can no longer fill or open the store.
    pub fn change_to(&mut self, closure: Closure) -> Result<()> {
        if self.closure != closure {
            self.version = self.replace(seal_closure(&closure))?;
            self.closure = closure;
        }
        Ok(())
    }

    /// Makes the store hold `wanted`, in place of whatever an earlier try has left.
    pub fn fill(&mut self, mut wanted: BTreeMap<String, Bytes>) -> Result<()> {
        // Other programs may have come to share an etcd meanwhile.
        let folder = |key: &str| key.split('/').next().unwrap_or_default().to_owned();
        let keys = wanted.keys().map(String::as_str);
        let ours: BTreeSet<_> = keys.chain([PREFIX]).map(folder).collect();
        let is_spared = |key: &str| {
            Key::parse(key) == Some(Key::Cluster)
                || key.starts_with(INVENTORY_PREFIX)
                || !ours.contains(&folder(key))
        };
        let mut swaps = Vec::new();
        for entry in self.store.list("")?.entries {
            match wanted.remove(&entry.key) {
                Some(value) if value == entry.value => {}
                Some(value) => swaps.push(Swap::put(entry.key, Some(entry.version), value)),
                None if is_spared(&entry.key) => {}
                None => swaps.push(Swap::delete(entry.key, entry.version)),
            }
        }
        // This fails if another has opened the store, and keeps one who is filling it from doing so.
        self.version = self.replace(seal_closure(&self.closure))?;
        swaps.extend((wanted.into_iter()).map(|(key, value)| Swap::put(key, None, value)));
        apply(self.store, &swaps).map(drop)
    }

    /// `cluster` is the new value of the cluster key.
    pub fn open(self, cluster: Bytes) -> Result<()> {
        self.replace(cluster).map(drop)
    }

    fn replace(&self, value: Bytes) -> Result<Version> {
        let put = Swap::put(Key::Cluster.to_string(), Some(self.version), value);
        apply(self.store, &[put])
    }
}

/// Fails unless every swap takes effect. Returns the version of the last.
pub(super) fn apply(store: &dyn MetadataStore, swaps: &[Swap]) -> Result<Version> {
    let mut last = Version::default();
    for swaps in swaps.chunks(SWAPS_PER_CALL) {
        let mut outcomes = store.compare_and_swap(swaps).into_iter();
        for Swap { key, .. } in swaps {
            let problem = match outcomes.next().transpose()? {
                Some(SwapOutcome::Applied(version)) => {
                    last = version;
                    continue;
                }
                Some(SwapOutcome::Conflict(_)) => format!("another program has changed {key}"),
                None => "it gave no result".to_owned(),
            };
            return Err(StoreError::Unavailable(problem));
        }
    }
    Ok(last)
}
