//! Chooses the nodes for new partitions.

use std::collections::BTreeMap;

use strandline_replicator::NodeId;

use crate::cluster::KnownNode;

/// How much one node has been given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub replicas: usize,
    leaders: usize,
}

#[derive(Debug, Default)]
pub struct Loads(BTreeMap<NodeId, Load>);

impl Loads {
    pub fn of<'a>(partitions: impl IntoIterator<Item = &'a [NodeId]>) -> Self {
        let mut loads = Self::default();
        partitions.into_iter().for_each(|nodes| loads.add(nodes));
        loads
    }

    pub fn add(&mut self, replicas: &[NodeId]) {
        for (rank, &node) in replicas.iter().enumerate() {
            let load = self.0.entry(node).or_default();
            load.replicas += 1;
            load.leaders += usize::from(rank == 0);
        }
    }

    pub fn on(&self, node: NodeId) -> Load {
        self.0.get(&node).copied().unwrap_or_default()
    }
}

/// The replicas of one more partition of a topic, its leader first, or those that a partition
/// has been `given` and some more.
///
/// A node that is down is taken only for want of others, and never to lead. Within that, a
/// partition's replicas go to as many racks as there are. Next it matters that the topic is spread
/// evenly, and then the cluster. Chance breaks ties, so that the partitions of a dead leader do not
/// all fall to one node.
pub fn place(
    known: &[KnownNode],
    given: &[NodeId],
    replicas: usize,
    (topic, cluster): (&Loads, &Loads),
    rng: &mut fastrand::Rng,
) -> Vec<NodeId> {
    let mut chosen = given.to_vec();
    let (mut taken, mut left): (Vec<_>, Vec<_>) =
        known.iter().partition(|node| given.contains(&node.id));
    rng.shuffle(&mut left);
    while chosen.len() < replicas {
        let cost = |node: &KnownNode| {
            let (topic, cluster) = (topic.on(node.id), cluster.on(node.id));
            let shares_rack = |other: &&&KnownNode| other.rack.is_some() && other.rack == node.rack;
            let crowding = match chosen.is_empty() {
                true => (topic.leaders, cluster.leaders),
                false => (taken.iter().filter(shares_rack).count(), 0),
            };
            (!node.is_running, crowding, topic.replicas, cluster.replicas)
        };
        let Some(best) = (0..left.len()).min_by_key(|&index| cost(left[index])) else {
            break;
        };
        chosen.push(left[best].id);
        taken.push(left.remove(best));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn known(racks: &str) -> Vec<KnownNode> {
        let known = (1..).zip(racks.chars()).map(|(id, rack)| KnownNode {
            id: NodeId::new(id),
            rack: (rack != '-').then(|| rack.into()),
            is_running: true,
            duty: Default::default(),
        });
        known.collect()
    }

    #[test]
    fn leaders_are_even_and_replicas_take_every_rack() {
        for (seed, racks) in (0..).zip(["aabbcc", "aaaabc", "abcde", "aab"]) {
            let (known, mut loads) = (known(racks), Loads::default());
            let mut rng = fastrand::Rng::with_seed(seed);
            let rack_count = BTreeSet::from_iter(racks.chars()).len();
            for _ in 0..known.len() * 4 {
                let nodes = place(&known, &[], 3, (&loads, &loads), &mut rng);
                let used = nodes.iter().map(|id| &known[id.get() as usize - 1].rack);
                assert_eq!(BTreeSet::from_iter(used).len(), rack_count.min(3));
                assert_eq!(BTreeSet::from_iter(&nodes).len(), 3);
                loads.add(&nodes);
            }
            assert!(known.iter().all(|node| loads.on(node.id).leaders == 4));
        }
    }

    #[test]
    fn topics_of_one_partition_are_spread_too() {
        let (known, mut cluster) = (known("-----"), Loads::default());
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..50 {
            let nodes = place(&known, &[], 2, (&Loads::default(), &cluster), &mut rng);
            cluster.add(&nodes);
        }
        for load in known.iter().map(|node| cluster.on(node.id)) {
            assert_eq!(load.leaders, 10);
            assert!((19..=21).contains(&load.replicas), "{cluster:?}");
        }
    }
}
