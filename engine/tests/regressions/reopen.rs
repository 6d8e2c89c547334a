//! A passing I/O error is no loss.

use std::time::Duration;

use strandline_engine::sim::{Fault, SimDisk, Unsynced};
use strandline_engine::{Durability, Error, Flaw, Loss, Offset, ReadMode};

use crate::fixture::{FIRST_SEGMENT, Node, batch, builder};

/// Three appends are acknowledged, and a flush of them has failed.
fn failed(disk: &SimDisk, durability: Durability, fault: Fault) -> Node {
    let node = Node::open(disk, builder().durability(durability));
    (0..3).for_each(|_| node.append());
    disk.inject_on(fault, ".log");
    assert!(node.wait(node.log.flush()).is_err());
    assert!(node.log.health().offline.is_some());
    node
}

fn assert_whole(node: &Node, end: u64) {
    let records = node.log.read(Offset::ZERO, usize::MAX).unwrap();
    assert_eq!((records.next_offset().get(), node.end()), (end, end));
    assert_eq!(node.log.health().loss, None);
}

#[test]
fn a_log_whose_write_or_sync_has_failed_comes_back_whole_and_durable() {
    for (durability, fault) in [
        (Durability::Fsync, Fault::FailedWrite),
        (Durability::Fsync, Fault::FailedSync),
        (Durability::PageCache, Fault::FailedSync),
    ] {
        let disk = SimDisk::new(1);
        let node = failed(&disk, durability, fault);
        disk.inject_on(fault, ".log");
        assert!(node.wait(node.log.reopen()).is_err());
        node.wait(node.log.reopen()).unwrap();
        assert_whole(&node, 3);
        node.append();
        node.engine.close().unwrap();
        disk.lose_power_with(Unsynced::Lost);
        assert_whole(&Node::open(&disk, builder()), 4);
    }
}

#[test]
fn a_power_cut_at_any_step_of_it_loses_nothing() {
    let disk = SimDisk::new(1);
    let node = failed(&disk, Durability::Fsync, Fault::FailedSync);
    disk.keep_crash_points(1.0);
    node.wait(node.log.reopen()).unwrap();
    let points = disk.take_crash_points();
    assert!(points.len() > 3);
    for disk in points {
        disk.lose_power();
        assert_whole(&Node::open(&disk, builder()), 3);
    }
}

#[test]
fn a_torn_append_that_was_never_acknowledged_is_no_loss() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder().direct_sync_bytes(1));
    node.append();
    disk.inject_on(Fault::FailedSync, ".log");
    assert!(node.wait(node.log.try_submit(&batch()).unwrap()).is_err());
    let position = batch().bytes().len() as u64 + 100;
    disk.flip_bit(FIRST_SEGMENT, position, 0).unwrap();
    node.wait(node.log.reopen()).unwrap();
    assert_whole(&node, 1);
}

#[test]
fn what_was_acknowledged_and_is_gone_is_noted() {
    let disk = SimDisk::new(1);
    let node = failed(&disk, Durability::PageCache, Fault::FailedSync);
    let len = batch().bytes().len() as u64;
    disk.truncate(FIRST_SEGMENT, len).unwrap();
    node.wait(node.log.reopen()).unwrap();
    assert_eq!((node.end(), node.log.health().loss), (1, Some(Loss::Worse)));
}

#[test]
fn a_log_that_could_not_be_opened_is_judged_as_the_opening_would_have() {
    for is_torn in [false, true] {
        let disk = SimDisk::new(1);
        let node = Node::open(&disk, builder());
        (0..3).for_each(|_| node.append());
        disk.lose_power_with(Unsynced::Lost);
        if is_torn {
            let end = 3 * batch().bytes().len() as u64;
            disk.overwrite(FIRST_SEGMENT, end, &[9; 70]).unwrap();
        }
        disk.inject_on(Fault::FailedWrite, ".log");
        let node = Node::open(&disk, builder());
        assert!(node.log.health().offline.is_some());
        node.wait(node.log.reopen()).unwrap();
        let expected = (3, is_torn.then_some(Loss::Torn));
        assert_eq!((node.end(), node.log.health().loss), expected);
    }
}

#[test]
fn a_log_whose_saved_entries_are_bad_stays_offline() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    node.append();
    disk.lose_power_with(Unsynced::Lost);
    disk.inject_on(Fault::FailedWrite, ".log");
    let node = Node::open(&disk, builder());
    let mut files = disk.files().into_iter();
    let saved = files.find(|path| path.to_string_lossy().contains("saved"));
    disk.flip_bit(saved.unwrap(), 50, 0).unwrap();
    assert!(matches!(
        node.wait(node.log.reopen()),
        Err(Error::Damaged(_))
    ));
    assert!(node.log.health().offline.is_some());
}

#[test]
fn a_device_that_fails_every_read_for_a_second_is_not_bad_media() {
    for (mode, seconds) in [
        (ReadMode::Mapped, 1),
        (ReadMode::Copied, 1),
        (ReadMode::Mapped, 2),
    ] {
        let disk = SimDisk::new(1);
        let node = Node::open(&disk, builder());
        node.append();
        node.engine.close().unwrap();
        disk.fail_reads_for(Duration::from_secs(1));
        let node = Node::open(&disk, builder().read_mode(mode));
        disk.fail_reads_for(Duration::from_secs(seconds));
        assert_eq!(node.log.read(Offset::ZERO, 1).is_ok(), seconds == 1);
        let flaw = node.log.health().damage.map(|damage| damage.flaw);
        assert_eq!(flaw, (seconds > 1).then_some(Flaw::Unreadable));
    }
}

#[test]
fn a_step_that_is_held_up_goes_on_in_its_time_and_holds_up_no_append() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    disk.inject(Fault::SlowOperation);
    let mut flushed = node.log.flush();
    while node.engine.step_upkeep(Duration::ZERO) {}
    node.append();
    assert!(flushed.try_take().is_none());
    let until = node.engine.held_until().unwrap();
    while node.engine.step_upkeep(until) {}
    flushed.try_take().unwrap().unwrap();
}
