//! The figures of each copy of a partition that a node holds.

use std::collections::BTreeMap;

use strandline_engine::Log;
use strandline_replicator::{Partition, Role, Standing, Status};

use super::Watched;
use super::page::Page;

/// One node's copies, at one moment.
pub struct Replicas {
    held: Vec<Replica>,
}

struct Replica {
    partition: Partition,
    status: Status,
    is_damaged: bool,
    size_bytes: u64,
}

type Gauge = (&'static str, &'static str, fn(&Replica) -> Option<u64>);

const GAUGES: [Gauge; 4] = [
    (
        "replica_log_end_offset",
        "The log end offset (LEO) of this node's replica.",
        |replica| Some(replica.status.bounds?.end.get()),
    ),
    (
        "replica_high_watermark_offset",
        "The high watermark (HW) of this node's replica.",
        |replica| Some(replica.status.bounds?.high_watermark.get()),
    ),
    (
        "replica_damaged",
        "1 for each damaged replica. Sound ones have no sample.",
        |replica| replica.is_damaged.then_some(1),
    ),
    (
        "partition_in_sync_replicas",
        "The size of the ISR. Only the leader has a sample.",
        |Replica { status, .. }| (status.role == Role::Leader).then_some(status.isr.len() as u64),
    ),
];

impl Replicas {
    pub fn of(node: &Watched) -> Self {
        let held =
            (node.broker.replicator().hosted_partitions().into_iter()).filter_map(|partition| {
                let status = partition.status().ok()?;
                let is_damaged = match status.standing {
                    Standing::NotReplica => return None,
                    Standing::Repairing | Standing::Withheld | Standing::Halted(_) => true,
                    _ => node.engine.log(partition.name()).is_some_and(has_damage),
                };
                Some(Replica {
                    size_bytes: node
                        .engine
                        .log(partition.name())
                        .map_or(0, |log| log.size_bytes()),
                    partition,
                    status,
                    is_damaged,
                })
            });
        Self {
            held: held.collect(),
        }
    }

    pub fn damaged(&self) -> u64 {
        self.held.iter().filter(|held| held.is_damaged).count() as u64
    }
}

/// A last copy goes on serving around bad bytes, and so keeps its standing.
fn has_damage(log: Log) -> bool {
    log.health().damage.is_some()
}

pub fn write_topics(page: &mut Page, nodes: &[Watched], replicas: &[Replicas]) {
    let sizes = nodes
        .iter()
        .zip(replicas)
        .flat_map(|(node, Replicas { held })| {
            let mut sizes = BTreeMap::<_, u64>::new();
            held.iter().for_each(|it| {
                *sizes.entry(it.partition.name().topic()).or_default() += it.size_bytes
            });
            sizes
                .into_iter()
                .map(|(topic, bytes)| (node.labels([("topic", &topic)]), bytes))
        });
    page.numbers(
        "topic_size_bytes",
        "The size of this node's replicas of a topic's partitions.",
        sizes,
    );
}

pub fn write(page: &mut Page, nodes: &[Watched], replicas: &[Replicas]) {
    let labelled = nodes
        .iter()
        .zip(replicas)
        .flat_map(|(node, Replicas { held })| {
            held.iter().map(move |replica| {
                let name = replica.partition.name();
                (
                    node.labels([("topic", &name.topic()), ("partition", &name.index())]),
                    replica,
                )
            })
        });
    let labelled: Vec<_> = labelled.collect();
    for (name, help, read) in GAUGES {
        page.numbers(
            name,
            help,
            labelled
                .iter()
                .filter_map(|(labels, it)| read(it).map(|value| (labels.clone(), value))),
        );
    }

    let lags = labelled
        .iter()
        .flat_map(|(labels, Replica { status, .. })| {
            status.followers.iter().filter_map(move |follower| {
                let lag = status
                    .bounds?
                    .end
                    .get()
                    .saturating_sub(follower.acked?.get());
                Some((
                    [&labels[..], &[("follower", follower.node.to_string())]].concat(),
                    lag,
                ))
            })
        });
    let help = "Offsets of the leader's log that a connected follower has yet to acknowledge.";
    page.numbers("follower_lag_offsets", help, lags);
}
