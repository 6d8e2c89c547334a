//! The brokers: those that run now, and all that ever have.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use strandline_replicator::store::{MetadataStore, StoreError, Swap, SwapOutcome};
use strandline_replicator::{NodeId, Replicator};

use super::store::swap;
use super::stored::{self, Format, Unknown};
use crate::settings::{Address, ClusterDefaults, NodeDefaults, Settings};

/// Followed by a node's id. Holds its [`Enrolment`].
pub const NODES_PREFIX: &str = "kafka/nodes/";

/// What a node said of itself at its last start, as the store holds it. It outlives the lease.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Enrolment {
    format: Format,
    rack: Option<String>,
    /// Absent until the node's first start after the upgrade from format version 1.
    defaults: Option<NodeDefaults>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// A running broker.
#[derive(Clone, Debug)]
pub struct RunningNode {
    pub id: NodeId,
    /// As text, this is what the node registers as its front end.
    pub address: Address,
    pub rack: Option<String>,
}

/// A broker of the cluster, which may be down.
#[derive(Clone, Debug)]
pub struct KnownNode {
    pub id: NodeId,
    pub rack: Option<String>,
    pub is_running: bool,
}

impl Enrolment {
    /// That of a node whose defaults are not known.
    pub fn in_rack(rack: Option<String>) -> Self {
        Self {
            rack,
            ..Self::default()
        }
    }

    /// The node that a key under [`NODES_PREFIX`] is for.
    pub fn node_of(key: &str) -> Option<NodeId> {
        (key.strip_prefix(NODES_PREFIX)?.parse().ok()).map(NodeId::new)
    }

    pub fn into_defaults(self) -> Option<NodeDefaults> {
        self.defaults
    }
}

/// The registered nodes that serve clients, by id.
pub fn running_nodes(replicator: &Replicator) -> Vec<RunningNode> {
    let nodes = replicator.nodes().into_iter().filter_map(|node| {
        Some(RunningNode {
            id: node.id,
            address: str::from_utf8(&node.front_end).ok()?.parse().ok()?,
            rack: node.rack,
        })
    });
    nodes.collect()
}

/// The nodes that run or have been [enrolled](enrol), by id. Blocks.
pub fn known_nodes(
    replicator: &Replicator,
    store: &dyn MetadataStore,
) -> Result<Vec<KnownNode>, StoreError> {
    let enrolled = (enrolments(store)?.into_iter()).map(|(id, enrolment)| KnownNode {
        id,
        rack: enrolment.rack,
        is_running: false,
    });
    let running = running_nodes(replicator).into_iter().map(|node| KnownNode {
        id: node.id,
        rack: node.rack,
        is_running: true,
    });
    let by_id = BTreeMap::from_iter(enrolled.chain(running).map(|node| (node.id, node)));
    Ok(by_id.into_values().collect())
}

/// The defaults of all enrolled nodes as they are now, which no watch can tell. Blocks.
pub fn read_defaults(
    me: NodeId,
    settings: &Settings,
    store: &dyn MetadataStore,
) -> Result<ClusterDefaults, StoreError> {
    let enrolled = enrolments(store)?.into_iter();
    let others = enrolled.filter_map(|(id, enrolment)| Some((id, enrolment.defaults?)));
    Ok(ClusterDefaults::new(
        (me, settings.topic_defaults()),
        others,
    ))
}

/// Makes this node and its defaults count even while it is down. Blocks.
pub fn enrol(
    replicator: &Replicator,
    settings: &Settings,
    store: &dyn MetadataStore,
) -> Result<(), StoreError> {
    let id = replicator.id();
    let me = replicator.nodes().into_iter().find(|node| node.id == id);
    let rack = me.and_then(|me| me.rack);
    update(store, &format!("{NODES_PREFIX}{id}"), |former| {
        // Only this node speaks for itself, so it may replace what it cannot read.
        Some(Enrolment {
            rack: rack.clone(),
            defaults: Some(settings.topic_defaults()),
            ..former.unwrap_or_default()
        })
    })
}

/// Gives every enrolled node the defaults in `settings`. It is for a process that is the whole
/// cluster, where a node that is left out could never publish its own. Blocks.
pub fn share_defaults(settings: &Settings, store: &dyn MetadataStore) -> Result<(), StoreError> {
    store
        .list(NODES_PREFIX)?
        .entries
        .iter()
        .try_for_each(|entry| {
            update(store, &entry.key, |former| {
                Some(Enrolment {
                    defaults: Some(settings.topic_defaults()),
                    ..former?
                })
            })
        })
}

fn enrolments(store: &dyn MetadataStore) -> Result<Vec<(NodeId, Enrolment)>, StoreError> {
    let entries = store.list(NODES_PREFIX)?.entries.into_iter();
    let decoded = entries.filter_map(|entry| {
        let id = Enrolment::node_of(&entry.key)?;
        Some(stored::decode(&entry.key, &entry.value).map(|enrolment| (id, enrolment)))
    });
    decoded.collect()
}

/// Stores what `change` makes of the key's value, which is `None` if it is absent or unreadable.
fn update(
    store: &dyn MetadataStore,
    key: &str,
    change: impl Fn(Option<Enrolment>) -> Option<Enrolment>,
) -> Result<(), StoreError> {
    let mut current = store.get(key)?;
    loop {
        let (value, version): (Option<Bytes>, _) = current.map(|it| (it.value, it.version)).unzip();
        let former = (value.as_ref()).and_then(|value| stored::decode(key, value).ok());
        let next = change(former).as_ref().map(stored::encode).transpose()?;
        let Some(next) = next.filter(|next| Some(next) != value.as_ref()) else {
            return Ok(());
        };
        match swap(store, Swap::put(key, version, next))? {
            SwapOutcome::Applied(_) => return Ok(()),
            SwapOutcome::Conflict(entry) => current = entry,
        }
    }
}
