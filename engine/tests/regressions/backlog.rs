//! When other logs' queues send a modest write past the journal.

use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, NewLog, PartitionName};

use crate::fixture::{Node, builder};

const DIRECT_BYTES: usize = 8 << 10;

fn batch_of(bytes: usize) -> Batch {
    let builder = Batch::builder().record(None, Some(&vec![7; bytes]));
    builder.build().unwrap()
}

fn is_journalled_beside(logs: u32, bytes_each: usize) -> bool {
    let node = Node::open(&SimDisk::new(1), builder().direct_sync_bytes(DIRECT_BYTES));
    let create = |partition| {
        let new = NewLog::new(PartitionName::new("bulk", partition).unwrap());
        node.wait(node.engine.create_log(new)).unwrap()
    };
    for log in (0..logs).map(create).collect::<Vec<_>>() {
        drop(log.try_submit(&batch_of(bytes_each)).unwrap());
    }
    let ticket = node.log.try_submit(&batch_of(DIRECT_BYTES / 4)).unwrap();
    node.wait(ticket).unwrap();
    node.engine.metrics().journalled_appends == 1
}

#[test]
fn one_bulk_writer_leaves_others_the_journal_and_a_flood_does_not() {
    assert!(is_journalled_beside(1, 32 * DIRECT_BYTES));
    assert!(!is_journalled_beside(16, DIRECT_BYTES));
}
