//! A disk that fails or hangs while the engine runs.

use strandline_engine::{Engine, Error, Log};

use super::{Simulated, batch, disk_of, drive, end};
use crate::fixture::{assert_matches, log, name, new_log};

fn append(engine: &Engine, log: &Log) -> Result<(), Error> {
    drive(engine, log.try_submit(&batch())?).map(drop)
}

#[test]
fn a_failed_disk_takes_only_its_own_logs_out() {
    let disks = Simulated::new();
    let engine = disks.open(Simulated::builder());
    let create = |name| drive(&engine, engine.create_log(new_log(name)));
    let [on_a, on_b] = ["t-0", "t-1"].map(|name| create(name).unwrap());
    append(&engine, &on_a).unwrap();

    disks.0[0].crash_after(0);
    assert!(append(&engine, &on_a).is_err());
    assert!(on_a.is_disk_out() && !on_b.is_disk_out() && engine.failure().is_none());
    append(&engine, &on_b).unwrap();
    drive(&engine, engine.maintain()).unwrap();
    assert_eq!(disk_of(&create("t-2").unwrap()), "b");
    // Its user must not take an empty log for the old one.
    assert!(log(&engine, "t-0").health().offline.is_some());
    assert_matches!(create("t-0"), Err(Error::Io { .. }));
    engine.close().unwrap();
    drop(engine);

    let engine = disks.open(Simulated::builder());
    assert!(engine.disks()[0].failure.is_some());
    assert_eq!(end(&log(&engine, "t-1")), 1);
    drop(engine);

    disks.0[0].lose_power();
    assert_eq!(end(&log(&disks.open(Simulated::builder()), "t-0")), 1);
}

#[test]
fn a_new_directory_that_could_not_be_used_at_first_needs_no_mark() {
    let disks = Simulated::new();
    disks.0[1].set_capacity(Some(0));
    assert!(
        disks.open(Simulated::builder()).disks()[1]
            .failure
            .is_some()
    );
    disks.0[1].set_capacity(None);
    assert!(
        disks.open(Simulated::builder()).disks()[1]
            .failure
            .is_none()
    );
}

#[test]
fn a_replica_is_created_again_elsewhere_until_the_last_disk_fails() {
    let disks = Simulated::new();
    let engine = disks.open(Simulated::builder());
    let claim = engine.claim_for_repair().unwrap();
    let first = drive(&engine, claim.create_log(new_log("t-0"), None)).unwrap();

    disks.0[0].crash_after(0);
    drive(&engine, claim.set_memo("memo".into())).unwrap();
    assert!(claim.log(&name("t-0")).is_none());
    let again = claim.create_log(new_log("t-0").id(first.id()), None);
    let again = drive(&engine, again).unwrap();
    assert_eq!(disk_of(&log(&engine, "t-0")), "b");

    disks.0[1].crash_after(0);
    assert!(drive(&engine, claim.set_memo("later".into())).is_err());
    assert!(engine.failure().is_some() && !again.is_disk_out());
    assert!(engine.close().is_err());
}

#[test]
fn what_waits_for_one_disk_leaves_the_other_its_part_of_the_queue() {
    let disks = Simulated::new();
    let engine = disks.open(Simulated::builder().max_queued_bytes(8 << 10));
    let create = |name| drive(&engine, engine.create_log(new_log(name))).unwrap();
    for (log, queued) in [(create("t-0"), 4 << 10), (create("t-1"), 8 << 10)] {
        while log.try_submit(&batch()).is_ok() {}
        assert!((queued..queued + 400).contains(&engine.metrics().queued_bytes));
    }
}

#[test]
fn an_older_copy_does_not_take_the_place_of_one_whose_disk_fails() {
    let disks = Simulated::new();
    let engine = disks.open(Simulated::builder());
    let claim = engine.claim_for_repair().unwrap();
    let old = drive(&engine, claim.create_log(new_log("t-0"), None)).unwrap();
    drive(&engine, old.try_submit(&batch()).unwrap()).unwrap();
    disks.0[0].crash_after(0);
    drive(&engine, claim.set_memo("memo".into())).unwrap();
    let again = || new_log("t-0").id(old.id());
    let new = drive(&engine, claim.create_log(again(), None)).unwrap();
    for _ in 0..2 {
        drive(&engine, new.try_submit(&batch()).unwrap()).unwrap();
    }
    engine.close().unwrap();
    drop((claim, engine));

    disks.0[0].lose_power();
    let engine = disks.open(Simulated::builder());
    let claim = engine.claim_for_repair().unwrap();
    assert_eq!(end(&log(&engine, "t-0")), 2);
    disks.0[1].crash_after(0);
    drive(&engine, claim.set_memo("later".into())).unwrap();
    assert!(claim.log(&name("t-0")).is_none() && log(&engine, "t-0").is_disk_out());
    let refused = drive(&engine, claim.create_log(again(), None));
    assert_matches!(refused, Err(Error::Exists { .. }));
}
