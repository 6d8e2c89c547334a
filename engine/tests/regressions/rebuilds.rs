//! A rebuild of an index reads its whole segment, and so may meet damage that no read has.

use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, Isolation, Log, Offset};

use crate::fixture::{FIRST_SEGMENT, Node, builder};

/// Spoils an index and the last batch's offset, and has `look` ask for the first batch.
fn check_damage_is_noted(extension: &str, look: fn(&Log)) {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    let batch = Batch::builder().timestamp(5).record(None, Some(&[7; 100]));
    let batch = batch.build().unwrap();
    for _ in 0..60 {
        drop(node.log.try_submit(&batch).unwrap());
    }
    node.wait(node.log.roll()).unwrap();
    node.engine.close().unwrap();
    drop(node);
    let last = 59 * batch.bytes().len() as u64;
    disk.flip_bit(FIRST_SEGMENT, last + 7, 0).unwrap();
    disk.flip_bit(FIRST_SEGMENT.replace("log", extension), 3, 0)
        .unwrap();

    let node = Node::open(&disk, builder());
    assert_eq!(node.log.health().damage, None);
    look(&node.log);
    assert_eq!(node.log.health().damage.unwrap().position, last);
}

#[test]
fn damage_that_a_rebuild_of_the_index_meets_is_noted() {
    check_damage_is_noted("index", |log| {
        assert!(!log.read(Offset::ZERO, 1).unwrap().is_empty());
    });
}

#[test]
fn damage_that_a_rebuild_of_the_time_index_meets_is_noted() {
    check_damage_is_noted("timeindex", |log| {
        let found = log.offset_at_time(0, Isolation::default()).unwrap();
        assert_eq!(found.unwrap().offset, Offset::ZERO);
    });
}
