//! Cuts, swaps and deletions of the very segment that it is reading.

use std::time::Duration;

use strandline_engine::{Batch, Cleanup, LogConfig, NewLog};

use super::{PIECE_BYTES, Rig, builder, segment};
use crate::fixture::waiting::{wait, wait_until};
use crate::fixture::{Node, at, name};

const VALUE_BYTES: usize = 100_000;

fn compacted() -> LogConfig {
    let config = LogConfig::default().cleanup(Cleanup::Compact);
    config.min_dirty_ratio(0.0)
}

/// The scrub has read one piece of the first segment, and is in the middle of a batch.
fn under_way() -> Rig {
    let mut rig = Rig::new(builder(), compacted());
    rig.seal("aabcdef", VALUE_BYTES);
    rig.step();
    assert_eq!(rig.scrubbed_bytes(), PIECE_BYTES);
    rig
}

fn cut_and_write_anew(rig: &Rig) {
    rig.wait(rig.log.truncate_to(at(1)));
    rig.seal("uvwxyz", VALUE_BYTES + 7);
}

#[test]
fn a_segment_that_is_cut_or_compacted_is_read_again_from_its_start() {
    let compact = |rig: &Rig| rig.wait(rig.engine.maintain());
    for change in [cut_and_write_anew, compact] {
        let mut rig = under_way();
        let before = rig.segment_bytes(0);
        change(&rig);
        assert_ne!(rig.segment_bytes(0), before);
        rig.finish_pass();
        rig.assert_nothing_found();
        assert_eq!(rig.scrubbed_bytes(), PIECE_BYTES + rig.segment_bytes(0));
    }
}

#[test]
fn a_segment_that_goes_is_not_missed_and_its_space_is_free_at_once() {
    let changes: [fn(&Rig); 3] = [
        |rig| rig.wait(rig.log.delete_before(at(7))),
        |rig| rig.wait(rig.log.reset_to(at(3))),
        |rig| rig.wait(rig.log.delete()),
    ];
    for change in changes {
        let mut rig = under_way();
        let (used, len) = (rig.disk.used_bytes(), rig.segment_bytes(0));
        change(&rig);
        assert!(rig.disk.read(segment(0)).is_err());
        assert!(rig.disk.used_bytes() < used - len / 2);
        rig.finish_pass();
        rig.assert_nothing_found();
    }
}

#[test]
fn a_log_that_is_cut_again_and_again_does_not_keep_the_pass_open() {
    let mut rig = under_way();
    for _ in 0..3 {
        cut_and_write_anew(&rig);
        rig.step();
    }
    assert_eq!(rig.engine.metrics().scrub_passes, 1);
    rig.assert_nothing_found();
}

#[test]
fn its_own_thread_races_cuts_swaps_and_deletions_of_real_files_and_finds_nothing() {
    let node = Node::new();
    let builder = node.builder().scrub_bytes_per_second(u64::MAX);
    let builder = builder.scrub_delay(Duration::ZERO);
    let (engine, _) = builder.scrub_rest(Duration::from_millis(1)).open().unwrap();
    for round in 0..8 {
        let new = NewLog::new(name("a-0")).config(compacted().segment_bytes(512));
        let log = wait(engine.create_log(new)).unwrap();
        let fill = |value_bytes| {
            for key in 0..60 {
                let value = vec![key; value_bytes];
                let batch = Batch::builder().record(Some(&[key / 2]), Some(&value));
                drop(log.try_submit(&batch.build().unwrap()).unwrap());
            }
            wait(log.roll()).unwrap();
            let scrubbed = engine.metrics().scrubbed_bytes;
            wait_until("it reads", || engine.metrics().scrubbed_bytes > scrubbed);
        };
        fill(10);
        wait(log.truncate_to(at(3 + round))).unwrap();
        fill(17);
        wait(engine.maintain()).unwrap();
        wait(log.delete_before(at(50))).unwrap();
        assert_eq!(log.health().damage, None);
        wait(log.delete()).unwrap();
        assert_eq!(log.health().damage, None);
    }
    engine.close().unwrap();
    let metrics = engine.metrics();
    assert_eq!((metrics.scrub_rewrites, metrics.scrub_failures), (0, 0));
}
