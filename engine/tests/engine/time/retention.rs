//! What retention deletes, and what it must leave.

use std::path::Path;
use std::time::Duration;

use strandline_engine::sim::{Fault, SimDisk};
use strandline_engine::{Cleanup, Epoch, Error, NewLog, Shedding, Tombstones};

use super::{HOUR, batch_bytes, kept_for_an_hour, span, tens};
use crate::fixture::records::{batch, decode, fill};
use crate::fixture::timed::{NOW, Timed};
use crate::fixture::waiting::{drive, wait, wait_until};
use crate::fixture::{Node, assert_matches, at, create, name, small_engine, small_segments};

#[test]
fn segments_go_oldest_first_once_their_newest_record_is_too_old() {
    let mut timed = Timed::new(kept_for_an_hour());
    for newest in [NOW - 20, NOW - 10, NOW - 30] {
        timed.append([0, 0, 0, newest, 0, 0, 0, 0, 0, 0]);
    }
    timed.append([NOW]);
    timed.maintain_after(HOUR - 20);
    assert_eq!(timed.span(), (0, 31));
    timed.maintain_after(1);
    assert_eq!(
        (timed.span(), timed.segments()),
        ((10, 31), vec![10, 20, 30])
    );
    assert_matches!(timed.log.read(at(9), 1), Err(Error::OutOfRange { .. }));
    timed.maintain_after(10);
    assert_eq!((timed.span(), timed.segments()), ((30, 31), vec![30]));
    timed.check_every_search();
    timed.close_and_check_files();
}

#[test]
fn retention_by_size_keeps_at_least_that_much() {
    let kept = |batches: u32| tens().retention_bytes(Some((batches * batch_bytes()).into()));
    let mut timed = Timed::new(tens());
    timed.append([NOW; 35]);
    for (batches, start) in [(26, 0), (25, 10), (6, 20), (1, 30), (0, 35)] {
        timed.wait(timed.log.reconfigure(kept(batches)));
        timed.maintain_after(0);
        assert_eq!((timed.span(), timed.segments()[0]), ((start, 35), start));
    }
}

#[test]
fn an_emptied_log_keeps_its_next_offset_and_its_epoch() {
    let mut timed = Timed::new(kept_for_an_hour());
    timed.log.begin_epoch(Epoch::new(3)).unwrap();
    timed.append([NOW; 15]);
    timed.maintain_after(HOUR + 1);
    for reopen in [Timed::lose_power, Timed::restart] {
        assert_eq!((timed.span(), timed.segments()), ((15, 15), vec![15]));
        timed.check_every_search();
        reopen(&mut timed);
        timed.maintain_after(HOUR + 1);
    }
    timed.append([NOW]);
    let read = timed.log.read(at(15), 1).unwrap();
    let header = *read.batches().next().unwrap().unwrap().header();
    assert_eq!(
        (header.base_offset(), header.epoch()),
        (at(15), Some(Epoch::new(3)))
    );
}

#[test]
fn nothing_at_or_past_the_high_watermark_goes() {
    let mut timed = Timed::replica(1, kept_for_an_hour().retention_bytes(Some(0)));
    timed.append([NOW; 25]);
    for (high_watermark, start) in [(0, 0), (9, 0), (10, 10), (24, 20), (25, 25)] {
        timed.log.raise_high_watermark(at(high_watermark));
        timed.maintain_after(2 * HOUR);
        assert_eq!(timed.span(), (start, 25));
    }
}

#[test]
fn only_a_log_that_asks_for_it_loses_records() {
    let compacted = kept_for_an_hour().cleanup(Cleanup::Compact);
    let both = compacted.cleanup(Cleanup::CompactAndDelete);
    for (config, start) in [(tens(), 0), (compacted, 0), (both, 5)] {
        let mut timed = Timed::new(tens());
        timed.append([NOW; 5]);
        timed.wait(timed.log.reconfigure(config));
        timed.maintain_after(2 * HOUR);
        assert_eq!(timed.span(), (start, 5));
    }
}

#[test]
fn records_without_timestamps_age_from_their_last_write() {
    let mut timed = Timed::new(kept_for_an_hour());
    timed.append([-1]);
    timed.advance(HOUR);
    timed.append([-1]);
    timed.restart();
    timed.maintain_after(HOUR);
    assert_eq!(timed.span(), (0, 2));
    timed.maintain_after(1);
    assert_eq!(timed.span(), (2, 2));

    // Nobody knows when the journal's records were written, so they age from the next pass.
    timed.append([-1]);
    timed.lose_power();
    timed.maintain_after(2 * HOUR);
    assert_eq!(timed.span(), (2, 3));
    timed.maintain_after(HOUR + 1);
    assert_eq!(timed.span(), (3, 3));
}

