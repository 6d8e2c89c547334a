//! Moving a log between disks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use strandline_engine::inspect::Inspector;
use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, DiskId, Durability, Engine, Error, Isolation, Log, Offset};

use super::{Host, Simulated, batch, disk_of, drive, end};
use crate::fixture::waiting::wait;
use crate::fixture::{assert_matches, at, create, log, name, new_log};

fn numbered(number: u64) -> Batch {
    let value = format!("{number:0300}");
    let builder = Batch::builder().record(None, Some(value.as_bytes()));
    builder.build().unwrap()
}

/// Each record must hold its own offset.
fn check(log: &Log) {
    let mut next = log.bounds().start;
    while next < log.bounds().end {
        for batch in log.read_to_end(next, 1 << 20).unwrap().batches() {
            let batch = batch.unwrap();
            let record = batch.records().next().unwrap().unwrap();
            let expected = format!("{:0300}", next.get());
            assert_eq!(record.value().unwrap(), expected.as_bytes());
            next = batch.header().end_offset();
        }
    }
}

#[test]
fn a_log_is_moved_back_and_forth_while_it_is_written_and_read() {
    let host = Host::new();
    let (engine, _) = host.open(&["a", "b"]);
    let (moved, is_over) = (create(&engine, "t-0"), AtomicBool::new(false));
    let disk_id = moved.disk_id();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let number = end(&moved);
                let appended = moved.append(numbered(number)).unwrap();
                assert_eq!(appended.base_offset.get(), number);
                assert!(!moved.read(at(0), 100).unwrap().is_empty());
                assert!(moved.health().offline.is_none());
            }
        });
        let moves = ["b", "a", "b", "a", "b"].map(|dir| {
            let grown = moved.wait_past(at(end(&moved) + 20), Isolation::ReadUncommitted);
            (wait(moved.move_to(host.dir(dir))).and(wait(grown))).map(|_| disk_of(&moved) == dir)
        });
        is_over.store(true, Relaxed);
        moves.into_iter().for_each(|it| assert!(it.unwrap()));
    });
    check(&moved);
    let written = end(&moved);
    drop(engine);
    assert!(!host.dir("a/t-0").exists());

    let (engine, _) = host.open(&["a", "b"]);
    let found = log(&engine, "t-0");
    assert_eq!((end(&found), found.disk_id()), (written, disk_id));
    check(&found);
    engine.close().unwrap();
    let inspection = Inspector::new().verify(host.dir("b")).unwrap();
    assert_eq!(inspection.notes().count(), 0);
}

/// A log of several segments in `/a`.
fn filled(engine: &Engine) -> Log {
    let log = drive(engine, engine.create_log(new_log("t-0"))).unwrap();
    for number in 0..30 {
        drive(engine, log.try_submit(&numbered(number)).unwrap()).unwrap();
    }
    log
}

#[test]
fn a_crash_at_any_step_of_a_move_leaves_one_whole_log() {
    crash_at_each_step(Durability::Fsync);
    crash_at_each_step(Durability::PageCache);
}

fn crash_at_each_step(durability: Durability) {
    let disk = SimDisk::new(1);
    let builder = Simulated::builder().durability(durability);
    let (engine, _) = builder.open_simulated(&disk, 1).unwrap();
    let moved = filled(&engine);
    disk.keep_crash_points(1.0);
    let (mut ticket, mut appends) = (moved.move_to("/b"), Vec::new());
    let (mut acknowledged, mut found_on) = (30, Vec::new());
    for step in 0.. {
        let is_done = ticket.try_take().map(Result::unwrap).is_some();
        if step % 8 == 0 {
            appends.extend(moved.try_submit(&numbered(end(&moved))));
        }
        _ = engine.step_commit() | engine.step_upkeep(Duration::ZERO);
        for crashed in disk.take_crash_points() {
            crashed.keep_crash_points(0.0);
            match durability {
                Durability::Fsync => crashed.lose_power(),
                _ => crashed.crash_process(),
            }
            let (engine, _) = Simulated::builder().open_simulated(&crashed, 2).unwrap();
            let found = log(&engine, "t-0");
            assert!(end(&found) >= acknowledged && engine.duplicates().is_empty());
            check(&found);
            let is_stray = |path: &&std::path::PathBuf| {
                path.to_string_lossy().contains("t-0") && !path.starts_with(found.dir())
            };
            assert_eq!(crashed.files().iter().find(is_stray), None);
            found_on.push(disk_of(&found));
        }
        let answers = appends.iter_mut().filter_map(|it| it.try_take());
        acknowledged += answers.map(Result::unwrap).count() as u64;
        if is_done {
            break;
        }
    }
    assert!(acknowledged > 30 && found_on[0] == "a" && found_on.last().unwrap() == "b");
}

