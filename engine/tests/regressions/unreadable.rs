//! A sector that the device cannot read is damage like any other, and never ends the process.

use strandline_engine::inspect::Inspector;
use strandline_engine::sim::{Fault, SimDisk};
use strandline_engine::{Error, Finding, Flaw, LogConfig, Loss, Offset, ReadMode};

use crate::fixture::{FIRST_SEGMENT, Node, batch, builder};

const JOURNAL: &str = "/data/strandline.journal";
const STATE_COPIES: [&str; 2] = ["/data/strandline.state-a", "/data/strandline.state-b"];
const SECTOR: u64 = 4096;

/// A closed log of `batches` batches, each with an index entry.
fn closed(batches: u64) -> SimDisk {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    let config = LogConfig::default().index_interval_bytes(0);
    node.wait(node.log.reconfigure(config)).unwrap();
    (0..batches).for_each(|_| drop(node.log.try_submit(&batch()).unwrap()));
    node.engine.close().unwrap();
    disk
}

/// How many batches end by `position`.
fn batches_before(position: u64) -> u64 {
    position / batch().bytes().len() as u64
}

fn read_from(node: &Node, offset: u64) -> Result<u64, Error> {
    let records = node.log.read(Offset::new(offset), usize::MAX)?;
    Ok(records.next_offset().get())
}

#[test]
fn all_around_the_sector_is_served_and_salvage_keeps_all_before_it() {
    for mode in [ReadMode::Mapped, ReadMode::Copied] {
        let disk = closed(100);
        let node = Node::open(&disk, builder().read_mode(mode));
        assert_eq!(read_from(&node, 0).unwrap(), 100);
        disk.make_unreadable(FIRST_SEGMENT, 2 * SECTOR).unwrap();

        let sound = batches_before(2 * SECTOR);
        assert_eq!(read_from(&node, 0).unwrap(), sound);
        assert_eq!(read_from(&node, 90).unwrap(), 100);
        assert_eq!(node.log.health().damage, None);
        assert!(read_from(&node, sound).unwrap_err().is_retriable());
        let damage = node.log.health().damage.unwrap();
        assert_eq!(
            (damage.flaw, damage.position),
            (Flaw::Unreadable, 2 * SECTOR)
        );

        let original = disk.read(FIRST_SEGMENT).unwrap();
        node.wait(node.log.salvage()).unwrap();
        node.append();
        assert_eq!((node.end(), node.log.health().damage), (sound + 1, None));
        let mut files = disk.files().into_iter();
        let aside = files.find(|path| path.to_string_lossy().contains("aside"));
        let aside = disk.read(aside.unwrap()).unwrap();
        assert!(aside.ends_with(&original[3 * SECTOR as usize..]));
        assert_eq!(disk.violations(), []);
    }
}

#[test]
fn an_append_into_the_sector_is_damage_that_salvage_gets_past() {
    let disk = closed(30);
    disk.make_unreadable(FIRST_SEGMENT, SECTOR).unwrap();
    let node = Node::open(&disk, builder().direct_sync_bytes(1));
    assert!(node.wait(node.log.try_submit(&batch()).unwrap()).is_err());
    assert_eq!(node.log.health().damage.unwrap().flaw, Flaw::Unreadable);
    assert!(node.wait(node.log.reopen()).is_err());
    node.wait(node.log.salvage()).unwrap();
    node.append();
    assert_eq!(node.end(), batches_before(SECTOR) + 1);
}

#[test]
fn past_the_recovery_point_it_is_not_taken_for_a_torn_write() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder().direct_sync_bytes(1));
    node.append();
    // In one write, which leaves the recovery point where it is.
    let mut tickets: Vec<_> = (1..60).map(|_| node.log.try_submit(&batch())).collect();
    node.wait(tickets.pop().unwrap().unwrap()).unwrap();
    disk.lose_power();
    let original = disk.read(FIRST_SEGMENT).unwrap();
    disk.make_unreadable(FIRST_SEGMENT, SECTOR).unwrap();

    let node = Node::open(&disk, builder());
    assert_eq!(node.log.health().damage.unwrap().flaw, Flaw::Unreadable);
    assert_eq!(disk.read(FIRST_SEGMENT).unwrap(), original);
    node.wait(node.log.salvage()).unwrap();
    let expected = (batches_before(SECTOR), Some(Loss::Worse));
    assert_eq!((node.end(), node.log.health().loss), expected);
}

#[test]
fn a_sector_that_the_journal_holds_whole_is_written_over() {
    let disk = closed(0);
    let node = Node::open(&disk, builder());
    let count = batches_before(3 * SECTOR);
    let mut tickets: Vec<_> = (0..count).map(|_| node.log.try_submit(&batch())).collect();
    node.wait(tickets.pop().unwrap().unwrap()).unwrap();
    disk.lose_power();
    disk.truncate(FIRST_SEGMENT, 2 * SECTOR).unwrap();
    disk.make_unreadable(FIRST_SEGMENT, SECTOR).unwrap();

    let inspection = Inspector::simulated(&disk).verify("/data").unwrap();
    assert!(inspection.is_sound(), "{inspection:?}");
    assert_eq!(inspection.logs()[0].batches, count);
    let node = Node::open(&disk, builder());
    assert_eq!(read_from(&node, 0).unwrap(), count);
    assert_eq!(node.log.health().loss, None);
}

