//! The compactor, and not upkeep, frees the space of large segments that are removed.

use std::time::Duration;

use strandline_engine::Ticket;

use super::rig::{Rig, config, step};
use crate::fixture::at;

const MIB: u64 = 1 << 20;

/// Sealed segments of just over a mebibyte each, with two records of one key.
fn large_segments(count: u64) -> Rig {
    let rig = Rig::new(config().segment_bytes(4 << 20));
    let value = "v".repeat(MIB as usize / 2);
    for _ in 0..count {
        rig.put("a", &value);
        rig.put("a", &value);
        rig.roll();
    }
    rig
}

/// How many mebibytes upkeep frees for `request`, and how many the compactor then does.
fn freed_for(rig: &Rig, mut request: Ticket<()>) -> [u64; 2] {
    let before = rig.disk.used_bytes();
    while rig.engine.step_upkeep(Duration::ZERO) {}
    request.try_take().unwrap().unwrap();
    let between = rig.disk.used_bytes();
    while rig.engine.step_compaction() {}
    let freed = [
        before.saturating_sub(between),
        between - rig.disk.used_bytes(),
    ];
    freed.map(|bytes| bytes / MIB)
}

#[test]
fn after_a_deletion() {
    let rig = large_segments(3);
    drop(rig.log.read_to_end(at(0), 1).unwrap());
    assert_eq!(freed_for(&rig, rig.log.delete_before(at(2))), [0, 1]);
    // With no descriptor in the cache.
    let rig = rig.after_power_loss();
    assert_eq!(freed_for(&rig, rig.log.delete()), [0, 2]);
}

#[test]
fn after_a_swap() {
    let rig = large_segments(3);
    drop(rig.engine.maintain());
    while rig.log.compacted_to() == at(0) {
        rig.engine.step_compaction();
        rig.engine.step_upkeep(Duration::ZERO);
    }
    assert_eq!(rig.files("log").len(), 2);
    let swapped = rig.disk.used_bytes();
    while step(&rig.engine) {}
    assert_eq!((swapped - rig.disk.used_bytes()) / MIB, 3);
}

#[test]
fn unless_too_many_are_waiting() {
    let rig = large_segments(18);
    assert_eq!(freed_for(&rig, rig.log.delete_before(at(36))), [2, 16]);
}
