//! What the nodes hold and believe, found without a stock client.

use std::ops::ControlFlow;
use std::path::Path;

use strandline_engine::Codec;
use strandline_engine::inspect::Inspector;

use crate::harness::eventually;
use crate::processes::Processes;

pub const NODES: [i32; 3] = [1, 2, 3];

/// Each value in a node's copy of a partition, committed or not, with its batch's codec.
pub fn records_on_disk(node_dir: &Path, partition: &str) -> Vec<(Codec, String)> {
    // The node may be creating or cutting the log.
    eventually(|| {
        let mut records = Vec::new();
        let inspection = Inspector::new().read_log(node_dir.join(partition), |found| {
            for record in found.records() {
                let value = String::from_utf8(record.value().unwrap().to_vec()).unwrap();
                records.push((found.batch().header().codec(), value));
            }
            ControlFlow::Continue(())
        });
        match inspection {
            Ok(inspection) if inspection.is_sound() => Ok(records),
            other => Err(format!("{other:?}")),
        }
    })
}

pub fn values_on_disk(node_dir: &Path, partition: &str) -> Vec<String> {
    let records = records_on_disk(node_dir, partition);
    records.into_iter().map(|(_, value)| value).collect()
}

pub fn all_but(node: i32) -> [i32; 2] {
    [node % 3 + 1, (node + 1) % 3 + 1]
}

impl Processes {
    /// Each partition's leader, once just `nodes` are in every ISR and they all say the same.
    #[track_caller]
    pub fn leaders_once_in_sync(&self, topic: &str, nodes: &[i32]) -> Vec<i32> {
        eventually(|| {
            let views = nodes.iter().map(|&node| self.connect(node).topic(topic));
            let views = Vec::from_iter(views.map(|topic| topic.partitions));
            let leaders = views[0].iter().map_while(|partition| {
                let (leader, isr) = (partition.leader_id.0, &partition.isr_nodes);
                let is_whole = isr.len() == nodes.len() && isr.iter().all(|id| nodes.contains(id));
                (is_whole && nodes.contains(&leader)).then_some(leader)
            });
            let leaders = Vec::from_iter(leaders);
            let agree = views.iter().all(|view| *view == views[0]);
            match agree && !leaders.is_empty() && leaders.len() == views[0].len() {
                true => Ok(leaders),
                false => Err(views),
            }
        })
    }
}
