//! A pass that meets a crash, a failing disk, or another change to its log.

use strandline_engine::inspect::Inspector;
use strandline_engine::sim::{Fault, SimDisk};
use strandline_engine::{Cleanup, Error, NewLog};

use super::rig::{DIR, Rig, Table, batches, compacted, config, step, table};
use crate::fixture::{assert_matches, at, name};

/// A log whose next pass merges some segments and rewrites others, and what it holds.
fn dirty_log() -> (Rig, Table) {
    let rig = Rig::new(config());
    for round in 0..30 {
        let (key, value) = ((round % 7).to_string(), round.to_string());
        rig.append(rig.batch(&[(&key, Some(&value)), (&value, None)]));
        if round % 10 == 1 {
            let batch = rig.batch(&[("6", Some("aborted"))]);
            rig.append(batch.producer(7, 0, round / 10).transactional(true));
            rig.roll();
            rig.end_transaction(7, false);
        }
        if round < 5 {
            rig.roll();
        }
    }
    rig.roll();
    rig.put("in the journal alone", "1");
    let table = table(&rig.log);
    (rig, table)
}

/// Whatever became of a pass, each record that stays in the end is there, and the next finishes.
fn check_and_finish(rig: &Rig, before: &Table) {
    let (found, bounds) = (table(&rig.log), rig.log.bounds());
    let mut expected = compacted(before, u64::MAX);
    expected.retain(|&offset, _| at(offset) >= bounds.start);
    assert!(
        found
            .iter()
            .all(|(offset, record)| before.get(offset) == Some(record))
    );
    assert_eq!(compacted(&found, u64::MAX), expected);
    rig.check_files();
    rig.compact();
    assert_eq!(table(&rig.log), expected);
    rig.check_files();
}

/// Takes `steps` steps of a pass. Returns whether it had that many.
fn begin_pass(rig: &Rig, steps: usize) -> bool {
    drop(rig.engine.maintain());
    (0..steps).all(|_| step(&rig.engine))
}

#[test]
fn a_crash_at_any_operation_of_a_pass_or_of_its_recovery_loses_nothing() {
    let (rig, before) = dirty_log();
    let check = |disk: SimDisk| {
        let inspection = Inspector::simulated(&disk).verify("/data").unwrap();
        assert!(inspection.is_sound(), "{inspection:?}");
        let recovered = rig.open_on(disk);
        let batches = batches(&recovered.log);
        assert_eq!(inspection.logs()[0].batches, batches.len() as u64);
        assert_eq!(recovered.log.health().loss, None);
        check_and_finish(&recovered, &before);
    };
    rig.disk.keep_crash_points(1.0);
    rig.maintain();
    let points = rig.disk.take_crash_points();
    assert!(points.len() > 50);
    for point in points {
        point.keep_crash_points(0.0);
        let disk = point.fork();
        disk.lose_power();
        check(disk);
        point.crash_process();
        point.keep_crash_points(0.02);
        let recovered = rig.open_on(point.clone());
        point.keep_crash_points(0.0);
        check_and_finish(&recovered, &before);
        for again in point.take_crash_points() {
            again.keep_crash_points(0.0);
            again.lose_power();
            check(again);
        }
    }
}

#[test]
fn a_draft_that_cannot_be_written_only_ends_the_pass() {
    for fault in [Fault::FailedWrite, Fault::FailedSync, Fault::NoSpace] {
        for suffix in [".log.cleaned", ".index.cleaned", ".timeindex.cleaned"] {
            let (rig, before) = dirty_log();
            rig.disk.inject_on(fault, suffix);
            let failure = rig.wait(rig.engine.maintain()).unwrap_err();
            assert!(failure.to_string().contains(suffix), "{failure}");
            check_and_finish(&rig, &before);
        }
    }
    let (rig, before) = dirty_log();
    rig.disk.set_capacity(Some(rig.disk.used_bytes()));
    assert_matches!(rig.wait(rig.engine.maintain()), Err(Error::NoSpace { .. }));
    rig.disk.set_capacity(None);
    check_and_finish(&rig, &before);
}

