//! The calls that work on any node: sends, readers, transactions, cursors and state machines.

mod atomic;
mod machines;
mod nodes;
mod reading;
mod sending;

use std::error::Error;
use std::thread;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use strandline_replicator::*;

use crate::harness::{eventually, id, ids, name, spec};

/// Node 1 leads nodes 2 and 3, and node 4 is no replica. Returns each node's handle, from index 0.
fn four_nodes(config: LogConfig) -> (LocalCluster, Vec<Partition>) {
    let cluster = LocalCluster::temporary(4).unwrap();
    let open = |node: &Replicator| {
        node.ensure_partition(spec(&[1, 2, 3]).config(config))
            .blocking()
    };
    let handles: Vec<_> = cluster.nodes().map(|node| open(node).unwrap()).collect();
    let is_ready = |status: &Status| status.leader == Some(id(1)) && status.isr.len() == 3;
    handles[0].wait_until(is_ready).blocking().unwrap();
    (cluster, handles)
}

fn one_node(config: LogConfig) -> (LocalCluster, Partition) {
    let cluster = LocalCluster::in_memory(1).unwrap();
    let partition = cluster
        .node(1)
        .create_partition(spec(&[1]).config(config))
        .blocking()
        .unwrap();
    (cluster, partition)
}

fn text(record: Record) -> String {
    String::from_utf8(record.value().unwrap().to_vec()).unwrap()
}

#[track_caller]
fn values(reader: ReaderBuilder) -> Vec<String> {
    reader
        .blocking()
        .unwrap()
        .into_iter()
        .map(|record| text(record.unwrap()))
        .collect()
}

fn numbers(range: impl Iterator<Item = u64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn send_all(partition: &Partition, values: &[String]) {
    let tickets = Vec::from_iter(values.iter().map(|value| partition.send(value)));
    tickets
        .into_iter()
        .for_each(|ticket| _ = ticket.blocking().unwrap());
}
