//! The brokers: those that run now, and all that ever have.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use strandline_replicator::store::{MetadataStore, StoreError, Swap, SwapOutcome};
use strandline_replicator::{NodeId, Replicator};

use super::dynamic::{alter_dynamic, read_dynamic};
use super::store::swap;
use super::stored::{self, Format, Unknown};
use crate::error::ApiError;
use crate::settings::{Address, ClusterDefaults, NamedAddress, NodeDefaults, Settings};

/// Followed by a node's id. Holds its [`Enrolment`].
pub const NODES_PREFIX: &str = "kafka/nodes/";
const FORGETTING_TIMEOUT: Duration = Duration::from_secs(20);

/// What a node said of itself at its last start, as the store holds it. It outlives the lease.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Enrolment {
    format: Format,
    rack: Option<String>,
    /// Absent until the node's first start after the upgrade from format version 1.
    defaults: Option<NodeDefaults>,
    #[serde(default, skip_serializing_if = "Duty::is_active")]
    duty: Duty,
    #[serde(flatten)]
    unknown: Unknown,
}

/// How far a node is on its way out of the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    #[default]
    Active,
    /// It gets no new replicas.
    Draining,
    /// It also has none left. Clients are not told of it, and it is forgotten once it stops.
    Drained,
}

/// A running broker.
#[derive(Clone, Debug)]
pub struct RunningNode {
    pub id: NodeId,
    pub address: Address,
    pub rack: Option<String>,
}

/// A broker of the cluster, which may be down.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownNode {
    pub id: NodeId,
    pub rack: Option<String>,
    pub is_running: bool,
    pub duty: Duty,
}

impl Duty {
    /// Whether the node may be given replicas.
    pub fn is_active(&self) -> bool {
        *self == Self::Active
    }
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

    pub fn defaults(&self) -> Option<NodeDefaults> {
        self.defaults.clone()
    }

    pub fn duty(&self) -> Duty {
        self.duty
    }
}

/// The registered nodes that serve clients at a `listener`, or at any, by id. Each registers its
/// advertised listeners as its front end.
pub fn running_nodes(replicator: &Replicator, listener: Option<&str>) -> Vec<RunningNode> {
    let nodes = replicator.nodes().into_iter().filter_map(|node| {
        let mut all = NamedAddress::parse_list(str::from_utf8(&node.front_end).ok()?)?.into_iter();
        Some(RunningNode {
            id: node.id,
            address: all
                .find(|it| listener.is_none_or(|name| name == it.name))?
                .address,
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
    let enrolled = (enrolments(store)?.into_iter()).map(|(id, Enrolment { rack, duty, .. })| {
        (
            id,
            KnownNode {
                id,
                rack,
                is_running: false,
                duty,
            },
        )
    });
    let mut by_id = BTreeMap::from_iter(enrolled);
    for RunningNode { id, rack, .. } in running_nodes(replicator, None) {
        let duty = by_id.get(&id).map(|it| it.duty).unwrap_or_default();
        by_id.insert(
            id,
            KnownNode {
                id,
                rack,
                is_running: true,
                duty,
            },
        );
    }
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
    let dynamic = read_dynamic(store)?
        .topic_defaults()
        .map_err(StoreError::Refused)?;
    Ok(ClusterDefaults::new((me, settings.topic_defaults()), others).overridden_by(dynamic))
}

/// Does nothing to a node that is not enrolled. Blocks.
pub fn set_duty(store: &dyn MetadataStore, node: NodeId, duty: Duty) -> Result<(), StoreError> {
    update(store, &format!("{NODES_PREFIX}{node}"), |former| {
        Some(Enrolment { duty, ..former? })
    })
}

/// Removes every trace of a node that has stopped and is no replica. Blocks.
pub fn forget(
    replicator: &Replicator,
    store: &dyn MetadataStore,
    node: NodeId,
) -> Result<(), ApiError> {
    let refused = |error| {
        ApiError::new(
            ResponseError::InvalidRequest,
            format!("cannot forget node {node}: {error}"),
        )
    };
    let forgotten = replicator.forget_node(store, node).map_err(refused)?;
    forgotten.timeout(FORGETTING_TIMEOUT).blocking()?;
    alter_dynamic(store, false, |settings| {
        settings.clear(Some(node));
        Ok(())
    })?;
    let key = format!("{NODES_PREFIX}{node}");
    if let Some(entry) = store.get(&key)? {
        // A conflict means that the node has started again.
        swap(store, Swap::delete(key, entry.version))?;
    }
    tracing::info!(%node, "forgot a node");
    Ok(())
}

/// Makes this node and its defaults count even while it is down. Blocks.
pub fn enrol(
    replicator: &Replicator,
    settings: &Settings,
    store: &dyn MetadataStore,
    duty_if_new: Duty,
) -> Result<(), StoreError> {
    let id = replicator.id();
    let me = replicator.nodes().into_iter().find(|node| node.id == id);
    let rack = me.and_then(|me| me.rack);
    update(store, &format!("{NODES_PREFIX}{id}"), |former| {
        // Only this node speaks for itself, so it may replace what it cannot read.
        Some(Enrolment {
            rack: rack.clone(),
            defaults: Some(settings.topic_defaults()),
            duty: former.as_ref().map_or(duty_if_new, |it| it.duty),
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