/// Appends to the log if it is usable, which it may be only with all that was `acknowledged`.
fn append_if_usable(engine: &Engine, acknowledged: &mut u64) {
    let Some(log) = engine.log(&name("t-0")) else {
        return;
    };
    if log.is_disk_out() {
        assert!(drive(engine, log.reopen()).is_err() && log.try_submit(&batch()).is_err());
        return;
    }
    assert_eq!(end(&log), *acknowledged);
    let appended = (log.try_submit(&numbered(end(&log)))).and_then(|it| drive(engine, it));
    *acknowledged += u64::from(appended.is_ok());
}

/// A move to `/b`, in which one disk fails after so many `operations`. `None` if it needs fewer.
fn interrupted(failing: usize, operations: u64) -> Option<(Simulated, DiskId, u64)> {
    let disks = Simulated::new();
    let engine = disks.open(Simulated::builder());
    let (moved, mut acknowledged) = (filled(&engine), 30);
    disks.0[failing].crash_after(operations);
    let _ = drive(&engine, moved.move_to("/b"));
    if !disks.0[failing].has_crashed() {
        return None;
    }
    append_if_usable(&engine, &mut acknowledged);
    let disk_id = moved.disk_id();
    drop((moved, engine));
    disks.0.iter().for_each(SimDisk::lose_power);
    Some((disks, disk_id, acknowledged))
}

#[test]
fn a_copy_that_a_move_leaves_behind_is_not_used_while_the_other_disk_is_out() {
    for (failing, absences) in [(0, [0, 1]), (0, [1, 0]), (1, [0, 1]), (1, [1, 0])] {
        for (disks, disk_id, mut acknowledged) in (0..).map_while(|it| interrupted(failing, it)) {
            for absent in absences {
                disks.0[absent].crash_after(0);
                append_if_usable(&disks.open(Simulated::builder()), &mut acknowledged);
                disks.0.iter().for_each(SimDisk::lose_power);
            }
            let engine = disks.open(Simulated::builder());
            let found = log(&engine, "t-0");
            assert_eq!((end(&found), found.disk_id()), (acknowledged, disk_id));
            assert!(engine.duplicates().is_empty() && found.health().loss.is_none());
            check(&found);
            drive(&engine, found.try_submit(&batch()).unwrap()).unwrap();
        }
    }
}

#[test]
fn a_copy_in_doubt_becomes_another_copy_once_its_source_is_given_up() {
    let mut in_doubt = 0;
    for (disks, disk_id, _) in (0..).map_while(|it| interrupted(0, it)) {
        disks.0[0].crash_after(0);
        let found = disks
            .open(Simulated::builder())
            .log(&name("t-0"))
            .map(|it| it.health());
        if !found.is_some_and(|it| matches!(it.offline, Some(Error::MoveInDoubt { .. }))) {
            continue;
        }
        in_doubt += 1;
        for seed in [3, 4] {
            disks.0[1].lose_power();
            let alone = Engine::builder("/b").journal_bytes(64 << 10);
            let (engine, _) = alone.open_simulated(&disks.0[1], seed).unwrap();
            let found = log(&engine, "t-0");
            assert!(found.disk_id() != disk_id && found.health().loss.is_some());
            assert_eq!(end(&found), 30);
            check(&found);
        }
    }
    assert!(in_doubt > 0);
}

