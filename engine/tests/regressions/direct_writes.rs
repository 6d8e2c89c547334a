//! Batches that skip the journal, and what their writes leave past the end of a segment.

use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, Error, Flaw, LogConfig, Loss, NewLog, Offset, PartitionName};

use crate::fixture::{FIRST_SEGMENT, Node, batch, builder, large_batch};

fn direct(disk: &SimDisk) -> Node {
    Node::open(disk, builder().direct_sync_bytes(1))
}

fn batch_bytes() -> u64 {
    batch().bytes().len() as u64
}

fn len(disk: &SimDisk, path: &str) -> u64 {
    disk.read(path).unwrap().len() as u64
}

/// Two batches, of which only the first lies below the recovery point.
fn crashed() -> SimDisk {
    let disk = SimDisk::new(1);
    let node = direct(&disk);
    node.append();
    node.append_large();
    disk.lose_power();
    assert_eq!(len(&disk, FIRST_SEGMENT), 8192);
    disk
}

#[test]
fn padding_is_no_torn_tail_and_recovery_takes_it_off() {
    let disk = crashed();
    let node = direct(&disk);
    assert_eq!((node.end(), node.log.health().loss), (2, None));
    assert_eq!(
        len(&disk, FIRST_SEGMENT),
        batch_bytes() + large_batch().bytes().len() as u64
    );
}

#[test]
fn anything_else_in_its_place_is_noted_as_it_may_have_been_a_batch() {
    let disk = crashed();
    disk.flip_bit(FIRST_SEGMENT, 8000, 0).unwrap();
    let node = direct(&disk);
    assert_eq!((node.end(), node.log.health().loss), (2, Some(Loss::Torn)));
}

#[test]
fn a_write_that_the_device_loses_does_not_pass_for_padding() {
    for append in [Node::append, Node::append_large] {
        let disk = SimDisk::new(1);
        let node = direct(&disk);
        node.append();
        append(&node);
        disk.lose_power();
        let lost = vec![0; (len(&disk, FIRST_SEGMENT) - batch_bytes()) as usize];
        disk.overwrite(FIRST_SEGMENT, batch_bytes(), &lost).unwrap();

        let node = direct(&disk);
        let read = node.log.read(Offset::new(1), 1);
        assert!(node.log.health().loss.is_some() || matches!(read, Err(Error::Damaged(_))));
    }
}

#[test]
fn a_sealed_or_closed_segment_ends_with_its_last_batch() {
    let disk = SimDisk::new(1);
    let node = direct(&disk);
    node.append();
    node.wait(node.log.roll()).unwrap();
    node.append();
    assert_eq!(len(&disk, FIRST_SEGMENT), batch_bytes());
    node.engine.close().unwrap();
    disk.lose_power();
    assert_eq!(
        len(&disk, &FIRST_SEGMENT.replace("0.", "1.")),
        batch_bytes()
    );
}

#[test]
fn junk_in_unsynced_padding_does_not_cost_the_next_segment() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    let config = LogConfig::default().segment_bytes(batch_bytes() as u32);
    node.wait(node.log.reconfigure(config)).unwrap();
    node.append();
    node.append();
    disk.crash_process();
    disk.overwrite(FIRST_SEGMENT, batch_bytes(), &[9; 100])
        .unwrap();

    let node = Node::open(&disk, builder());
    assert_eq!((node.end(), node.log.health().loss), (2, None));
    assert_eq!(len(&disk, FIRST_SEGMENT), batch_bytes());
}

#[test]
fn the_loss_of_the_newest_segment_is_noticed_after_a_crash() {
    let disk = SimDisk::new(1);
    let node = direct(&disk);
    let config = LogConfig::default().segment_bytes(2 * batch_bytes() as u32);
    node.wait(node.log.reconfigure(config)).unwrap();
    (0..3).for_each(|_| node.append());
    assert_eq!(node.engine.metrics().checkpoints, 0);
    disk.crash_process();
    disk.remove(FIRST_SEGMENT.replace("0.", "2.")).unwrap();

    let damage = direct(&disk).log.health().damage;
    assert_eq!(damage.map(|damage| damage.flaw), Some(Flaw::Missing));
}

#[test]
fn a_bulk_writer_skips_the_journal_and_leaves_it_to_the_others() {
    let node = Node::open(&SimDisk::new(1), builder().direct_sync_bytes(8 << 10));
    let new = NewLog::new(PartitionName::new("bulk", 0).unwrap());
    let bulk = node.wait(node.engine.create_log(new)).unwrap();
    let large = Batch::builder().record(None, Some(&[7; 256 << 10]));
    drop(bulk.try_submit(&large.build().unwrap()).unwrap());
    node.append();
    let metrics = node.engine.metrics();
    assert_eq!((metrics.direct_syncs, metrics.journalled_appends), (1, 1));
}

#[test]
fn files_are_synced_early_rather_than_closed_with_unsynced_writes() {
    let disk = SimDisk::new(1);
    let builder = builder().durability(strandline_engine::Durability::PageCache);
    let node = Node::open(&disk, builder.clone().max_open_files(1));
    let new = NewLog::new(PartitionName::new("b", 0).unwrap());
    let second = node.wait(node.engine.create_log(new)).unwrap();
    node.append();
    node.wait(second.try_submit(&batch()).unwrap()).unwrap();
    disk.lose_power_with(strandline_engine::sim::Unsynced::Lost);

    let logs = Node::open(&disk, builder).engine.logs();
    assert_eq!(
        Vec::from_iter(logs.iter().map(|log| log.bounds().end.get())),
        [0, 1]
    );
}
