use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use strandline_engine::{LogConfig, Offset};

use crate::fixture::{LogDir, lines, pair, run_in};

#[test]
fn an_open_directory_is_read_with_a_warning() {
    let dir = LogDir::empty();
    let _running = dir.fill();
    let dump = dir.run("dump t-0 --values");
    assert_eq!((dump.code, dump.stdout), (0, lines(0..10)));
    assert!(dump.stderr.contains("may be stale"), "{}", dump.stderr);
    let verify = dir.run("verify .");
    assert!(
        verify.code == 0 && verify.stdout.contains("may be stale"),
        "{verify:?}"
    );
}

#[test]
fn appends_cuts_and_deletions_under_way_are_not_taken_for_damage() {
    let dir = LogDir::empty();
    let config = LogConfig::default().segment_bytes(1000);
    let (_engine, log) = dir.create(config.index_interval_bytes(100));
    let (root, is_done) = (dir.path(""), AtomicBool::new(false));
    let mut outcomes = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while outcomes.len() < 100 && !is_done.load(Relaxed) {
                outcomes.push(run_in(&root, "verify ."));
                outcomes.push(run_in(&root, "dump t-0"));
            }
            is_done.store(true, Relaxed);
        });
        while !is_done.load(Relaxed) {
            for _ in 0..20 {
                log.append(pair(log.bounds().end.get())).unwrap();
            }
            let end = log.bounds().end.get();
            log.truncate_to(Offset::new(end - 10)).blocking().unwrap();
            log.delete_before(Offset::new(end.saturating_sub(100)))
                .blocking()
                .unwrap();
        }
    });
    for outcome in outcomes {
        assert_eq!(outcome.code, 0, "{outcome:?}");
    }
}
