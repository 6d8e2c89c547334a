//! When it reads, and how much.

use std::time::Duration;

use strandline_engine::sim::Fault;
use strandline_engine::{Engine, LogConfig};

use super::{PIECE_BYTES, Rig, SECOND, builder};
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
    // The pass has looked for its cursor, and opened nothing else.
    assert_eq!(rig.disk.fault_count(Fault::TooManyOpenFiles), 1);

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
fn it_speeds_up_to_finish_within_its_period_unless_a_rate_is_set() {
    let hurried = Engine::builder("/data").journal_bytes(16 << 10);
    let hurried = hurried
        .scrub_delay(Duration::ZERO)
        .scrub_period(SECOND / 10);
    for (builder, expected_ms) in [
        (hurried.clone(), 95..=100),
        (hurried.clone().scrub_period(1000 * SECOND), 500..=520),
        (hurried.scrub_bytes_per_second(1 << 20), 2000..=2080),
    ] {
        let rig = Rig::new(builder, LogConfig::default());
        rig.seal("abcd", 1 << 19);
        let is_over_at = |&tick: &u32| {
            rig.engine.step_scrub(SECOND * tick / 50_000);
            rig.engine.metrics().scrub_passes > 0
        };
        let took_ms = (0..150_000).find(is_over_at).unwrap() / 50;
        assert!(expected_ms.contains(&took_ms), "{took_ms}");
    }
}

/// Three logs of three segments, of which the first five have been scrubbed.
fn interrupted_pass() -> Rig {
    let mut rig = Rig::new(builder(), LogConfig::default());
    for partition in ["b-0", "c-0", "a-0"] {
        let create = || drive(&rig.engine, rig.engine.create_log(name(partition))).unwrap();
        rig.log = rig.engine.log(&name(partition)).unwrap_or_else(create);
        (0..3).for_each(|_| rig.seal("a", 1));
    }
    (0..5).for_each(|_| assert!(rig.step()));
    rig.now += 30 * SECOND;
    rig.step();
    rig.disk.crash_process();
    rig
}

fn segments_in_a_pass(rig: &mut Rig) -> u64 {
    let before = rig.scrubbed_bytes();
    rig.finish_pass();
    (rig.scrubbed_bytes() - before) / rig.segment_bytes(0)
}

#[test]
fn a_pass_goes_on_after_a_restart_and_the_next_one_reads_everything() {
    let mut rig = interrupted_pass().fork();
    assert_eq!(segments_in_a_pass(&mut rig), 4);
    assert_eq!(segments_in_a_pass(&mut rig.fork()), 9);
    assert_eq!(segments_in_a_pass(&mut rig), 9);
}

#[test]
fn a_bad_cursor_skips_nothing() {
    let rig = interrupted_pass();
    rig.disk.flip_bit("/data/strandline.scrub", 7, 2).unwrap();
    assert_eq!(segments_in_a_pass(&mut rig.fork()), 9);
}
