//! Where each partition belongs, and how far the store says that it is from that.

use anyhow::{Context, Result};
use strandline_engine::PartitionName;
use strandline_replicator::sim::{Key, decode_state};
use strandline_replicator::store::Change;

use crate::cluster::setup::{node_id, node_index};

pub const REPLICAS: usize = 3;
const TOPIC: &str = "scale";

#[derive(Clone, Copy, Default)]
struct State {
    leader: Option<usize>,
    /// For each replica, in order.
    in_sync: [bool; REPLICAS],
}

pub struct Census {
    nodes: usize,
    states: Vec<State>,
}

impl Census {
    pub fn new(nodes: usize, partitions: usize) -> Self {
        let states = vec![State::default(); partitions];
        Self { nodes, states }
    }

    pub fn name(partition: usize) -> Result<PartitionName> {
        Ok(PartitionName::new(TOPIC, partition.try_into()?)?)
    }

    /// The preferred leader is first. As in Kafka, the followers shift with each turn through the
    /// nodes, so that a node shares partitions with as many others as it can.
    pub fn replicas(&self, partition: usize) -> [usize; REPLICAS] {
        let (turn, first) = (partition / self.nodes, partition % self.nodes);
        let follower = |rank| (first + 1 + (turn + rank) % (self.nodes - 1)) % self.nodes;
        [first, follower(0), follower(1)]
    }

    pub fn held_by(&self, node: usize) -> Vec<usize> {
        let is_held = |&partition: &usize| self.replicas(partition).contains(&node);
        (0..self.states.len()).filter(is_held).collect()
    }

    pub fn leader(&self, partition: usize) -> Option<usize> {
        self.states[partition].leader
    }

    pub fn is_in_sync(&self, partition: usize, node: usize) -> bool {
        let mut replicas =
            (self.replicas(partition).into_iter()).zip(self.states[partition].in_sync);
        replicas.any(|replica| replica == (node, true))
    }

    /// Whether its preferred replica leads, and all are in sync.
    pub fn is_whole(&self, partition: usize) -> bool {
        let State { leader, in_sync } = self.states[partition];
        leader == Some(self.replicas(partition)[0]) && in_sync == [true; REPLICAS]
    }

    /// Returns the partition that has changed, if one has.
    pub fn note(&mut self, change: &Change) -> Result<Option<usize>> {
        let Some(Key::Partition(name)) = Key::parse(&change.key) else {
            return Ok(None);
        };
        let value = change.value.as_ref();
        let record = decode_state(value.with_context(|| format!("{name} was deleted"))?)?;
        let partition = name.index() as usize;
        self.states[partition] = State {
            leader: record.leader.map(|leader| node_index(leader.node)),
            in_sync: (self.replicas(partition)).map(|node| record.isr.contains(&node_id(node))),
        };
        Ok(Some(partition))
    }
}
