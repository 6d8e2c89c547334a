//! What a replica truncates, and what a salvage drops, is kept aside for a while.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use strandline_engine::inspect::Inspector;
use strandline_engine::sim::SimDisk;
use strandline_engine::{LogConfig, ReplicaLog, Shedding, Ticket, Tombstones};

use crate::fixture::at;
use crate::fixture::timed::{NOW, Timed};

const HOUR: Duration = Duration::from_hours(1);
const WEEK: Duration = Duration::from_hours(7 * 24);

fn config() -> LogConfig {
    LogConfig::default().segment_bytes(450)
}

/// Offsets 0 to 14, four to a segment. None is committed, and no checkpoint has covered any.
fn replica(config: LogConfig) -> Timed {
    let mut timed = Timed::replica(1, config);
    timed.append([NOW; 14]);
    assert_eq!(timed.segments(), [0, 4, 8, 12]);
    timed
}

fn aside_files(disk: &SimDisk) -> Vec<PathBuf> {
    let inspection = Inspector::simulated(disk).verify("/data").unwrap();
    let logs = inspection.logs().iter();
    logs.flat_map(|log| log.aside.clone()).collect()
}

fn offsets_aside(disk: &SimDisk) -> Vec<u64> {
    let mut offsets = Vec::new();
    for file in aside_files(disk) {
        let read = Inspector::simulated(disk).read_log(file, |found| {
            offsets.extend(found.records().map(|record| record.offset().get()));
            ControlFlow::Continue(())
        });
        read.unwrap();
    }
    offsets.sort();
    offsets
}

/// Has a pass of maintenance begin when the engine has run for `uptime`.
fn maintain_at(timed: &Timed, uptime: Duration) {
    let mut ticket = timed.engine.maintain();
    while timed.engine.step_upkeep(uptime) {}
    ticket.try_take().unwrap().unwrap();
}

#[test]
fn a_crash_at_any_step_leaves_each_record_in_the_log_or_aside() {
    type Cut = fn(&ReplicaLog) -> Ticket<()>;
    let cuts: [(Cut, _, _); 6] = [
        (|log| log.truncate_to(at(6)), (0, 6), 6..14),
        (|log| log.truncate_to(at(8)), (0, 8), 8..14),
        (|log| log.truncate_to(at(0)), (0, 0), 0..14),
        // The segment that holds the new start is kept whole.
        (|log| log.reset_to(at(9)), (9, 9), 8..14),
        (|log| log.reset_to(at(4)), (4, 4), 4..14),
        (|log| log.reset_to(at(14)), (14, 14), 0..0),
    ];
    for (cut, span, aside) in cuts {
        let (timed, aside) = (replica(config()), Vec::from_iter(aside));
        timed.disk.keep_crash_points(1.0);
        timed.wait(cut(&timed.log));
        let points = timed.disk.take_crash_points();
        assert_eq!(
            (timed.span(), offsets_aside(&timed.disk)),
            (span, aside.clone())
        );
        for (seed, point) in (0..).zip(points) {
            for crash in [SimDisk::crash_process, SimDisk::lose_power] {
                let disk = point.fork();
                disk.reseed(seed);
                crash(&disk);
                let found = timed.on(disk);
                let found = (found.span(), offsets_aside(&found.disk));
                assert!(
                    found == ((0, 14), vec![]) || found == (span, aside.clone()),
                    "{found:?}"
                );
            }
        }
        timed.close_and_check_files();
    }
}

#[test]
fn they_stay_while_the_engine_runs_for_a_week_whatever_the_clock_says() {
    let mut timed = replica(config());
    timed.wait(timed.log.truncate_to(at(6)));
    maintain_at(&timed, WEEK);
    timed.advance(1000 * WEEK.as_millis() as i64);
    maintain_at(&timed, 2 * WEEK - 2 * HOUR);
    timed.restart();
    maintain_at(&timed, Duration::ZERO);
    maintain_at(&timed, HOUR);
    assert_eq!(offsets_aside(&timed.disk), Vec::from_iter(6..14));
    maintain_at(&timed, 2 * HOUR);
    assert_eq!(offsets_aside(&timed.disk), []);
}

#[test]
fn a_shorter_retention_counts_once_the_settings_are_known_to_be_current() {
    let timed = replica(config().retention_time(Some(HOUR)));
    timed.wait(timed.log.truncate_to(at(13)));
    for (hours, shedding, left) in [
        (0, Shedding::Nothing, 1),
        (2, Shedding::Nothing, 1),
        (2, Shedding::Compaction, 0),
    ] {
        timed.log.allow_shedding(shedding, Tombstones::Keep);
        maintain_at(&timed, hours * HOUR);
        assert_eq!(aside_files(&timed.disk).len(), left);
    }
}

#[test]
fn what_a_salvage_drops_can_be_read_and_follows_the_same_rule() {
    let mut timed = replica(config());
    timed.restart();
    timed.disk.flip_bit(&timed.files("log")[2], 190, 0).unwrap();
    timed.wait(timed.log.salvage());
    assert_eq!(timed.span(), (0, 9));
    maintain_at(&timed, Duration::ZERO);
    assert_eq!(offsets_aside(&timed.disk), Vec::from_iter(10..14));
    maintain_at(&timed, WEEK);
    assert_eq!(offsets_aside(&timed.disk), []);
}

#[test]
fn a_full_disk_still_truncates_and_appends_as_the_oldest_give_way() {
    let mut timed = replica(config());
    timed.wait(timed.log.truncate_to(at(12)));
    timed.wait(timed.log.truncate_to(at(4)));
    timed.restart();
    let fill_up = |timed: &Timed| timed.disk.set_capacity(Some(timed.disk.used_bytes()));
    fill_up(&timed);
    timed.append([NOW]);
    let left = offsets_aside(&timed.disk);
    assert!(left.ends_with(&[11]), "{left:?}");

    while !aside_files(&timed.disk).is_empty() {
        fill_up(&timed);
        timed.append([NOW]);
    }
    timed.wait(timed.log.flush());
    fill_up(&timed);
    timed.wait(timed.log.truncate_to(at(2)));
    timed.append([NOW]);
    assert_eq!(timed.span(), (0, 3));
}

#[test]
fn a_deleted_log_leaves_none_and_a_log_without_replicas_makes_none() {
    let timed = replica(config());
    timed.wait(timed.log.truncate_to(at(6)));
    timed.wait(timed.log.delete());
    assert!(
        !timed
            .disk
            .files()
            .iter()
            .any(|file| file.starts_with("/data/a-0"))
    );

    let mut alone = Timed::new(config());
    alone.append([NOW; 14]);
    alone.wait(alone.log.truncate_to(at(6)));
    assert_eq!(offsets_aside(&alone.disk), []);
}
