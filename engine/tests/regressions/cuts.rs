//! A cut below the high watermark that fails half way, while a reader has those bytes mapped.
//! Whatever finished it shortened the file in place, which is a `SIGBUS` for the reader.

use strandline_engine::sim::{Fault, SimDisk};
use strandline_engine::{Error, Offset, Records};

use crate::fixture::{Node, builder};

fn fail_a_cut_under_a_reader(disk: &SimDisk) -> (Node, Records) {
    let node = Node::open(disk, builder());
    node.append();
    node.append();
    node.wait(node.log.flush()).unwrap();
    let records = node.log.read(Offset::ZERO, usize::MAX).unwrap();
    disk.inject_on(Fault::NoSpace, ".log.tmp");
    node.wait(node.log.truncate_to(Offset::new(1))).unwrap_err();
    (node, records)
}

#[test]
fn salvage_finishes_it_in_a_new_file() {
    let disk = SimDisk::new(1);
    let (node, _records) = fail_a_cut_under_a_reader(&disk);
    node.wait(node.log.salvage()).unwrap();
    assert_eq!(node.end(), 1);
    assert_eq!(disk.violations(), []);
}

#[test]
fn recovery_waits_for_the_reader() {
    let disk = SimDisk::new(1);
    let (node, records) = fail_a_cut_under_a_reader(&disk);
    node.engine.close().unwrap_err();
    drop(node);
    let opened = builder().open_simulated(&disk, 2);
    assert!(matches!(opened, Err(Error::InUse { .. })), "{opened:?}");

    drop(records);
    assert_eq!(Node::open(&disk, builder()).end(), 1);
    assert_eq!(disk.violations(), []);
}
