//! The preview of a salvage says what the salvage then does.

use strandline_engine::Offset;
use strandline_engine::inspect::{Inspector, Salvage};
use strandline_engine::sim::SimDisk;

use crate::fixture::{FIRST_SEGMENT, Node, batch, builder};

const SECOND_SEGMENT: &str = "/data/a-0/00000000000000000005.log";
const JOURNAL: &str = "/data/strandline.journal";

/// Two segments of five batches, and three batches that only the journal holds, a block for each.
fn crashed() -> SimDisk {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    (0..5).for_each(|_| node.append());
    node.wait(node.log.roll()).unwrap();
    (0..5).for_each(|_| node.append());
    node.engine.close().unwrap();
    let node = Node::open(&disk, builder());
    (0..3).for_each(|_| node.append());
    disk.lose_power();
    disk.truncate(SECOND_SEGMENT, bytes_of(5)).unwrap();
    disk
}

fn bytes_of(batches: u64) -> u64 {
    batches * batch().bytes().len() as u64
}

fn preview(disk: &SimDisk) -> Option<Salvage> {
    let inspector = Inspector::simulated(disk).preview_salvage();
    inspector.verify("/data").unwrap().logs()[0].salvage.clone()
}

/// Salvages so many `times`. Returns where the log ends, as foretold before and after an opening.
fn salvage(disk: &SimDisk, times: usize) -> u64 {
    let before = preview(disk).unwrap();
    Node::open(disk, builder()).engine.close().unwrap();
    let after = preview(disk).unwrap();
    assert_eq!(
        (&before.offsets, &before.cause.path),
        (&after.offsets, &after.cause.path)
    );

    let node = Node::open(disk, builder());
    (0..times).for_each(|_| node.wait(node.log.salvage()).unwrap());
    assert_eq!(Offset::new(node.end()), after.offsets.start);
    for dropped in after
        .files
        .iter()
        .filter(|it| it.path.starts_with("/data/a-0"))
    {
        let left = disk.read(&dropped.path).ok().map(|it| it.len() as u64);
        assert_eq!(left, dropped.is_shortened.then_some(dropped.bytes.start));
    }
    node.end()
}

fn rot_in_the_second_round(disk: &SimDisk) {
    disk.flip_bit(JOURNAL, 4096 + 100, 0).unwrap();
}

#[test]
fn a_sound_log_needs_none() {
    assert_eq!(preview(&crashed()), None);
}

#[test]
fn of_a_bad_batch() {
    let disk = crashed();
    disk.flip_bit(FIRST_SEGMENT, bytes_of(2) + 80, 0).unwrap();
    assert_eq!(salvage(&disk, 1), 2);
}

#[test]
fn of_a_short_segment() {
    let disk = crashed();
    disk.truncate(SECOND_SEGMENT, bytes_of(3) + 1).unwrap();
    assert_eq!(salvage(&disk, 1), 8);
}

#[test]
fn of_a_damaged_journal() {
    let disk = crashed();
    rot_in_the_second_round(&disk);
    assert_eq!(salvage(&disk, 1), 11);
}

/// The first salvage reads only past the recovery point, but the preview covers both.
#[test]
fn of_a_damaged_journal_beside_an_old_bad_batch() {
    let disk = crashed();
    rot_in_the_second_round(&disk);
    disk.flip_bit(FIRST_SEGMENT, bytes_of(2) + 80, 0).unwrap();
    assert_eq!(salvage(&disk, 2), 2);
}
