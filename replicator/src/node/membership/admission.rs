//! Whether a node may start, judged from one listing of the store and from its data directory.

use std::time::Duration;

use strandline_engine::{Engine, Log, PartitionName};

use super::exclusion::Exclusion;
use super::feature_level::FeatureLevel;
use crate::error::Result;
use crate::migration::{read_cluster, read_partition};
use crate::node::Config;
use crate::protocol::{NodeId, PartitionState};
use crate::store::{Entry, Listing, StoreError, Swap, Version};
use crate::wire::{Closure, ClusterEntry, ClusterId, Key, MemberEntry, NodeEntry, seal, unseal};

/// What a starting node does next. After any but the last, it lists the store again.
pub enum Verdict {
    /// The store is new: [found](founding) a cluster in it.
    Found,
    /// The store is in format version 1.
    Upgrade,
    /// A process with another directory is registered under this id, and may have died.
    Held(Holder),
    Admitted(Admission),
}

pub struct Holder {
    pub address: String,
    /// How long its registration outlives it.
    pub lease: Duration,
}

pub struct Admission {
    pub cluster: ClusterId,
    /// A node that cannot follow the level is refused only once it has looked whether the store has
    /// gone back, as no other may be able to tell.
    pub(super) level: Result<FeatureLevel, Exclusion>,
    pub(super) member: Option<(Version, MemberEntry)>,
    /// The store was rebuilt from this directory, which still names the cluster of before.
    pub(in crate::node) is_rebuilt: bool,
    /// The partitions of which the node has more than one copy.
    pub(super) duplicated: Vec<(PartitionName, PartitionState)>,
}

pub fn founding(cluster: ClusterId) -> Swap {
    Swap::put(
        Key::Cluster.to_string(),
        None,
        seal(&ClusterEntry::open(cluster)),
    )
}

/// Changes nothing, so that a node which is refused here leaves no trace in the store.
pub fn judge(node: NodeId, engine: &Engine, config: &Config, listing: &Listing) -> Result<Verdict> {
    let replicas: Vec<_> = engine
        .logs()
        .into_iter()
        .filter(Log::is_replicated)
        .collect();
    // Without replicas it is as good as an empty directory.
    let owner = engine.owner().filter(|_| !replicas.is_empty());
    if let Some(owner) = owner
        .map(|it| NodeId::new(it.node()))
        .filter(|&it| it != node)
    {
        return Err(Exclusion::OtherNode { owner }.into());
    }
    let member = find(listing, Key::Member(node))
        .map(|entry| match unseal::<MemberEntry>(&entry.value) {
            Ok(member) => Ok((entry.version, member)),
            Err(error) => Err(Exclusion::unreadable(&entry.key, error)),
        })
        .transpose()?;
    let on_this_disk = (member.as_ref().map(|(_, it)| it)).filter(|it| it.disk == engine.disk_id());

    let entry = find(listing, Key::Cluster);
    let stored = (entry.map(|entry| read_cluster(&entry.value)).transpose())
        .map_err(|error| Exclusion::unreadable(Key::Cluster, error))?;
    if let Some(ClusterEntry::Closed(work @ (Closure::Move { .. } | Closure::Rebuild { .. }))) =
        &stored
    {
        return Err(StoreError::Refused(format!("{}: {work}", Key::Cluster)).into());
    }
    let cluster = stored.as_ref().and_then(ClusterEntry::id);
    let former = owner.map(|owner| ClusterId(owner.cluster()));
    let is_rebuilt = former.is_some() && on_this_disk.is_some_and(|it| it.former_cluster == former);
    match former {
        Some(_) if former != cluster && !is_rebuilt => return Err(Exclusion::OtherStore.into()),
        None if on_this_disk.is_none() => check_replicas(node, &replicas, listing)?,
        _ => {}
    }

    if let Some(mark) = find(listing, Key::WentBack) {
        return Err(Exclusion::marked(&mark.value).into());
    }
    let Some((entry, cluster)) = entry.zip(cluster) else {
        return Ok(Verdict::Found);
    };
    if matches!(stored, Some(ClusterEntry::Closed(_))) {
        return Ok(Verdict::Upgrade);
    }
    let level = FeatureLevel::new(cluster, config.versions, entry.version, &entry.value);
    let holder = holder(node, engine, config, listing).filter(|_| level.is_ok());
    Ok(match holder {
        Some(holder) => Verdict::Held(holder),
        None => Verdict::Admitted(Admission {
            cluster,
            level,
            member,
            is_rebuilt,
            duplicated: duplicated(engine, listing),
        }),
    })
}

fn duplicated(engine: &Engine, listing: &Listing) -> Vec<(PartitionName, PartitionState)> {
    let mut logs = engine.duplicates();
    logs.dedup_by(|one, other| one.name() == other.name());
    let records = logs.iter().filter(|log| log.is_replicated()).map(|log| {
        let entry = find(listing, Key::Partition(log.name().clone()))?;
        Some((log.name().clone(), read_partition(&entry.value).ok()?))
    });
    records.flatten().collect()
}

/// A directory names no owner if version 1 wrote it, or if it has lost its manifest. Its replicas
/// then show whose it is.
fn check_replicas(node: NodeId, logs: &[Log], listing: &Listing) -> Result<(), Exclusion> {
    let (mut is_known, mut owners) = (logs.is_empty(), Vec::new());
    for log in logs {
        let Some(entry) = find(listing, Key::Partition(log.name().clone())) else {
            continue;
        };
        let Ok(record) = read_partition(&entry.value) else {
            is_known = true;
            continue;
        };
        let may_have_lost_id = log.health().damage.is_some() || log.health().loss.is_some();
        let mut ids = record.retiring.values().chain([&record.log_id]);
        is_known |= may_have_lost_id || ids.any(|&id| id == log.id());
        let seats = record
            .seats
            .iter()
            .filter(|(_, seat)| seat.disk == log.disk_id());
        owners.extend(seats.map(|(&owner, _)| owner));
    }
    match owners.first() {
        Some(&owner) if !owners.contains(&node) => Err(Exclusion::OtherNode { owner }),
        _ if is_known => Ok(()),
        _ => Err(Exclusion::OtherStore),
    }
}

/// A process that registered from this very directory is dead, since this one has its lock.
fn holder(node: NodeId, engine: &Engine, config: &Config, listing: &Listing) -> Option<Holder> {
    let Ok(entry) = unseal::<NodeEntry>(&find(listing, Key::Node(node))?.value) else {
        return Some(Holder {
            address: "an address that cannot be read".into(),
            lease: config.lease,
        });
    };
    let is_here = entry.disk == engine.disk_id() && entry.location == config.location;
    (!is_here).then(|| Holder {
        address: entry.address,
        lease: Duration::from_millis(entry.lease_ms.into()),
    })
}

fn find(listing: &Listing, key: Key) -> Option<&Entry> {
    let (entries, key) = (&listing.entries, key.to_string());
    let index = entries.binary_search_by(|entry| entry.key.cmp(&key));
    index.ok().map(|index| &entries[index])
}