#[test]
fn deleting_up_to_the_end_frees_the_active_segment() {
    let mut timed = Timed::new(tens());
    timed.append([NOW; 15]);
    timed.wait(timed.log.delete_before(at(14)));
    assert_eq!(timed.segments(), [10]);
    timed.wait(timed.log.delete_before(at(15)));
    assert_eq!((timed.span(), timed.segments()), ((15, 15), vec![15]));
    timed.close_and_check_files();
}

#[test]
fn a_roll_that_fails_holds_back_only_the_active_segment_until_the_next_pass() {
    let mut timed = Timed::new(kept_for_an_hour());
    timed.append([NOW; 15]);
    timed.disk.set_fault_rate_on(Fault::NoSpace, "15.log", 1.0);
    assert_matches!(
        drive(&timed.engine, timed.log.roll()),
        Err(Error::NoSpace { .. })
    );
    timed.maintain_after(2 * HOUR);
    assert_eq!((timed.span(), timed.segments()), ((15, 15), vec![10]));
    timed.disk.clear_faults();
    timed.maintain_after(0);
    assert_eq!(timed.segments(), [15]);
    timed.close_and_check_files();
}

#[test]
fn what_was_read_outlives_its_segment() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let log = create(&engine, "a-0");
        let expected = fill(&log, 50);
        let held = [0, expected.len() - 1].map(|from| log.read(at(from as u64), 1).unwrap());
        wait(log.reconfigure(small_segments().retention_bytes(Some(0)))).unwrap();
        wait(engine.maintain()).unwrap();
        assert_eq!(log.bounds().start.get(), expected.len() as u64);
        assert_eq!(node.segments("a-0").len(), 1);
        assert_eq!(decode(&held[0]).first(), expected.first());
        assert_eq!(decode(&held[1]).last(), expected.last());
    }
}

#[test]
fn the_engines_own_thread_maintains_it_until_it_closes() {
    let node = Node::new();
    let (engine, _) = node.builder().maintenance_interval(span(2)).open().unwrap();
    let log = create(&engine, "a-0");
    wait(log.reconfigure(small_segments().retention_time(Some(span(1))))).unwrap();
    let end = at(fill(&log, 5).len() as u64);
    wait_until("the log is empty", || log.bounds().start == end);
    engine.close().unwrap();
    assert_matches!(wait(engine.maintain()), Err(Error::Closed));
}

#[test]
fn a_simulated_engine_ages_by_its_steps_and_a_pass_over_idle_logs_does_no_io() {
    let disk = SimDisk::new(1);
    let builder = small_engine(Path::new("/data")).checkpoint_interval(Duration::ZERO);
    let (engine, _) = builder.open_simulated(&disk, 1).unwrap();
    let create = |index| {
        engine.create_log(NewLog::new(name(&format!("a-{index}"))).config(kept_for_an_hour()))
    };
    let tickets: Vec<_> = (0..150).map(create).collect();
    let logs: Vec<_> = tickets
        .into_iter()
        .map(|ticket| drive(&engine, ticket).unwrap())
        .collect();
    for log in &logs {
        drop(log.try_submit(&batch(1, 8)).unwrap());
    }
    let run_at = |millis| while engine.step_commit() || engine.step_upkeep(span(millis)) {};
    run_at(0);

    let (origin, operations) = (engine.unix_millis(), disk.operations());
    run_at(HOUR);
    assert_eq!(
        (engine.unix_millis(), disk.operations()),
        (origin + HOUR, operations)
    );
    run_at(HOUR + 29_999);
    assert!(logs.iter().all(|log| log.bounds().start == at(0)));
    run_at(HOUR + 30_000);
    assert!(logs.iter().all(|log| log.bounds().start == at(1)));
}

#[test]
fn a_replica_applies_retention_only_while_allowed_to_and_always_frees_what_is_deleted() {
    let mut timed = Timed::replica(1, kept_for_an_hour().retention_bytes(Some(0)));
    for _ in 0..2 {
        timed.append([NOW]);
        timed.wait(timed.log.roll());
    }
    timed.log.raise_high_watermark(at(2));
    timed.restart();
    timed.maintain_after(0);
    timed
        .log
        .allow_shedding(Shedding::Compaction, Tombstones::Expire);
    timed.maintain_after(0);
    assert_eq!(timed.span(), (0, 2));

    timed.wait(timed.log.delete_before(at(1)));
    assert_eq!(timed.segments(), [1, 2]);
    timed
        .log
        .allow_shedding(Shedding::Retention, Tombstones::Expire);
    timed.maintain_after(0);
    assert_eq!((timed.span(), timed.log.durable_start()), ((2, 2), at(2)));
}
