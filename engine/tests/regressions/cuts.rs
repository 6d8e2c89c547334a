//! Cuts that fail half way, or meet a reader.

use std::time::Duration;

use strandline_engine::sim::{Fault, SimDisk};
use strandline_engine::{Error, Offset, ReadMode, Records};

use crate::fixture::{Node, builder};

/// Whatever finished such a cut shortened the file in place, which is a `SIGBUS` for the reader.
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

/// Each checkpoint of the failed log took its error for a new shortage, and paused all upkeep.
#[test]
fn one_that_lacked_a_descriptor_holds_up_nothing_later() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder().checkpoint_interval(Duration::ZERO));
    node.append();
    node.append();
    disk.inject_on(Fault::TooManyOpenFiles, ".log.tmp");
    node.wait(node.log.truncate_to(Offset::new(1))).unwrap_err();
    node.wait(node.log.salvage()).unwrap();
}

/// An engine that maps nothing cut in place, though the engine before it had.
#[test]
fn a_view_from_before_a_change_of_read_mode_is_spared() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    node.append();
    node.wait(node.log.flush()).unwrap();
    let _records = node.log.read(Offset::ZERO, 1).unwrap();
    node.engine.close().unwrap();

    let node = Node::open(&disk, builder().read_mode(ReadMode::Copied));
    node.wait(node.log.truncate_to(Offset::ZERO)).unwrap();
    assert_eq!(disk.violations(), []);
}
