//! How many partitions and replicas a topic gets, and whether it can have them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use strandline_engine::PartitionName;
use strandline_replicator::NodeId;

use super::placement::{Loads, place};
use super::topic::Topic;
use crate::cluster::{Duty, KnownNode};
use crate::error::ApiError;
use crate::settings::Settings;

/// The most replicas that a node keeps, which is the engine's limit.
const PARTITIONS_MAX: usize = 100_000;
pub const DEFAULT_REPLICAS: usize = 3;

pub enum Layout {
    Counts {
        /// By default, `num.partitions`.
        partitions: Option<usize>,
        /// By default, the lesser of 3 and the known nodes, and more as nodes appear.
        replicas: Option<usize>,
    },
    Given(Vec<Vec<NodeId>>),
}

/// Gives one topic's partitions their nodes.
pub struct Planner {
    known: Vec<KnownNode>,
    cluster: Loads,
    default_partitions: usize,
    rng: fastrand::Rng,
}

impl Planner {
    pub fn new(
        mut known: Vec<KnownNode>,
        topics: &BTreeMap<String, Arc<Topic>>,
        settings: &Settings,
    ) -> Self {
        known.retain(|node| node.duty == Duty::Active);
        Self {
            known,
            cluster: Loads::of(topics.values().flat_map(|topic| topic.assignment.iter())),
            default_partitions: settings.num_partitions as usize,
            rng: fastrand::Rng::new(),
        }
    }

    pub fn add_partitions(
        mut self,
        name: &str,
        topic: &mut Topic,
        layout: &Layout,
    ) -> Result<(), ApiError> {
        let (known, cluster) = (&self.known, &mut self.cluster);
        match layout {
            Layout::Given(given) => {
                check_count(name, topic.partition_count() + given.len())?;
                let ids = known.iter().map(|node| node.id).collect();
                let first = topic.assignment.get(0).or(given.first().map(Vec::as_slice));
                let replicas = first.map_or(0, <[_]>::len);
                for nodes in given {
                    check_replicas(nodes, replicas, &ids)?;
                    cluster.add(nodes);
                    topic.assignment.push(nodes);
                }
            }
            Layout::Counts {
                partitions,
                replicas,
            } => {
                let partitions = partitions.unwrap_or(self.default_partitions);
                let replicas = replicas.unwrap_or(known.len().min(DEFAULT_REPLICAS));
                check_count(name, topic.partition_count() + partitions)?;
                if !(1..=known.len()).contains(&replicas) {
                    let nodes = known.len();
                    return Err(ApiError::new(
                        ResponseError::InvalidReplicationFactor,
                        format!("cannot keep {replicas} replicas on the {nodes} nodes"),
                    ));
                }
                let mut own = Loads::of(topic.assignment.iter());
                for _ in 0..partitions {
                    let nodes = place(known, &[], replicas, (&own, cluster), &mut self.rng);
                    own.add(&nodes);
                    cluster.add(&nodes);
                    topic.assignment.push(&nodes);
                }
            }
        }
        match (known.iter()).find(|node| cluster.on(node.id).replicas > PARTITIONS_MAX) {
            Some(full) => Err(ApiError::new(
                ResponseError::PolicyViolation,
                format!(
                    "node {} would have over {PARTITIONS_MAX} partitions",
                    full.id
                ),
            )),
            None => Ok(()),
        }
    }

    /// Brings each partition up to so many `replicas`.
    pub fn add_replicas(mut self, topic: &mut Topic, replicas: usize) {
        let mut own = Loads::of(topic.assignment.iter());
        let widen = |former: &[NodeId]| {
            let loads = (&own, &self.cluster);
            let nodes = place(&self.known, former, replicas, loads, &mut self.rng);
            own.add(&nodes[former.len()..]);
            self.cluster.add(&nodes[former.len()..]);
            nodes
        };
        topic.assignment = topic.assignment.iter().map(widen).collect();
    }
}

pub fn growth(
    topic: &Topic,
    count: usize,
    given: Option<Vec<Vec<NodeId>>>,
) -> Result<Layout, ApiError> {
    let current = topic.partition_count();
    match (count.saturating_sub(current), given) {
        (0, _) => Err(ApiError::new(
            ResponseError::InvalidPartitions,
            format!("the topic has {current} partitions, and can only gain more"),
        )),
        (added, None) => Ok(Layout::Counts {
            partitions: Some(added),
            replicas: Some(topic.replica_count()),
        }),
        (added, Some(given)) if given.len() == added => Ok(Layout::Given(given)),
        (added, Some(given)) => Err(ApiError::new(
            ResponseError::InvalidReplicaAssignment,
            format!("{added} partitions are added, but {} assigned", given.len()),
        )),
    }
}

fn check_count(name: &str, partitions: usize) -> Result<(), ApiError> {
    if !(1..=PARTITIONS_MAX).contains(&partitions) {
        return Err(ApiError::new(
            ResponseError::InvalidPartitions,
            format!("a topic has from 1 to {PARTITIONS_MAX} partitions"),
        ));
    }
    Ok(PartitionName::new(name, partitions as u32 - 1).map(drop)?)
}

pub fn check_replicas(
    nodes: &[NodeId],
    count: usize,
    known: &BTreeSet<NodeId>,
) -> Result<(), ApiError> {
    let problem = if nodes.is_empty() || nodes.len() != count {
        "every partition needs the same number of replicas, and at least one".to_owned()
    } else if let Some(node) = nodes.iter().find(|node| !known.contains(node)) {
        format!("node {node} has never been started, or is being decommissioned")
    } else if BTreeSet::from_iter(nodes).len() < count {
        "a partition has a node twice".to_owned()
    } else {
        return Ok(());
    };
    Err(ApiError::new(
        ResponseError::InvalidReplicaAssignment,
        problem,
    ))
}
