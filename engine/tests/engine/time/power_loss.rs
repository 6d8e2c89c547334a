//! The power fails during each write and sync of a deletion or a roll.

use std::collections::BTreeSet;
use std::time::Duration;

use strandline_engine::sim::{SimDisk, Unsynced};
use strandline_engine::{Codec, Ticket};

use super::{HOUR, kept_for_an_hour};
use crate::fixture::at;
use crate::fixture::timed::{NOW, Timed, dated};

/// Runs `operation` on a log of 25 records, the last few only in the journal. If `is_busy`, one
/// more is appended after each step. Returns the starts that the log had after the crashes.
fn crash_in(is_busy: bool, operation: impl Fn(&Timed) -> Ticket<()>) -> Vec<u64> {
    let mut timed = Timed::new(kept_for_an_hour());
    timed.append(NOW..NOW + 18);
    timed.wait(timed.log.flush());
    timed.append(NOW + 18..NOW + 25);
    timed.disk.keep_crash_points(1.0);
    let (mut ticket, mut starts) = (operation(&timed), BTreeSet::new());
    let mut crash = |timed: &Timed, disks: Vec<SimDisk>, promised| {
        for disk in disks {
            starts.extend(
                [Unsynced::Lost, Unsynced::Torn, Unsynced::Kept].map(|fate| {
                    let disk = disk.fork();
                    disk.lose_power_with(fate);
                    check_recovery(timed.on(disk), promised)
                }),
            );
        }
    };
    loop {
        let promised = (0, timed.log.bounds().durable_end.get());
        assert!(timed.engine.step_upkeep(Duration::ZERO));
        crash(&timed, timed.disk.take_crash_points(), promised);
        if let Some(result) = ticket.try_take() {
            result.unwrap();
            break;
        }
        if is_busy {
            let promised = (0, timed.log.bounds().durable_end.get());
            timed
                .place(&dated(Codec::None, &[timed.engine.unix_millis()]))
                .unwrap();
            while timed.engine.step_commit() {}
            crash(&timed, timed.disk.take_crash_points(), promised);
        }
    }
    let promised = (timed.span().0, timed.log.bounds().durable_end.get());
    crash(&timed, vec![timed.disk.fork()], promised);
    starts.into_iter().collect()
}

/// Neither the start nor the end is below what was `promised`, and the log lives on.
fn check_recovery(mut timed: Timed, promised: (u64, u64)) -> u64 {
    let (start, end) = timed.span();
    assert!(start >= promised.0 && end >= promised.1, "{start} to {end}");
    let health = timed.log.health();
    assert!(
        health.offline.is_none() && health.damage.is_none(),
        "{health:?}"
    );
    assert!(timed.segments().get(1).is_none_or(|&second| second > start));
    timed.records.retain(|&(offset, _)| offset < end);
    let read = |offset| timed.log.read(at(offset), 1).unwrap().next_offset();
    assert!((start..end).all(|offset| read(offset) == at(offset + 1)));
    timed.append([NOW + 7]);
    timed.check_searches([0, NOW + 13, NOW + 22, NOW + HOUR]);
    timed.close_and_check_files();
    assert!(timed.disk.violations().is_empty());
    start
}

fn maintain_after(millis: i64) -> impl Fn(&Timed) -> Ticket<()> {
    move |timed| {
        timed.advance(millis);
        timed.engine.maintain()
    }
}

#[test]
fn retention_of_sealed_segments_happens_whole_or_not_at_all() {
    assert_eq!(crash_in(false, maintain_after(HOUR + 20)), [0, 20]);
}

#[test]
fn a_log_that_is_emptied_never_loses_its_end() {
    assert_eq!(crash_in(false, maintain_after(2 * HOUR)), [0, 25]);
    assert_eq!(
        crash_in(false, |timed| timed.log.delete_before(at(25))),
        [0, 25]
    );
}

#[test]
fn appends_during_a_deletion_or_a_roll_are_kept() {
    assert_eq!(crash_in(true, maintain_after(2 * HOUR)), [0, 20]);
    assert_eq!(
        crash_in(true, |timed| timed.log.delete_before(at(25))),
        [0, 25]
    );
    assert_eq!(crash_in(true, |timed| timed.log.roll()), [0]);
}
