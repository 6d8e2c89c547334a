//! A disk that is not mounted, is replaced, or comes back.

use std::fs;

use strandline_engine::{Error, Finding, LogId};

use super::{Host, batch, disk_of, end};
use crate::fixture::waiting::wait;
use crate::fixture::{assert_matches, create, log, name, new_log};

const BOTH: &[&str] = &["a", "b"];

/// `t-0` is on `a`. `t-1` has two batches, and is on `b`, which is not mounted.
fn without_b() -> Host {
    let host = Host::new();
    let (engine, _) = host.open(BOTH);
    let [_, on_b] = ["t-0", "t-1"].map(|name| create(&engine, name));
    (0..2).for_each(|_| _ = on_b.append(batch()).unwrap());
    assert_eq!(disk_of(&on_b), "b");
    engine.close().unwrap();
    host.unmount("b");
    host
}

#[test]
fn a_bare_mount_point_is_left_alone_until_its_disk_is_back() {
    let host = without_b();
    for _ in 0..2 {
        let (engine, found) = host.open(BOTH);
        assert_matches!(
            found[..],
            [Finding::DiskOut {
                reason: Error::DiskMissing { .. },
                ..
            }]
        );
        assert!(engine.failure().is_none() && engine.disks()[1].failure.is_some());
        log(&engine, "t-0").append(batch()).unwrap();
        assert!(engine.log(&name("t-1")).is_none());
        engine.close().unwrap();
        assert_eq!(fs::read_dir(host.dir("b")).unwrap().count(), 1);
    }
    host.mount("b");
    let (engine, _) = host.open(BOTH);
    assert_eq!(engine.logs().iter().map(end).collect::<Vec<_>>(), [2, 2]);
}

#[test]
fn a_new_disk_is_used_once_it_is_marked() {
    let host = without_b();
    let marker = host.dir("b").join("strandline-new-disk");
    fs::write(&marker, "").unwrap();
    let (engine, _) = host.open(BOTH);
    assert_eq!(disk_of(&create(&engine, "t-1")), "b");
    assert!(!marker.exists());
}

#[test]
fn an_empty_stand_in_gives_way_to_the_log_that_comes_back() {
    let host = without_b();
    create(&host.open(BOTH).0, "t-1");
    host.mount("b");
    let (engine, _) = host.open(BOTH);
    assert_eq!(end(&log(&engine, "t-1")), 2);
    assert!(engine.duplicates().is_empty() && !host.dir("a/t-1").exists());
}

#[test]
fn of_two_logs_with_records_neither_is_served_until_the_operator_chooses() {
    for (unwanted, left) in [("a/t-1", 2), ("b/t-1", 1)] {
        let host = without_b();
        let (engine, _) = host.open(BOTH);
        create(&engine, "t-1").append(batch()).unwrap();
        drop(engine);
        host.mount("b");

        let (engine, _) = host.open(BOTH);
        let refused = log(&engine, "t-1").append(batch());
        assert_matches!(refused, Err(Error::Duplicate { ref dirs }) if dirs.len() == 2);
        engine.close().unwrap();

        fs::remove_dir_all(host.dir(unwanted)).unwrap();
        let (engine, _) = host.open(BOTH);
        let appended = log(&engine, "t-1").append(batch()).unwrap();
        assert_eq!(appended.base_offset.get(), left);
        assert!(engine.duplicates().is_empty());
    }
}

#[test]
fn a_replicator_chooses_among_the_copies_of_a_replica() {
    let (host, new) = (Host::new(), new_log("t-1").id(LogId::new(7)));
    let (engine, _) = host.open(BOTH);
    create(&engine, "t-0");
    let claim = engine.claim_for_repair().unwrap();
    let first = wait(claim.create_log(new.clone(), None)).unwrap();
    first.append(batch()).unwrap();
    engine.close().unwrap();

    host.unmount("b");
    let (engine, _) = host.open(BOTH);
    let claim = engine.claim_for_repair().unwrap();
    let stand_in = wait(claim.create_log(new, None)).unwrap();
    assert_ne!(stand_in.disk_id(), first.disk_id());
    engine.close().unwrap();

    host.mount("b");
    let (engine, found) = host.open(BOTH);
    assert_matches!(found[..], [Finding::Duplicate { .. }]);
    assert_eq!(log(&engine, "t-1").disk_id(), first.disk_id());
    let claim = engine.claim_for_repair().unwrap();
    claim.copies(&name("t-1"))[0].serve();
    assert_eq!(log(&engine, "t-1").disk_id(), stand_in.disk_id());
    assert_eq!(engine.duplicates().iter().map(end).collect::<Vec<_>>(), [1]);
}
