//! The brokers' settings that clients change while the cluster runs.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use strandline_replicator::NodeId;

use super::defaults::NodeDefaults;
use super::error::SettingsError;
use super::inert::within;
use super::kind::Kind;
use super::table;
use super::topic::{Described, Source, TopicSettings};
use super::value::LONG;

/// Each limits what a node sends to new replicas, and the lower counts.
const REPLICATION_RATES: [&str; 2] = [
    "leader.replication.throttled.rate",
    "follower.replication.throttled.rate",
];
/// Kafka's tool sets it beside those. It has no effect here.
const DISK_RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";

/// Defaults for topics, which override every node's own, and throttles. The names are a broker's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DynamicSettings {
    cluster: BTreeMap<String, String>,
    /// By node id, as text. Only throttles.
    nodes: BTreeMap<String, BTreeMap<String, String>>,
}

impl DynamicSettings {
    /// Sets a value, or with `None` removes it, for one node or else for all.
    pub fn set(
        &mut self,
        node: Option<NodeId>,
        name: &str,
        value: Option<&str>,
    ) -> Result<(), SettingsError> {
        let value = match (table::row(name).and_then(|row| row.topic_name), value) {
            (_, None) => None,
            (Some(_), _) if node.is_some() => {
                let problem = format!(
                    "{name} can be changed only for all brokers at once (--entity-default)"
                );
                return Err(SettingsError::new(problem));
            }
            (Some(_), Some(value)) if value.trim().is_empty() => {
                return Err(SettingsError::new(format!("{name} needs a value")));
            }
            (Some(topic_name), Some(value)) => {
                let mut checked = TopicSettings::default();
                checked.set(topic_name, value)?;
                checked.own().get(topic_name).cloned()
            }
            (None, Some(value)) if rates().any(|rate| rate == name) => {
                within::<1, LONG>(value.trim())
                    .map_err(|it| SettingsError::new(it.explain(name, value)))?;
                Some(Kind::Long.normalise(value.trim()))
            }
            (None, Some(_)) => {
                let problem = format!(
                    "{name:.100} cannot change while a broker runs; only topics' defaults and throttles can"
                );
                return Err(SettingsError::new(problem));
            }
        };
        let values = node.map_or(&mut self.cluster, |id| {
            self.nodes.entry(id.to_string()).or_default()
        });
        match value {
            Some(value) => values.insert(name.to_owned(), value),
            None => values.remove(name),
        };
        self.nodes.retain(|_, values| !values.is_empty());
        Ok(())
    }

    /// Removes all that is set for one node, or else all that is set for the cluster.
    pub fn clear(&mut self, node: Option<NodeId>) {
        match node {
            Some(id) => drop(self.nodes.remove(&id.to_string())),
            None => self.cluster.clear(),
        }
    }

    /// The defaults for topics. It fails if a value is not valid.
    pub fn topic_defaults(&self) -> Result<NodeDefaults, String> {
        let given = table::topic_rows()
            .filter_map(|(name, row)| Some((name.to_owned(), self.cluster.get(row.name)?.clone())));
        BTreeMap::from_iter(given).try_into()
    }

    /// The bytes a second that `node` may send to new replicas.
    pub fn throttle(&self, node: NodeId) -> Option<NonZeroU64> {
        let rates = REPLICATION_RATES
            .iter()
            .filter_map(|name| self.get(Some(node), name));
        rates.filter_map(|(rate, _)| rate.parse().ok()).min()
    }

    /// What is set for `node` or for all, or without a node, only the latter.
    pub fn describe(&self, node: Option<NodeId>) -> Vec<Described> {
        let defaults = table::topic_rows().map(|(_, row)| (row.name, row.kind, row.meaning));
        let throttles = rates().map(|name| {
            (
                name,
                Kind::Long,
                "A limit on reassignments, in bytes a second.",
            )
        });
        let set = defaults
            .chain(throttles)
            .filter_map(|(name, kind, meaning)| {
                let (value, source) = self.get(node, name)?;
                Some(Described {
                    name,
                    value: Some(value.clone()),
                    source,
                    kind,
                    is_writable: true,
                    meaning,
                })
            });
        set.collect()
    }

    fn get(&self, node: Option<NodeId>, name: &str) -> Option<(&String, Source)> {
        let own = node.and_then(|id| self.nodes.get(&id.to_string())?.get(name));
        let for_all = || Some((self.cluster.get(name)?, Source::DynamicDefault));
        own.map(|value| (value, Source::DynamicBroker))
            .or_else(for_all)
    }
}

fn rates() -> impl Iterator<Item = &'static str> {
    REPLICATION_RATES.into_iter().chain([DISK_RATE])
}