#[test]
fn a_salvage_finishes_a_swap_that_failed() {
    let mut failed_swaps = 0;
    for steps in 0.. {
        let (rig, before) = dirty_log();
        if !begin_pass(&rig, steps) {
            break;
        }
        // Each swap syncs the directory twice, and only the second is past the point of no return.
        rig.disk.reseed(steps as u64);
        rig.disk.set_fault_rate_on(Fault::FailedSync, DIR, 0.5);
        while step(&rig.engine) {}
        rig.disk.clear_faults();
        check_and_finish(&rig.after_power_loss(), &before);
        if rig.log.health().offline.is_some() {
            failed_swaps += 1;
            rig.wait(rig.log.salvage()).unwrap();
        }
        check_and_finish(&rig, &before);
    }
    assert!(failed_swaps > 0);
}

#[test]
fn rot_is_reported_and_gets_no_new_checksum() {
    // In the base offset, the epoch and a record of the first batch, which would be rewritten.
    for position in [7, 15, 70] {
        for is_after_learning in [false, true] {
            let (rig, _) = dirty_log();
            let path = rig.files("log").remove(0);
            let clean = rig.disk.read(&path).unwrap();
            drop(rig.engine.maintain());
            while is_after_learning && rig.files("cleaned").is_empty() {
                assert!(step(&rig.engine));
            }
            rig.disk.flip_bit(&path, position, 0).unwrap();
            while step(&rig.engine) {}
            let damage = rig.log.health().damage.unwrap();
            assert_eq!((&damage.path, damage.position), (&path, 0));
            rig.disk.flip_bit(&path, position, 0).unwrap();
            assert_eq!(rig.disk.read(&path).unwrap(), clean);
            rig.check_files();
        }
    }
}

#[test]
fn other_changes_may_come_at_any_step_of_a_pass() {
    let changes: [fn(&Rig, &Table); 6] = [
        |rig, before| {
            rig.wait(rig.log.delete_before(at(20))).unwrap();
            assert!(rig.log.compacted_to() > at(60));
            check_and_finish(rig, before);
        },
        |rig, before| {
            rig.wait(rig.log.salvage()).unwrap();
            check_and_finish(rig, before);
        },
        |rig, before| {
            rig.engine.close().unwrap();
            assert_eq!(rig.files("cleaned").len(), 0);
            check_and_finish(&rig.after_power_loss(), before);
        },
        |rig, before| {
            rig.wait(rig.log.reconfigure(config().cleanup(Cleanup::Delete)))
                .unwrap();
            rig.wait(rig.log.reconfigure(config())).unwrap();
            check_and_finish(rig, before);
        },
        |rig, before| {
            rig.wait(rig.log.truncate_to(at(9))).unwrap();
            assert!((at(7)..=at(9)).contains(&rig.log.bounds().end));
            assert!(rig.log.compacted_to() <= rig.log.bounds().end);
            let mut left = table(&rig.log);
            assert!(
                left.iter()
                    .all(|(offset, record)| before[offset] == *record)
            );
            left.insert(rig.put("0", "new"), ("0".into(), Some("new".into())));
            check_and_finish(rig, &left);
        },
        |rig, _| {
            drop(rig.log.delete());
            rig.wait(rig.engine.create_log(NewLog::new(name("a-0"))))
                .unwrap();
            assert_eq!(rig.files("log").len(), 1);
            rig.check_files();
        },
    ];
    let (origin, before) = dirty_log();
    for steps in 0.. {
        for change in changes {
            let rig = origin.after_power_loss();
            if !begin_pass(&rig, steps) {
                return assert!(steps > 20);
            }
            change(&rig, &before);
        }
    }
}
