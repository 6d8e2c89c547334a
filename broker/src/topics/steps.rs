//! Compares partitions with their topic.

use std::collections::BTreeMap;
use std::ops::Range;

use strandline_engine::{LogConfig, PartitionName};
use strandline_replicator::{NodeId, Partition, PartitionSpec, Replicator, Status};

use super::restore_command;
use super::topic::{Topic, TopicEntry, is_of_a_topic};
use crate::settings::{ClusterDefaults, Resolved};

/// Some partition names of a topic, and the partition that has each.
pub type Found = Vec<(PartitionName, Option<Partition>)>;

/// A way in which a partition differs from its topic.
pub enum Step {
    Create(PartitionSpec),
    Delete(Partition),
    Reconfigure(Partition, LogConfig),
    SetMinIsr(Partition, u32),
    SetUncleanElections(Partition, bool),
    Reassign(Partition, Vec<NodeId>),
    /// Only an operator can help, for this reason.
    Obstructed(PartitionName, String),
}

pub fn find(replicator: &Replicator, name: &str, indexes: Range<usize>) -> Found {
    let names = indexes.filter_map(|index| PartitionName::new(name, index as u32).ok());
    let found = names.map(|name| {
        let partition = replicator.partition(&name).ok();
        (name, partition)
    });
    found.collect()
}

/// What each of the partitions `found` needs next.
pub fn steps(
    found: &Found,
    entry: &TopicEntry,
    defaults: &ClusterDefaults,
) -> impl Iterator<Item = Step> {
    // The min ISR depends on the partition's own replicas, and resolving is too slow to do for each.
    let mut by_replicas = BTreeMap::new();
    found.iter().filter_map(move |(name, partition)| {
        let obstructed = |why| Some(Step::Obstructed(name.clone(), why));
        let topic = entry.topic();
        let assigned = topic.and_then(|it| Some((it, it.assignment.get(name.index() as usize)?)));
        if let Some(partition) = partition {
            let log = partition.log_id();
            if entry.is_deleted(log) {
                return Some(Step::Delete(partition.clone()));
            } else if !is_of_a_topic(log) {
                return assigned.and(obstructed(
                    "a partition that no broker made has its name".into(),
                ));
            } else if entry.has_lost(log) || assigned.is_none() {
                return obstructed(explain_lost(name.topic(), topic.is_some()));
            }
        }
        let (topic, replicas) = assigned?;
        let status = partition.as_ref().map(Partition::status).transpose().ok()?;
        let count = status
            .as_ref()
            .map_or(replicas.len(), |it| it.replicas.len());
        let resolve = || topic.settings.resolve(defaults, count);
        match (
            by_replicas.entry(count).or_insert_with(resolve),
            partition.clone().zip(status),
        ) {
            (Err(error), _) => obstructed(format!("its topic's settings are not valid: {error}")),
            (Ok(resolved), Some(found)) => adjustment(found, topic, replicas, *resolved),
            (Ok(resolved), None) => Some(Step::Create(
                PartitionSpec::new(name.clone(), replicas.iter().copied())
                    .log_id(topic.fresh_log_id())
                    .config(resolved.log.replaces_deleted(topic.replaces_deleted()))
                    .min_isr(resolved.min_isr)
                    .unclean_elections(resolved.unclean_elections),
            )),
        }
    })
}

/// Says what to do about logs that their topic's key does not account for.
pub fn explain_lost(name: &str, is_name_taken: bool) -> String {
    let command = restore_command(name);
    match is_name_taken {
        false => format!(
            "topic {name} has logs, but the metadata store has no record of it or of its deletion; \
             the logs are kept, and `{command}` brings the topic back"
        ),
        true => format!(
            "the key kafka/topics/{name} does not account for a log of that topic, so it may be out \
             of date; the log is kept, and to serve it, remove the key and run `{command}`"
        ),
    }
}

fn adjustment(
    (partition, status): (Partition, Status),
    topic: &Topic,
    assigned: &[NodeId],
    resolved: Resolved,
) -> Option<Step> {
    let replicas = status.replicas.len();
    let Resolved {
        log,
        min_isr,
        unclean_elections,
    } = resolved;
    // A log is told this when it is created, and knows it even if the topic's key has been rebuilt.
    let log = log.replaces_deleted(status.config.get_replaces_deleted());
    if status.config != log {
        Some(Step::Reconfigure(partition, log))
    } else if status.unclean_elections != unclean_elections {
        Some(Step::SetUncleanElections(partition, unclean_elections))
    } else if status.moving_to.is_some() {
        // Its end is an event, and the rest waits for that.
        None
    } else if replicas < assigned.len() && topic.gains_replicas {
        Some(Step::Reassign(partition, assigned.to_vec()))
    } else if status.min_isr != replicas.min(min_isr as usize) {
        Some(Step::SetMinIsr(partition, min_isr))
    } else {
        None
    }
}
