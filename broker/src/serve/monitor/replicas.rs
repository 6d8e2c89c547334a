//! The figures of each copy of a partition that a node holds.

use strandline_engine::Log;
use strandline_replicator::{NodeId, Partition, Role, Standing, Status};

use super::Watched;
use super::exposition::{Kind, Page};

/// One node's copies, at one moment.
pub struct Replicas {
    node: NodeId,
    held: Vec<Replica>,
}

struct Replica {
    partition: Partition,
    status: Status,
    is_damaged: bool,
}

type Gauge = (&'static str, &'static str, fn(&Replica) -> Option<u64>);

const GAUGES: [Gauge; 4] = [
    (
        "replica_log_end_offset",
        "The log end offset (LEO) of this node's copy.",
        |replica| Some(replica.status.bounds?.end.get()),
    ),
    (
        "replica_high_watermark_offset",
        "The high watermark (HW) of this node's copy.",
        |replica| Some(replica.status.bounds?.high_watermark.get()),
    ),
    (
        "replica_damaged",
        "1 for each damaged copy. Sound ones have no sample.",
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
        let held = (node.replicator.hosted_partitions().into_iter()).filter_map(|partition| {
            let status = partition.status().ok()?;
            let is_damaged = match status.standing {
                Standing::NotReplica => return None,
                Standing::Repairing | Standing::Withheld | Standing::Halted(_) => true,
                _ => node.engine.log(partition.name()).is_some_and(has_damage),
            };
            Some(Replica {
                partition,
                status,
                is_damaged,
            })
        });
        Self {
            node: node.replicator.id(),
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

pub fn write(page: &mut Page, nodes: &[Replicas]) {
    let labelled = nodes.iter().flat_map(|Replicas { node, held }| {
        held.iter().map(move |replica| {
            let name = replica.partition.name();
            let (topic, index) = (name.topic(), name.index());
            let labels = format!("node=\"{node}\",topic=\"{topic}\",partition=\"{index}\"");
            (labels, replica)
        })
    });
    let labelled: Vec<_> = labelled.collect();
    for (name, help, read) in GAUGES {
        let mut family = page.family(name, Kind::Gauge, help);
        for (labels, replica) in &labelled {
            if let Some(value) = read(replica) {
                family.sample(labels, value);
            }
        }
    }

    let help = "Offsets of the leader's log that a connected follower has yet to acknowledge.";
    let mut family = page.family("follower_lag_offsets", Kind::Gauge, help);
    for (labels, Replica { status, .. }) in &labelled {
        for follower in &status.followers {
            if let Some((bounds, acked)) = status.bounds.zip(follower.acked) {
                let lag = bounds.end.get().saturating_sub(acked.get());
                family.sample(&format!("{labels},follower=\"{}\"", follower.node), lag);
            }
        }
    }
}
