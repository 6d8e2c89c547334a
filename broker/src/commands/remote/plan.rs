//! Chooses which replicas move where. Nothing here does I/O, and one cluster always gets one plan.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, bail};
use strandline_engine::PartitionName;
use strandline_replicator::NodeId;

use crate::cluster::{Duty, KnownNode};

/// Each partition's replicas, the preferred leader first.
pub type Layout = BTreeMap<PartitionName, Vec<NodeId>>;

pub struct Planner<'a> {
    nodes: &'a [KnownNode],
    layout: Layout,
    replicas: Tally,
    leaders: Tally,
}

/// How many of something each node has, of each topic and in all.
#[derive(Default)]
struct Tally {
    by_topic: BTreeMap<String, BTreeMap<NodeId, i64>>,
    in_all: BTreeMap<NodeId, i64>,
}

impl Tally {
    fn count(&mut self, topic: &str, node: NodeId, change: i64) {
        *self
            .by_topic
            .entry(topic.to_owned())
            .or_default()
            .entry(node)
            .or_default() += change;
        *self.in_all.entry(node).or_default() += change;
    }

    fn of(&self, topic: &str, node: NodeId) -> (i64, i64) {
        let own = self.by_topic.get(topic).and_then(|nodes| nodes.get(&node));
        (
            own.copied().unwrap_or(0),
            self.in_all.get(&node).copied().unwrap_or(0),
        )
    }

    /// Whether moving one makes the topic more even, or else the cluster at no cost to the topic. So
    /// a series of such moves ends.
    fn is_evened_by(&self, topic: &str, from: NodeId, to: NodeId) -> bool {
        let (from, to) = (self.of(topic, from), self.of(topic, to));
        from.0 > to.0 + 1 || (from.0 > to.0 && from.1 > to.1 + 1)
    }
}

impl<'a> Planner<'a> {
    pub fn new(nodes: &'a [KnownNode], layout: Layout) -> Self {
        let (replicas, leaders) = Default::default();
        let mut planner = Self {
            nodes,
            layout: Layout::new(),
            replicas,
            leaders,
        };
        layout
            .into_iter()
            .for_each(|(name, nodes)| planner.set(&name, nodes));
        planner
    }

    pub fn into_layout(self) -> Layout {
        self.layout
    }

    /// Gives a partition so many replicas, none of them on a node that `is_leaving`.
    pub fn resize(
        &mut self,
        name: &PartitionName,
        count: usize,
        is_leaving: impl Fn(NodeId) -> bool,
    ) -> anyhow::Result<()> {
        let mut nodes = self.layout[name].clone();
        nodes.retain(|&node| !is_leaving(node));
        while nodes.len() > count {
            let cost = |&node: &NodeId| {
                let is_down = !self.node(node).is_some_and(|it| it.is_running);
                (
                    is_down,
                    self.rack_mates(node, &nodes),
                    self.replicas.of(name.topic(), node),
                )
            };
            let dearest = nodes.iter().copied().max_by_key(cost);
            nodes.retain(|&node| Some(node) != dearest);
        }
        while nodes.len() < count {
            let spare = self.takers(&nodes).filter(|&node| !is_leaving(node));
            let best = spare.min_by_key(|&node| {
                (
                    self.rack_mates(node, &nodes),
                    self.replicas.of(name.topic(), node),
                )
            });
            nodes.push(best.with_context(|| {
                format!("{name} needs {count} replicas, and too few running nodes can take one; start or add a node, or lower its replication factor")
            })?);
        }
        if nodes.is_empty() {
            bail!("{name} would have no replica");
        }
        self.set(name, nodes);
        Ok(())
    }

    /// Spreads the replicas of `names` over the racks and the running nodes, and then their leaders.
    pub fn spread(&mut self, names: &[PartitionName]) {
        for step in [Self::better_replicas, Self::better_leader] {
            let mut has_changed = true;
            while std::mem::take(&mut has_changed) {
                for name in names {
                    if let Some(nodes) = step(self, name) {
                        self.set(name, nodes);
                        has_changed = true;
                    }
                }
            }
        }
    }

    fn better_replicas(&self, name: &PartitionName) -> Option<Vec<NodeId>> {
        let (mut nodes, topic) = (self.layout[name].clone(), name.topic());
        // A node that is down keeps what it has, as it may be back in a moment.
        let givers = nodes
            .iter()
            .copied()
            .filter(|&node| self.node(node).is_some_and(|it| it.is_running));
        let pairs = givers.flat_map(|from| self.takers(&nodes).map(move |to| (from, to)));
        let gains = pairs.filter_map(|(from, to)| {
            let others = Vec::from_iter(nodes.iter().copied().filter(|&node| node != from));
            let racks = self
                .rack_mates(from, &others)
                .cmp(&self.rack_mates(to, &others));
            let helps =
                racks.is_gt() || (racks.is_eq() && self.replicas.is_evened_by(topic, from, to));
            let rank = (
                racks,
                Reverse(self.replicas.of(topic, to)),
                self.replicas.of(topic, from),
            );
            helps.then_some((rank, from, to))
        });
        let (_, from, to) = gains.max()?;
        *nodes.iter_mut().find(|node| **node == from)? = to;
        Some(nodes)
    }

