//! The defaults that topics follow. Each node has its own, and where they differ, the value that
//! keeps the most data counts.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strandline_engine::Cleanup;
use strandline_replicator::NodeId;

use super::table::{self, Row, Settings};
use super::topic::{BatchRules, COMPRESSION_TYPE, Source};
use super::value::{self, LONG};

pub(super) const CLEANUP_POLICY: &str = "cleanup.policy";

/// The defaults that one node was given, by their names in a topic's settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct NodeDefaults(BTreeMap<String, String>);

/// The defaults of every node of a cluster, running or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterDefaults {
    nodes: BTreeMap<NodeId, NodeDefaults>,
    /// What clients have set for the whole cluster. It is in each node's too.
    dynamic: NodeDefaults,
}

impl NodeDefaults {
    pub(super) fn new(given: BTreeMap<String, String>) -> Self {
        Self(given)
    }

    fn value(&self, row: &Row) -> (&str, Source) {
        match row.topic_name.and_then(|name| self.0.get(name)) {
            Some(given) => (given, Source::Broker),
            None => (row.default, Source::Default),
        }
    }
}

/// A name of a later release is kept. A bad value of a known one is an error.
impl TryFrom<BTreeMap<String, String>> for NodeDefaults {
    type Error = String;

    fn try_from(given: BTreeMap<String, String>) -> Result<Self, String> {
        let mut scratch = Settings::default();
        for (name, value) in &given {
            if let Some(row) = table::topic_row(name) {
                (row.apply)(&mut scratch, value).map_err(|wanted| wanted.explain(name, value))?;
            }
        }
        Ok(Self(given))
    }
}

impl ClusterDefaults {
    /// This node's `own` always count, so a store that has lost the others' shortens nothing.
    pub fn new(
        own: (NodeId, NodeDefaults),
        others: impl IntoIterator<Item = (NodeId, NodeDefaults)>,
    ) -> Self {
        let nodes = others.into_iter().chain([own]).collect();
        Self {
            nodes,
            dynamic: NodeDefaults::default(),
        }
    }

    /// With the values that override every node's.
    pub fn overridden_by(mut self, dynamic: NodeDefaults) -> Self {
        (self.nodes.values_mut()).for_each(|node| node.0.extend(dynamic.0.clone()));
        Self { dynamic, ..self }
    }

    pub fn batch_rules(&self) -> BatchRules {
        let value = |name| table::topic_row(name).map(|row| self.value(row, 1).0);
        let (codec, cleanup) = (value(COMPRESSION_TYPE), value(CLEANUP_POLICY));
        BatchRules::default().overridden(codec.as_deref(), cleanup.as_deref())
    }

    /// A sentence for each setting on which the nodes differ.
    pub fn disagreements(&self) -> Vec<String> {
        // The min ISR depends on a topic's replicas, and this is the usual number.
        const REPLICAS: usize = 3;
        let disputed = table::topic_rows().filter_map(|(name, row)| {
            let values =
                (self.nodes.iter()).map(|(id, it)| (id, in_full(it.value(row).0, REPLICAS)));
            let values: Vec<_> = values.collect();
            let differ = |one, other| keeps_more(name, one, other) || keeps_more(name, other, one);
            (values.iter().any(|(_, value)| differ(value, &values[0].1))).then(|| {
                let each = values.iter().map(|(id, it)| format!("{it} on node {id}"));
                let used = match self.common_cleanup() {
                    None if name == CLEANUP_POLICY => "neither".into(),
                    _ => self.value(row, REPLICAS).0,
                };
                let (name, each) = (row.name, Vec::from_iter(each).join(", "));
                format!("{name} is {each}; topics use {used}, which keeps the most data")
            })
        });
        disputed.collect()
    }

    /// The default in force for a topic with so many `replicas`.
    pub(super) fn value(&self, row: &Row, replicas: usize) -> (String, Source) {
        let values = self.nodes.values().map(|node| node.value(row));
        let values = values.map(|(value, source)| (in_full(value, replicas), source));
        let is_given = |source: &Source| *source == Source::Broker;
        let (value, source) = values
            .max_by(|(one, of_one), (other, of_other)| {
                compare(one, other).then(is_given(of_one).cmp(&is_given(of_other)))
            })
            .unwrap_or_else(|| (in_full(row.default, replicas), Source::Default));
        let source = match self.dynamic.value(row).1 {
            Source::Default => source,
            _ => Source::DynamicDefault,
        };
        if row.topic_name != Some(CLEANUP_POLICY) {
            return (value, source);
        }
        let common = match self.common_cleanup() {
            Some(Cleanup::CompactAndDelete) => "compact,delete",
            Some(Cleanup::Compact) => "compact",
            Some(Cleanup::Delete) | None => "delete",
        };
        (common.into(), source)
    }

    /// What every node would do to a log, if there is anything.
    pub(super) fn common_cleanup(&self) -> Option<Cleanup> {
        let all = |does: fn(Cleanup) -> bool| {
            self.nodes.values().all(|node| {
                let given = node.0.get(CLEANUP_POLICY);
                does((given.and_then(|it| value::cleanup(it).ok())).unwrap_or(Cleanup::Delete))
            })
        };
        match (all(Cleanup::compacts), all(Cleanup::deletes)) {
            (true, true) => Some(Cleanup::CompactAndDelete),
            (true, false) => Some(Cleanup::Compact),
            (false, true) => Some(Cleanup::Delete),
            (false, false) => None,
        }
    }
}

/// Whether a setting's value `one` may keep something that `other` would remove, refuse or risk.
pub(super) fn keeps_more(name: &str, one: &str, other: &str) -> bool {
    match name {
        CLEANUP_POLICY => value::cleanup(one).ok() != value::cleanup(other).ok(),
        // One kind keeps the producer's timestamps, and the other keeps late records for longer.
        "message.timestamp.type" => compare(one, other).is_ne(),
        _ => compare(one, other).is_gt(),
    }
}

/// Orders two values of one setting by how much data they keep. For every number, more is safer.
fn compare(one: &str, other: &str) -> Ordering {
    let rank = |value: &str| match &*value.to_ascii_lowercase() {
        "-1" => LONG as f64,
        // By the broker's clock, no record expires as soon as it is written.
        "logappendtime" => 1.0,
        // The one switch allows unclean elections.
        "false" => 1.0,
        number => number.parse().unwrap_or(0.0),
    };
    rank(one).total_cmp(&rank(other))
}

/// Only the min ISR can be empty, which stands for a majority.
pub(super) fn in_full(value: &str, replicas: usize) -> String {
    match value {
        "" => majority(replicas).to_string(),
        _ => value.to_owned(),
    }
}

pub(super) fn majority(replicas: usize) -> u32 {
    u32::try_from(replicas / 2 + 1).unwrap_or(u32::MAX)
}