#[test]
fn an_index_that_becomes_unreadable_while_in_use_is_rebuilt() {
    for mode in [ReadMode::Mapped, ReadMode::Copied] {
        let (disk, index) = (closed(1100), FIRST_SEGMENT.replace(".log", ".index"));
        let node = Node::open(&disk, builder().read_mode(mode));
        let seek = |offset| node.log.read(Offset::new(offset), 0).unwrap().next_offset();
        (0..1100).for_each(|offset| assert_eq!(seek(offset).get(), offset + 1));
        disk.make_unreadable(&index, SECTOR).unwrap();
        assert_eq!(seek(700).get(), 701);
        node.engine.close().unwrap();

        // Only a sound index gets a read past this.
        disk.make_unreadable(FIRST_SEGMENT, 0).unwrap();
        let node = Node::open(&disk, builder().read_mode(mode));
        assert_eq!(read_from(&node, 700).unwrap(), 1100);
        assert_eq!(disk.violations(), []);
    }
}

#[test]
fn an_unreadable_copy_of_the_manifest_is_replaced() {
    let disk = closed(3);
    for copy in STATE_COPIES {
        disk.make_unreadable(copy, 0).unwrap();
        let (engine, report) = builder().open_simulated(&disk, 1).unwrap();
        let [Finding::StateCopyRebuilt(damage)] = report.findings() else {
            panic!("{report:?}");
        };
        assert_eq!(damage.flaw, Flaw::Unreadable);
        assert_eq!(engine.logs()[0].bounds().end.get(), 3);
        engine.close().unwrap();
    }
}

#[test]
fn a_copy_that_becomes_unreadable_while_in_use_does_not_stop_the_engine() {
    for copy in STATE_COPIES {
        let disk = closed(3);
        let node = Node::open(&disk, builder());
        disk.make_unreadable(copy, 0).unwrap();
        for start in [1, 2] {
            node.wait(node.log.delete_before(Offset::new(start)))
                .unwrap();
        }
        disk.lose_power();
        let (engine, report) = builder().open_simulated(&disk, 1).unwrap();
        assert!(matches!(report.findings(), [Finding::UncleanStop]));
        assert_eq!(engine.logs()[0].bounds().start.get(), 2);
    }
}

#[test]
fn two_unreadable_copies_are_left_for_the_device_to_recover() {
    let disk = closed(3);
    for copy in STATE_COPIES {
        disk.make_unreadable(copy, 0).unwrap();
    }
    let before = disk.content_hash();
    let error = builder().open_simulated(&disk, 1).unwrap_err();
    assert!(error.to_string().contains("cannot read"), "{error}");
    assert_eq!(disk.content_hash(), before);
}

/// Leaves two batches in the first two sectors of the journal.
fn crashed_with_two_rounds(disk: &SimDisk) {
    let node = Node::open(disk, builder());
    node.append();
    node.append();
    disk.lose_power();
}

#[test]
fn in_the_dead_journal_it_is_harmless() {
    let disk = closed(0);
    crashed_with_two_rounds(&disk);
    disk.make_unreadable(JOURNAL, 3 * SECTOR).unwrap();
    let node = Node::open(&disk, builder());
    assert_eq!((node.end(), node.log.health().loss), (2, None));
    (0..20).for_each(|_| node.append());
}

#[test]
fn in_the_live_journal_it_is_damage_whose_salvage_reads_no_sealed_segment() {
    let disk = closed(30);
    let node = Node::open(&disk, builder());
    node.wait(node.log.roll()).unwrap();
    node.engine.close().unwrap();
    crashed_with_two_rounds(&disk);
    disk.make_unreadable(JOURNAL, SECTOR).unwrap();

    let node = Node::open(&disk, builder());
    assert!(node.log.health().damage.unwrap().path.ends_with(JOURNAL));
    disk.inject_on(Fault::UnreadableSector, FIRST_SEGMENT);
    node.wait(node.log.salvage()).unwrap();
    assert_eq!(disk.fault_count(Fault::UnreadableSector), 0);
    assert!(node.end() >= 31);
    assert_eq!(node.log.health().loss, Some(Loss::Worse));
}

#[test]
fn damage_to_the_journal_does_not_hide_a_short_segment() {
    let disk = closed(30);
    crashed_with_two_rounds(&disk);
    disk.make_unreadable(JOURNAL, SECTOR).unwrap();
    disk.truncate(FIRST_SEGMENT, 1000).unwrap();
    let node = Node::open(&disk, builder());
    node.wait(node.log.salvage()).unwrap();
    assert_eq!(node.end(), batches_before(1000));
}
