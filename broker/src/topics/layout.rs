//! How many partitions and replicas a topic gets, and whether it can have them.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use strandline_engine::PartitionName;
use strandline_replicator::NodeId;

use super::Topics;
use super::placement::{Loads, place};
use super::record::{Topic, is_of_a_topic};
use crate::cluster::known_nodes;
use crate::refusal::Refusal;

/// The most replicas that a node keeps, which is the engine's limit.
const PARTITIONS_MAX: usize = 100_000;
pub const DEFAULT_REPLICAS: usize = 3;

pub enum Layout {
    Counts {
        /// By default, `num.partitions`.
        partitions: Option<usize>,
        /// By default, the lesser of 3 and the known nodes.
        replicas: Option<usize>,
    },
    Given(Vec<Vec<NodeId>>),
}

impl Topics {
    /// Blocks.
    pub(super) fn add_partitions(
        &self,
        name: &str,
        topic: &mut Topic,
        layout: &Layout,
    ) -> Result<(), Refusal> {
        let known = known_nodes(&self.replicator, self.store.blocking())?;
        let former_count = topic.partition_count();
        let all = self.catalog.all();
        let mut cluster = Loads::of(all.values().flat_map(|topic| &topic.assignment));
        match layout {
            Layout::Given(given) => {
                check_count(name, topic.partition_count() + given.len())?;
                let ids = known.iter().map(|node| node.id).collect();
                let first = topic.assignment.first().or(given.first());
                let replicas = first.map_or(0, Vec::len);
                for nodes in given {
                    check_replicas(nodes, replicas, &ids)?;
                    cluster.add(nodes);
                    topic.assignment.push(nodes.clone());
                }
            }
            Layout::Counts {
                partitions,
                replicas,
            } => {
                let partitions = partitions.unwrap_or(self.settings.num_partitions as usize);
                let replicas = replicas.unwrap_or(known.len().min(DEFAULT_REPLICAS));
                check_count(name, topic.partition_count() + partitions)?;
                if !(1..=known.len()).contains(&replicas) {
                    let nodes = known.len();
                    return Err(Refusal::new(
                        ResponseError::InvalidReplicationFactor,
                        format!("cannot keep {replicas} replicas on the {nodes} nodes"),
                    ));
                }
                let (mut own, mut rng) = (Loads::of(&topic.assignment), fastrand::Rng::new());
                for _ in 0..partitions {
                    let nodes = place(&known, &[], replicas, (&own, &cluster), &mut rng);
                    own.add(&nodes);
                    cluster.add(&nodes);
                    topic.assignment.push(nodes);
                }
            }
        }
        (former_count..topic.partition_count())
            .try_for_each(|index| self.check_name(name, index))?;
        match (known.iter()).find(|node| cluster.on(node.id).replicas > PARTITIONS_MAX) {
            Some(full) => Err(Refusal::new(
                ResponseError::PolicyViolation,
                format!(
                    "node {} would have over {PARTITIONS_MAX} partitions",
                    full.id
                ),
            )),
            None => Ok(()),
        }
    }

    /// Brings each partition up to so many `replicas`. Blocks.
    pub(super) fn add_replicas(&self, topic: &mut Topic, replicas: usize) -> Result<(), Refusal> {
        let known = known_nodes(&self.replicator, self.store.blocking())?;
        let (mut own, mut rng) = (Loads::of(&topic.assignment), fastrand::Rng::new());
        for nodes in &mut topic.assignment {
            let former_count = nodes.len();
            *nodes = place(&known, nodes, replicas, (&own, &own), &mut rng);
            own.add(&nodes[former_count..]);
        }
        Ok(())
    }

    fn check_name(&self, topic: &str, index: usize) -> Result<(), Refusal> {
        let name = PartitionName::new(topic, index as u32)?;
        let problem = match self.replicator.partition(&name) {
            Ok(partition) if !is_of_a_topic(partition.log_id()) => {
                format!("{name} is the name of a partition that no broker made")
            }
            Err(_) if self.replicator.has_unrecorded_log(&name) => {
                let node = self.replicator.id();
                format!("node {node} holds a log {name} that the metadata store has no record of")
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(ResponseError::PolicyViolation, problem))
    }
}

pub fn growth(
    topic: &Topic,
    count: usize,
    given: Option<Vec<Vec<NodeId>>>,
) -> Result<Layout, Refusal> {
    let current = topic.partition_count();
    match (count.saturating_sub(current), given) {
        (0, _) => Err(Refusal::new(
            ResponseError::InvalidPartitions,
            format!("the topic has {current} partitions, and can only gain more"),
        )),
        (added, None) => Ok(Layout::Counts {
            partitions: Some(added),
            replicas: Some(topic.replica_count()),
        }),
        (added, Some(given)) if given.len() == added => Ok(Layout::Given(given)),
        (added, Some(given)) => Err(Refusal::new(
            ResponseError::InvalidReplicaAssignment,
            format!("{added} partitions are added, but {} assigned", given.len()),
        )),
    }
}

fn check_count(name: &str, partitions: usize) -> Result<(), Refusal> {
    if !(1..=PARTITIONS_MAX).contains(&partitions) {
        return Err(Refusal::new(
            ResponseError::InvalidPartitions,
            format!("a topic has from 1 to {PARTITIONS_MAX} partitions"),
        ));
    }
    Ok(PartitionName::new(name, partitions as u32 - 1).map(drop)?)
}

fn check_replicas(nodes: &[NodeId], count: usize, known: &BTreeSet<NodeId>) -> Result<(), Refusal> {
    let problem = if nodes.is_empty() || nodes.len() != count {
        "every partition needs the same number of replicas, and at least one".to_owned()
    } else if let Some(node) = nodes.iter().find(|node| !known.contains(node)) {
        format!("node {node} has never been started")
    } else if BTreeSet::from_iter(nodes).len() < count {
        "a partition has a node twice".to_owned()
    } else {
        return Ok(());
    };
    Err(Refusal::new(
        ResponseError::InvalidReplicaAssignment,
        problem,
    ))
}
