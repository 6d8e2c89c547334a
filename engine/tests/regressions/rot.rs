//! Bytes that change behind the engine's back may cost records, but never silently.

use strandline_engine::sim::{Fault, SimDisk};
use strandline_engine::{Durability, Epoch, Loss};

use crate::fixture::{FIRST_SEGMENT, Node, batch, builder};

/// The last bytes of the base offset and of the epoch, which a batch's CRC omits.
const UNCOVERED_BYTES: [u64; 2] = [7, 15];

/// Recovery took any offset or epoch that rose for a gap or a new leader.
#[test]
fn a_raised_offset_or_epoch_is_not_believed_after_a_crash_in_page_cache_mode() {
    for byte in UNCOVERED_BYTES {
        let (disk, builder) = (SimDisk::new(1), builder().durability(Durability::PageCache));
        let node = Node::open(&disk, builder.clone());
        node.append();
        node.append();
        disk.crash_process();
        let second = batch().bytes().len() as u64;
        disk.flip_bit(FIRST_SEGMENT, second + byte, 4).unwrap();

        let node = Node::open(&disk, builder);
        assert_eq!(node.end(), 1);
        assert_eq!(node.log.last_epoch(), Some(Epoch::new(0)));
    }
}

#[test]
fn a_real_new_epoch_survives_a_crash_in_page_cache_mode() {
    let (disk, builder) = (SimDisk::new(1), builder().durability(Durability::PageCache));
    let node = Node::open(&disk, builder.clone());
    node.append();
    node.log.begin_epoch(Epoch::new(5)).unwrap();
    node.append();
    node.append();
    disk.crash_process();

    let node = Node::open(&disk, builder);
    assert_eq!(node.end(), 3);
    assert_eq!(node.log.last_epoch(), Some(Epoch::new(5)));
}

/// A log that one recovery gave up on was judged leniently by the next, as the stop in between
/// had been clean.
#[test]
fn a_clean_stop_does_not_vouch_for_a_log_that_was_offline() {
    let (disk, builder) = (SimDisk::new(1), builder().direct_sync_bytes(1));
    let node = Node::open(&disk, builder.clone());
    // The first moves the recovery point.
    node.append();
    node.append_large();
    disk.crash_process();
    disk.set_fault_rate_on(Fault::FailedRead, ".log", 1.0);
    let node = Node::open(&disk, builder.clone());
    assert!(node.log.health().offline.is_some());
    disk.clear_faults();
    node.engine.close().unwrap();
    let second = batch().bytes().len() as u64;
    disk.flip_bit(FIRST_SEGMENT, second + UNCOVERED_BYTES[0], 4)
        .unwrap();

    let node = Node::open(&disk, builder);
    assert_eq!((node.end(), node.log.health().loss), (1, Some(Loss::Torn)));
}

/// Salvage gave up at the first bad sector, so the log stayed offline until a restart.
#[test]
fn salvage_gets_past_a_damaged_journal() {
    let disk = SimDisk::new(1);
    let node = Node::open(&disk, builder());
    node.append();
    disk.flip_bit("/data/strandline.journal", 100, 0).unwrap();
    node.wait(node.log.salvage()).unwrap();
    node.append();
    assert_eq!(node.end(), 2);
}

/// The place of the last round held only old sectors, so it seemed never to have been written.
#[test]
fn a_last_journal_round_that_went_astray_is_damage() {
    for seed in 0..8 {
        let disk = SimDisk::new(seed);
        let node = Node::open(&disk, builder());
        disk.inject_on(Fault::MisdirectedWrite, ".journal");
        node.append();
        disk.lose_power();
        assert!(Node::open(&disk, builder()).log.health().damage.is_some());
    }
}
