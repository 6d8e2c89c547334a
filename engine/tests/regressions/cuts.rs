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
    node.engine.close().unwrap();
    // Now they are not in the cache.
    let node = Node::open(disk, builder());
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
    node.engine.close().unwrap();
    let node = Node::open(&disk, builder());
    let _records = node.log.read(Offset::ZERO, 1).unwrap();
    node.engine.close().unwrap();

    let node = Node::open(&disk, builder().read_mode(ReadMode::Copied));
    node.wait(node.log.truncate_to(Offset::ZERO)).unwrap();
    assert_eq!(disk.violations(), []);
}

#[test]
fn a_journalled_segment_does_not_vouch_for_a_missing_one_before_it() {
    use strandline_engine::{LogConfig, NewLog};

    let disk = SimDisk::new(1);
    let (engine, _) = builder()
        .direct_sync_bytes(4000)
        .open_simulated(&disk, 1)
        .unwrap();
    let config = LogConfig::default().segment_bytes(4400);
    let _created = engine.create_log(NewLog::new(crate::fixture::name()).config(config));
    while engine.step_upkeep(std::time::Duration::ZERO) {}
    let log = engine.logs().remove(0);
    let node = Node { engine, log };
    node.append();
    node.wait(node.log.flush()).unwrap();
    node.append_large();
    node.append();
    let metrics = node.engine.metrics();
    assert_eq!((metrics.direct_syncs, metrics.journal_writes), (1, 2));
    disk.crash_process();
    let first = crate::fixture::batch().bytes().len() as u64;
    disk.truncate(crate::fixture::FIRST_SEGMENT, first).unwrap();

    let node = Node::open(&disk, builder());
    assert_eq!(node.end(), 1, "the hole was taken for a gap");
    assert!(node.log.health().loss.is_some());
}
