//! Chooses the nodes for new partitions.

use std::collections::BTreeMap;

use strandline_replicator::NodeId;

use crate::cluster::Member;

/// How much one node has been given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub replicas: usize,
    leaders: usize,
}

#[derive(Debug, Default)]
pub struct Loads(BTreeMap<NodeId, Load>);

impl Loads {
    pub fn of<'a>(partitions: impl IntoIterator<Item = &'a Vec<NodeId>>) -> Self {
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

/// The replicas of one more partition of a topic, its leader first.
///
/// A partition's replicas go to as many racks as there are. Next it matters that the topic is
/// spread evenly, and then the cluster. Chance breaks ties, so that the partitions of a dead leader
/// do not all fall to one node.
pub fn place(
    members: &[Member],
    replicas: usize,
    (topic, cluster): (&Loads, &Loads),
    rng: &mut fastrand::Rng,
) -> Vec<NodeId> {
    let mut left: Vec<_> = members.iter().collect();
    rng.shuffle(&mut left);
    let mut chosen: Vec<&Member> = Vec::new();
    while chosen.len() < replicas {
        let cost = |member: &Member| {
            let (topic, cluster) = (topic.on(member.id), cluster.on(member.id));
            let shares_rack = |other: &&&Member| other.rack.is_some() && other.rack == member.rack;
            let crowding = match chosen.is_empty() {
                true => (topic.leaders, cluster.leaders),
                false => (chosen.iter().filter(shares_rack).count(), 0),
            };
            (crowding, topic.replicas, cluster.replicas)
        };
        let Some(best) = (0..left.len()).min_by_key(|&index| cost(left[index])) else {
            break;
        };
        chosen.push(left.remove(best));
    }
    chosen.iter().map(|member| member.id).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn members(racks: &str) -> Vec<Member> {
        let members = (1..).zip(racks.chars()).map(|(id, rack)| Member {
            id: NodeId::new(id),
            address: "host:1".parse().unwrap(),
            rack: (rack != '-').then(|| rack.into()),
        });
        members.collect()
    }

    #[test]
    fn leaders_are_even_and_replicas_take_every_rack() {
        for (seed, racks) in (0..).zip(["aabbcc", "aaaabc", "abcde", "aab"]) {
            let (members, mut loads) = (members(racks), Loads::default());
            let mut rng = fastrand::Rng::with_seed(seed);
            let rack_count = BTreeSet::from_iter(racks.chars()).len();
            for _ in 0..members.len() * 4 {
                let nodes = place(&members, 3, (&loads, &loads), &mut rng);
                let used = nodes.iter().map(|id| &members[id.get() as usize - 1].rack);
                assert_eq!(BTreeSet::from_iter(used).len(), rack_count.min(3));
                assert_eq!(BTreeSet::from_iter(&nodes).len(), 3);
                loads.add(&nodes);
            }
            assert!(members.iter().all(|node| loads.on(node.id).leaders == 4));
        }
    }

    #[test]
    fn topics_of_one_partition_are_spread_too() {
        let (members, mut cluster) = (members("-----"), Loads::default());
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..50 {
            let nodes = place(&members, 2, (&Loads::default(), &cluster), &mut rng);
            cluster.add(&nodes);
        }
        for load in members.iter().map(|node| cluster.on(node.id)) {
            assert_eq!(load.leaders, 10);
            assert!((19..=21).contains(&load.replicas), "{cluster:?}");
        }
    }
}
