//! Recoveries that give up on a log, one after another.

use strandline_engine::sim::{Fault, SimDisk};

use crate::fixture::{FIRST_SEGMENT, Node, builder};

const SAVED: &str = "/data/strandline.saved-1";

/// A log with no entries to save was checked against the file of those that it had before.
#[test]
fn entries_that_were_replayed_do_not_spoil_the_next_recovery() {
    let disk = SimDisk::new(1);
    Node::open(&disk, builder()).append();
    disk.lose_power();
    disk.inject_on(Fault::FailedWrite, ".log");
    assert!(Node::open(&disk, builder()).log.health().offline.is_some());
    let saved = disk.read(SAVED).unwrap();

    disk.lose_power();
    Node::open(&disk, builder()).engine.close().unwrap();
    // As if its removal had been lost.
    disk.write(SAVED, &saved).unwrap();
    let segment = disk.read(FIRST_SEGMENT).unwrap();
    disk.truncate(FIRST_SEGMENT, 0).unwrap();
    assert!(Node::open(&disk, builder()).log.health().offline.is_some());

    disk.write(FIRST_SEGMENT, &segment).unwrap();
    let node = Node::open(&disk, builder());
    assert!(node.log.health().offline.is_none());
    assert_eq!(node.end(), 1);
}
