//! Asks every running node about its own replicas, and puts the answers together.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::thread;

use anyhow::{anyhow, ensure};
use strandline_engine::PartitionName;
use strandline_replicator::NodeId;

use super::connection::Dialler;
use crate::settings::Address;
use crate::stderr::say;
use crate::wire::operator::{Order, PartitionView, ReplicaView, Selection, Standing, View};

const NODES_AT_ONCE: usize = 32;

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
        for nodes in others.chunks(NODES_AT_ONCE) {
            let views = thread::scope(|scope| {
                let ask = |address| scope.spawn(move || view(dialler, address, selection, true));
                let threads = Vec::from_iter(nodes.iter().map(|(_, address)| ask(address)));
                let joined = threads.into_iter().map(|thread| thread.join());
                Vec::from_iter(joined.map(|view| view.unwrap_or_else(|panic| resume_unwind(panic))))
            });
            for ((id, address), view) in nodes.iter().zip(views) {
                survey.add(*id, address.clone(), view);
            }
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