    fn better_leader(&self, name: &PartitionName) -> Option<Vec<NodeId>> {
        let (mut nodes, topic) = (self.layout[name].clone(), name.topic());
        let running =
            (0..nodes.len()).filter(|&at| self.node(nodes[at]).is_some_and(|it| it.is_running));
        let best = running.min_by_key(|&at| self.leaders.of(topic, nodes[at]))?;
        self.leaders
            .is_evened_by(topic, nodes[0], nodes[best])
            .then(|| {
                nodes.swap(0, best);
                nodes
            })
    }

    fn node(&self, id: NodeId) -> Option<&KnownNode> {
        self.nodes.iter().find(|node| node.id == id)
    }

    /// The nodes that could be given a replica beside `replicas`.
    fn takers(&self, replicas: &[NodeId]) -> impl Iterator<Item = NodeId> {
        let fit = self
            .nodes
            .iter()
            .filter(|it| it.is_running && it.duty == Duty::Active);
        fit.map(|it| it.id).filter(|id| !replicas.contains(id))
    }

    /// How many of `others` are in the rack of `node`, itself apart.
    fn rack_mates(&self, node: NodeId, others: &[NodeId]) -> usize {
        let rack = |id| self.node(id).and_then(|it| it.rack.as_ref());
        others
            .iter()
            .filter(|&&other| other != node && rack(node).is_some() && rack(other) == rack(node))
            .count()
    }

    fn set(&mut self, name: &PartitionName, nodes: Vec<NodeId>) {
        let former = self
            .layout
            .insert(name.clone(), nodes.clone())
            .unwrap_or_default();
        for (nodes, change) in [(former, -1), (nodes, 1)] {
            nodes
                .iter()
                .for_each(|&node| self.replicas.count(name.topic(), node, change));
            (nodes.iter().take(1)).for_each(|&node| self.leaders.count(name.topic(), node, change));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// A node for each letter, which is its rack. One with a capital is down.
    fn nodes(racks: &str) -> Vec<KnownNode> {
        let node = |(id, rack): (u32, char)| KnownNode {
            id: NodeId::new(id),
            rack: (rack != '-').then(|| rack.to_ascii_lowercase().into()),
            is_running: !rack.is_uppercase(),
            duty: Duty::Active,
        };
        (1..).zip(racks.chars()).map(node).collect()
    }

    fn layout(topics: u32, partitions: u32, replicas: &[u32]) -> Layout {
        let name =
            |n: u32| PartitionName::new(&format!("t{}", n / partitions), n % partitions).unwrap();
        let nodes = Vec::from_iter(replicas.iter().copied().map(NodeId::new));
        (0..topics * partitions)
            .map(|n| (name(n), nodes.clone()))
            .collect()
    }

    fn spread(nodes: &[KnownNode], layout: &Layout) -> Layout {
        let mut planner = Planner::new(nodes, layout.clone());
        planner.spread(&Vec::from_iter(layout.keys().cloned()));
        planner.into_layout()
    }

    fn shares(layout: &Layout, first: usize) -> Vec<usize> {
        let mut shares = BTreeMap::<_, usize>::new();
        (layout.values().flat_map(|nodes| nodes.iter().take(first)))
            .for_each(|node| *shares.entry(node).or_default() += 1);
        shares.into_values().collect()
    }

    #[test]
    fn a_new_node_gets_its_share_and_no_more_is_copied() {
        for (topics, partitions) in [(1, 24), (24, 1), (3, 8)] {
            let (nodes, before) = (nodes("----"), layout(topics, partitions, &[1, 2, 3]));
            let after = spread(&nodes, &before);
            assert_eq!(
                (shares(&after, 3), shares(&after, 1)),
                (vec![18; 4], vec![6; 4])
            );
            let copied = after.values().flatten().filter(|node| node.get() == 4);
            assert_eq!(copied.count(), 18);
            assert!(
                after
                    .values()
                    .all(|nodes| BTreeSet::from_iter(nodes).len() == 3)
            );
            assert_eq!(spread(&nodes, &after), after);
        }
    }

    #[test]
    fn racks_come_before_evenness_and_a_node_that_is_down_is_left_as_it_is() {
        let after = spread(&nodes("aaab"), &layout(1, 12, &[1, 2]));
        assert_eq!(shares(&after, 2), [4, 4, 4, 12]);
        let after = spread(&nodes("aBcD"), &layout(1, 12, &[1, 2]));
        assert_eq!(shares(&after, 2), [6, 12, 6]);
    }

    #[test]
    fn a_partition_is_resized_over_the_racks_or_not_at_all() {
        let (nodes, before) = (nodes("aabC"), layout(1, 1, &[1]));
        let (name, mut planner) = (
            before.keys().next().unwrap(),
            Planner::new(&nodes, before.clone()),
        );
        let mut resize = |count, leaving| {
            let resized = planner.resize(name, count, |node| node.get() == leaving);
            resized
                .ok()
                .map(|()| Vec::from_iter(planner.layout[name].iter().map(|node| node.get())))
        };
        assert_eq!(resize(2, 0), Some(vec![1, 3]));
        assert_eq!(resize(3, 0), Some(vec![1, 3, 2]));
        assert_eq!([resize(4, 0), resize(3, 2)], [None, None]);
        assert_eq!(resize(2, 0), Some(vec![1, 3]));
        assert_eq!(resize(2, 1), Some(vec![3, 2]));
    }
}
