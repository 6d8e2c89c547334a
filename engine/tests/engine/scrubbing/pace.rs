//! When it reads, and how much.

use std::collections::BTreeSet;
use std::time::Duration;

use strandline_engine::sim::Fault;
use strandline_engine::{Batch, Engine, LogConfig};

use super::{PIECE_BYTES, Rig, SECOND, builder, segment};
use crate::fixture::name;
use crate::fixture::waiting::drive;

/// The times of the steps within `span`, in tenths of a second.
fn steps_within(rig: &Rig, span: Duration) -> Vec<u32> {
    let tenths = (0..).take_while(|&tenth| SECOND * tenth / 10 < span);
    let steps = tenths.filter(|&tenth| rig.engine.step_scrub(SECOND * tenth / 10));
    steps.collect()
}

#[test]
fn it_waits_then_reads_each_byte_once_at_its_rate_and_rests() {
    let builder = builder().scrub_delay(5 * SECOND).scrub_rest(60 * SECOND);
    let rig = Rig::new(builder, LogConfig::default());
    rig.seal("ab", 390_000);
    let steps = steps_within(&rig, 68 * SECOND);
    assert_eq!(steps, [50, 60, 70, 80]);
    assert_eq!(rig.scrubbed_bytes(), rig.segment_bytes(0));
    assert_eq!(rig.engine.metrics().scrub_passes, 1);
    rig.assert_nothing_found();

    // It does not make up for lost time.
    let steps = [(); 2].map(|()| rig.engine.step_scrub(1000 * SECOND));
    assert_eq!(steps, [true, false]);
    assert_eq!(rig.scrubbed_bytes(), rig.segment_bytes(0) + PIECE_BYTES);
}

#[test]
fn it_is_on_by_default_after_ten_minutes_and_a_rate_of_zero_turns_it_off() {
    let default = Engine::builder("/data").journal_bytes(16 << 10);
    for (builder, first) in [
        (default.clone(), Some(&6000)),
        (default.scrub_bytes_per_second(0), None),
    ] {
        let rig = Rig::new(builder, LogConfig::default());
        assert_eq!(steps_within(&rig, 3600 * SECOND).first(), first);
    }
}

#[test]
fn small_segments_are_paced_and_empty_logs_cost_no_call() {
    let mut rig = Rig::new(builder(), LogConfig::default());
    for index in 0..100 {
        let created = rig.engine.create_log(name(&format!("b-{index}")));
        drive(&rig.engine, created).unwrap();
    }
    rig.disk.set_fault_rate(Fault::TooManyOpenFiles, 1.0);
    assert_eq!(steps_within(&rig, SECOND), [0]);
    assert_eq!(rig.engine.metrics().scrub_passes, 1);
    assert_eq!(rig.disk.fault_count(Fault::TooManyOpenFiles), 0);

    rig = Rig::new(builder(), LogConfig::default());
    (0..3).for_each(|_| rig.seal("a", 1));
    assert_eq!(steps_within(&rig, SECOND), [0, 3, 6, 9]);
}

#[test]
fn the_active_segment_is_read_only_a_minute_after_its_last_append() {
    let mut rig = Rig::new(builder(), LogConfig::default());
    rig.seal("a", 10);
    rig.append("bc", 10);
    rig.engine.step_upkeep(59 * SECOND);
    rig.finish_pass();
    assert_eq!(rig.scrubbed_bytes(), rig.segment_bytes(0));

    rig.engine.step_upkeep(60 * SECOND);
    rig.finish_pass();
    let both = rig.segment_bytes(0) + rig.segment_bytes(1);
    assert_eq!(rig.scrubbed_bytes(), rig.segment_bytes(0) + both);
}

#[test]
fn a_log_that_grows_faster_than_it_is_read_does_not_keep_the_pass_open() {
    let mut rig = Rig::new(builder(), LogConfig::default());
    for _ in 0..2 {
        rig.seal("a", 1);
        rig.step();
    }
    assert_eq!(rig.engine.metrics().scrub_passes, 1);
}

#[test]
fn each_opening_may_begin_at_another_log() {
    let rig = Rig::new(builder(), LogConfig::default());
    rig.seal("a", 1);
    let other = drive(&rig.engine, rig.engine.create_log(name("b-0"))).unwrap();
    let batch = Batch::builder().record(None, None).build().unwrap();
    drop(other.try_submit(&batch).unwrap());
    rig.wait(other.roll());
    rig.engine.close().unwrap();
    rig.disk.flip_bit(segment(0), 30, 0).unwrap();

    let finds_it_at_once = (0..4).map(|seed| {
        let (engine, _) = builder().open_simulated(&rig.disk.fork(), seed).unwrap();
        engine.step_scrub(Duration::ZERO);
        engine.logs()[0].health().damage.is_some()
    });
    assert_eq!(BTreeSet::from_iter(finds_it_at_once).len(), 2);
}
