//! Reads a store in format version 1, and upgrades it. Nothing else knows that format.
//!
//! | Done so far | A version 1 node | A node of this release |
//! | --- | --- | --- |
//! | Nothing | starts | upgrades the store, once no version 1 node is registered |
//! | The cluster key says that an upgrade has begun | refuses to start | goes on with it |
//! | Every partition's state is rewritten, and the cluster key is open | refuses to start | starts |
//!
//! Each write is one compare-and-swap of a value that says its own version, so any number of nodes
//! can upgrade at once, and any of them can be killed.

#[cfg(test)]
pub(crate) mod tests;
mod v1;

use std::thread;
use std::time::{Duration, Instant};

use crate::pool::lapse_timeout;
use crate::protocol::PartitionState;
use crate::store::{Entry, MetadataStore, StoreError, Swap};
use crate::wire::{
    Closure, ClusterEntry, INVENTORY_PREFIX, Key, NODES_PREFIX, PREFIX, WireError, decode_state,
    encode_state, seal, unseal,
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub fn is_version_1(value: &[u8]) -> bool {
    value.first() == Some(&v1::VERSION)
}

/// The value of the cluster key, in either version.
pub fn read_cluster(value: &[u8]) -> Result<ClusterEntry, WireError> {
    match is_version_1(value) {
        true => v1::cluster(value).map(ClusterEntry::Closed),
        false => unseal(value),
    }
}

/// A partition's state, in either version.
pub fn read_partition(value: &[u8]) -> Result<PartitionState, WireError> {
    match is_version_1(value) {
        true => v1::partition(value),
        false => decode_state(value),
    }
}

/// Fails if a node of format version 1 is registered, and stays so for longer than a dead one's
/// `lease` would last. Blocks.
///
/// A replicator checks this when it starts. But opening an engine upgrades its directory, so call
/// this before that, and a node that is refused can still go back to its former release.
pub fn check_upgrade(store: &dyn MetadataStore, lease: Duration) -> Result<(), StoreError> {
    wait_for_version_1_nodes(store, lapse_timeout(lease))
}

/// Upgrades `store` if it needs that. The registration of a version 1 node that was just killed
/// has `timeout` to lapse.
pub fn upgrade(store: &dyn MetadataStore, timeout: Duration) -> Result<(), StoreError> {
    let key = Key::Cluster.to_string();
    while let Some(entry) = store.get(&key)?
        && let Ok(ClusterEntry::Closed(Closure::Upgrade { cluster })) = read_cluster(&entry.value)
    {
        // Checked again once the store is closed, since a node may have started just before.
        wait_for_version_1_nodes(store, timeout)?;
        let put = |next| Swap::put(&key, Some(entry.version), seal(&next));
        let swaps = if is_version_1(&entry.value) {
            tracing::info!("upgrading the metadata store to format version 2");
            vec![put(ClusterEntry::Closed(Closure::Upgrade { cluster }))]
        } else {
            let entries = store.list(PREFIX)?.entries;
            match Vec::from_iter(entries.iter().filter_map(rewrite)) {
                swaps if swaps.is_empty() => vec![put(ClusterEntry::open(cluster))],
                swaps => swaps,
            }
        };
        // A conflict is another node's progress, which the next round sees.
        for outcome in store.compare_and_swap(&swaps) {
            outcome?;
        }
    }
    Ok(())
}

/// A state that does not decode stays as it is, and stops only its own partition.
fn rewrite(entry: &Entry) -> Option<Swap> {
    if !is_version_1(&entry.value) {
        return None;
    }
    if entry.key.starts_with(INVENTORY_PREFIX) {
        return Some(Swap::delete(&entry.key, entry.version));
    }
    let Key::Partition(_) = Key::parse(&entry.key)? else {
        return None;
    };
    let value = encode_state(&v1::partition(&entry.value).ok()?);
    Some(Swap::put(&entry.key, Some(entry.version), value))
}

fn wait_for_version_1_nodes(
    store: &dyn MetadataStore,
    timeout: Duration,
) -> Result<(), StoreError> {
    let began = Instant::now();
    loop {
        let entries = store.list(NODES_PREFIX)?.entries;
        let old = entries.iter().filter(|entry| is_version_1(&entry.value));
        let ids: Vec<_> = old.map(|entry| &entry.key[NODES_PREFIX.len()..]).collect();
        if ids.is_empty() {
            return Ok(());
        }
        if began.elapsed() >= timeout {
            return Err(StoreError::Refused(format!(
                "nodes {} still run a release with format version 1; stop every node of the \
                 cluster, and then start them on this release",
                ids.join(",")
            )));
        }
        thread::sleep(POLL_INTERVAL);
    }
}
