//! A directory's sync failed for something that can be done without. That took the one report of
//! the error, and a later sync vouched for a new segment's name.

use std::time::Duration;

use strandline_engine::sim::{Fault, SimDisk};
use strandline_engine::{Batch, Cleanup, Epoch, Marker};

use crate::fixture::{Node, builder};

fn keyed() -> strandline_engine::BatchBuilder {
    Batch::builder().record(Some(b"k"), Some(b"v"))
}

fn append(node: &Node, batch: Batch) {
    node.wait(node.log.try_submit(&batch).unwrap()).unwrap();
}

/// Fails the next sync of the log's directory, which `act` must bring about.
fn check_fails_the_log(disk: &SimDisk, node: Node, act: impl FnOnce(&Node)) {
    let end = node.end();
    disk.inject_on(Fault::FailedSync, "a-0");
    act(&node);
    assert_eq!(disk.fault_count(Fault::FailedSync), 1);
    assert!(node.log.health().offline.is_some());
    disk.lose_power();
    drop(node);
    assert_eq!(Node::open(disk, builder()).end(), end);
}

#[test]
fn for_an_index() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    let config = node.log.config().index_interval_bytes(0);
    node.wait(node.log.reconfigure(config)).unwrap();
    (0..3).for_each(|_| node.append());
    check_fails_the_log(&disk, node, |node| {
        // A cut stores the indexes first, and must not bring the log back.
        node.wait(node.log.truncate_to(strandline_engine::Offset::new(1)))
            .unwrap_err();
    });
}

#[test]
fn for_an_index_of_aborts() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    // In one round, so that no checkpoint comes before the flush.
    for sequence in 0..64 {
        let batch = keyed().producer(1, 0, sequence).transactional(true);
        for batch in [
            batch.build().unwrap(),
            Batch::marker(Marker::abort(1, 0, 0)),
        ] {
            drop(node.log.try_submit(&batch).unwrap());
        }
    }
    check_fails_the_log(&disk, node, |node| {
        node.wait(node.log.flush()).unwrap_err();
    });
}

#[test]
fn for_kafkas_file_of_epochs() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    node.log.begin_epoch(Epoch::new(1)).unwrap();
    node.append();
    check_fails_the_log(&disk, node, |node| {
        for seconds in [10, 20] {
            while node.engine.step_upkeep(Duration::from_secs(seconds)) {}
        }
    });
}

#[test]
fn for_the_drafts_of_a_compaction() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    let config = node.log.config().cleanup(Cleanup::Compact);
    node.wait(node.log.reconfigure(config)).unwrap();
    (0..2).for_each(|_| append(&node, keyed().build().unwrap()));
    node.wait(node.log.roll()).unwrap();
    check_fails_the_log(&disk, node, |node| {
        let mut maintained = node.engine.maintain();
        while node.engine.step_upkeep(Duration::ZERO) | node.engine.step_compaction() {}
        maintained.try_take().unwrap().unwrap_err();
    });
}
