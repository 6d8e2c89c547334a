//! Asks every running node about its own replicas, and puts the answers together.

use std::collections::BTreeMap;

use anyhow::{anyhow, ensure};
use strandline_engine::PartitionName;
use strandline_replicator::{NodeId, Reach};

use super::connection::{Dialler, in_parallel};
use crate::settings::Address;
use crate::stderr::say;
use crate::wire::operator::{Order, PartitionView, ReplicaView, Selection, Standing, View};

pub struct Survey {
    pub cluster_id: String,
    /// The running nodes.
    pub nodes: BTreeMap<NodeId, Node>,
    pub partitions: BTreeMap<PartitionName, Partition>,
}

pub struct Node {
    pub address: Address,
    pub is_reachable: bool,
}

pub struct Partition {
    /// The latest that any node has.
    pub record: PartitionView,
    /// What each node that answered says of its own copy.
    answers: BTreeMap<NodeId, ReplicaView>,
}

impl Survey {
    /// Fails only if no bootstrap server answers. Another node that does not gets a warning.
    pub fn take(dialler: &Dialler, selection: &Selection) -> anyhow::Result<Self> {
        let (address, first) = dialler.ask_first(|it| view(dialler, it, selection, false))?;
        let others = first.running.iter().filter(|(id, _)| **id != first.node);
        let others: Vec<(NodeId, Address)> = others
            .filter_map(|(&id, address)| Some((id, address.parse().ok()?)))
            .collect();
        let mut survey = Self {
            cluster_id: first.cluster_id.clone(),
            nodes: BTreeMap::new(),
            partitions: BTreeMap::new(),
        };
        survey.add(first.node, address, Ok(first));
        let views = in_parallel(&others, |(_, address)| {
            view(dialler, address, selection, true)
        });
        for ((id, address), view) in others.into_iter().zip(views) {
            survey.add(id, address, view);
        }
        Ok(survey)
    }

    /// How one replica of a partition stands, as far as that is known.
    pub fn replica(&self, partition: &Partition, node: NodeId) -> ReplicaView {
        let unheard = || ReplicaView {
            standing: match self.nodes.get(&node).map(|node| node.is_reachable) {
                None => Standing::Down,
                Some(false) => Standing::Unreachable,
                // It has yet to hear that it is a replica.
                Some(true) => Standing::Preparing,
            },
            problem: None,
            log: None,
        };
        partition
            .answers
            .get(&node)
            .cloned()
            .unwrap_or_else(unheard)
    }

    /// The running replica to elect: one that is known to be complete, or else the one whose log
    /// goes furthest. Of equals, it is a sound one before a damaged one, and then the first.
    pub fn best_replica(&self, partition: &Partition) -> Option<NodeId> {
        let record = &partition.record;
        let candidates = record.replicas.iter().filter_map(|&node| {
            let replica = self.replica(partition, node);
            let is_sound = replica.standing == Standing::Trusted;
            // A leader that waits shows that being electable proves nothing yet.
            let is_complete = is_sound && record.is_electable(node) && record.leader.is_none();
            let reach = replica.log.and_then(|log| log.reach);
            let reach = reach.map_or_else(Reach::default, |(epoch, end)| Reach { epoch, end });
            (replica.standing.can_be_forced()).then_some((node, is_complete, reach, is_sound))
        });
        let best = candidates.reduce(|best, other| {
            let rank = |(_, is_complete, reach, is_sound): (_, _, Reach, _), rival| {
                (is_complete, reach.outranks(rival), is_sound)
            };
            match rank(other, best.2) > rank(best, other.2) {
                true => other,
                false => best,
            }
        });
        best.map(|(node, ..)| node)
    }

    fn add(&mut self, id: NodeId, address: Address, view: anyhow::Result<View>) {
        let view = view.and_then(|view| {
            let is_meant = view.node == id && view.cluster_id == self.cluster_id;
            ensure!(is_meant, "another node answers there");
            Ok(view)
        });
        if let Err(error) = &view {
            say(format_args!(
                "warning: cannot ask node {id} at {address}: {error:#}"
            ));
        }
        let is_reachable = view.is_ok();
        self.nodes.insert(
            id,
            Node {
                address,
                is_reachable,
            },
        );
        for seen in view.into_iter().flat_map(|view| view.partitions) {
            let partition = self.partitions.entry(seen.name.clone());
            let partition = partition.or_insert_with(|| Partition {
                record: seen.clone(),
                answers: BTreeMap::new(),
            });
            partition.answers.insert(id, seen.own.clone());
            // A node names itself as the leader only once it serves.
            let is_later = seen.version > partition.record.version
                || (seen.version == partition.record.version && seen.leader == Some(id));
            if is_later {
                partition.record = seen;
            }
        }
    }
}

fn view(
    dialler: &Dialler,
    address: &Address,
    selection: &Selection,
    only_replicas: bool,
) -> anyhow::Result<View> {
    let (mut connection, mut partitions) = (dialler.dial(address)?, Vec::<PartitionView>::new());
    loop {
        let last = |partitions: &[PartitionView]| partitions.last().map(|last| last.name.clone());
        let after = last(&partitions);
        let page = connection.ask::<View>(&Order::Describe {
            selection: selection.clone(),
            only_replicas,
            after: after.clone(),
        })?;
        let mut page = page.map_err(|refusal| anyhow!(refusal))?;
        partitions.append(&mut page.partitions);
        if !page.has_more {
            return Ok(View { partitions, ..page });
        }
        ensure!(
            last(&partitions) > after,
            "its list of partitions does not advance"
        );
    }
}