#[test]
fn jobs_that_are_asked_during_a_move_take_effect_in_order() {
    for steps in 0..120 {
        let disks = Simulated::new();
        let engine = disks.open(Simulated::builder());
        let moved = filled(&engine);
        let ticket = moved.move_to("/b");
        (0..steps).for_each(|_| _ = engine.step_upkeep(Duration::ZERO));
        let jobs = [moved.truncate_to(at(15)), moved.delete_before(at(12))];
        for ticket in jobs.into_iter().chain([ticket]) {
            drive(&engine, ticket).unwrap();
        }
        drive(&engine, moved.try_submit(&numbered(15)).unwrap()).unwrap();
        drop(engine);
        disks.0.iter().for_each(SimDisk::lose_power);

        let engine = disks.open(Simulated::builder());
        let found = log(&engine, "t-0");
        assert_eq!((found.bounds().start, end(&found)), (at(12), 16));
        assert_eq!(disk_of(&found), "b");
        check(&found);
    }
}

#[test]
fn a_close_finishes_a_move_or_leaves_no_trace_of_it_and_runs_the_jobs_behind_it() {
    for (from, to) in [("/a", "/b"), ("/b", "/a")] {
        let mut finished_by_close = 0;
        for steps in 0.. {
            let disks = Simulated::new();
            let engine = disks.open(Simulated::builder());
            let moved = filled(&engine);
            drive(&engine, moved.move_to(from)).unwrap();
            let mut ticket = moved.move_to(to);
            (0..steps).for_each(|_| _ = engine.step_upkeep(Duration::ZERO));
            if ticket.try_take().is_some() {
                break;
            }
            let mut job = moved.delete_before(at(12));
            let was_at_source = moved.dir().starts_with(from);
            engine.close().unwrap();
            job.try_take().unwrap().unwrap();
            let outcome = ticket.try_take().unwrap();
            assert_matches!(outcome, Ok(()) | Err(Error::Closed));
            finished_by_close += usize::from(outcome.is_ok() && was_at_source);
            assert!(!moved.is_disk_out());

            // The other disk is not needed to settle anything.
            let home = if outcome.is_ok() { to } else { from };
            disks.0[usize::from(home == "/a")].crash_after(0);
            let engine = disks.open(Simulated::builder());
            let found = log(&engine, "t-0");
            assert!(found.dir().starts_with(home) && found.health().offline.is_none());
            assert_eq!((found.bounds().start, end(&found)), (at(12), 30));
            drop((found, engine));
            disks.0.iter().for_each(SimDisk::lose_power);
            assert!(disks.open(Simulated::builder()).duplicates().is_empty());
        }
        assert!(finished_by_close > 0);
    }
}

#[test]
fn a_move_that_fails_leaves_the_log_where_it_was() {
    let disks = Simulated::new();
    let engine = disks.open(Simulated::builder());
    let moved = filled(&engine);
    assert_matches!(
        wait(moved.move_to("/c")),
        Err(Error::UnknownDirectory { .. })
    );

    let used = disks.0[1].used_bytes();
    disks.0[1].set_capacity(Some(used + (8 << 10)));
    let ticket = moved.move_to("/b");
    assert_matches!(wait(moved.move_to("/b")), Err(Error::Busy));
    assert_matches!(drive(&engine, ticket), Err(Error::NoSpace { .. }));
    assert_eq!((disks.0[1].used_bytes(), engine.disks()[1].logs), (used, 0));
    drive(&engine, moved.try_submit(&batch()).unwrap()).unwrap();
    assert!(disk_of(&moved) == "a" && moved.bounds().start == Offset::ZERO);
}

#[test]
fn a_log_can_leave_a_full_disk() {
    let disks = Simulated::new();
    let engine = disks.open(Simulated::builder());
    let moved = filled(&engine);
    assert_eq!(moved.roomier_dir(), None);
    disks.0[0].set_capacity(Some(disks.0[0].used_bytes()));
    let append = || drive(&engine, moved.try_submit(&numbered(end(&moved)))?);
    while append().is_ok() {}
    while engine.step_upkeep(Duration::from_secs(1)) {}

    drive(&engine, moved.move_to(moved.roomier_dir().unwrap())).unwrap();
    append().unwrap();
    check(&moved);
}
