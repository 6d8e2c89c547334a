//! Who may change a replicated log, and what its replicator can ask of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, UNIX_EPOCH};

use strandline_engine::inspect::Inspector;
use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, Engine, Epoch, Error, Log, LogConfig, Loss, Owner};

use crate::fixture::records::{batch, contents, fill, stamped};
use crate::fixture::timed::{NOW, Timed};
use crate::fixture::waiting::{drive, wait};
use crate::fixture::{
    Node, assert_matches, at, claimed, create, files, log, name, new_log, small_segments,
};

const OWNER: Owner = Owner::new(7, 1);
const DAY: i64 = 24 * 3_600_000;

fn kept_for_a_week() -> LogConfig {
    small_segments().retention_time(Some(Duration::from_hours(7 * 24)))
}

fn assert_only_reads(log: &Log) {
    let seen = || (contents(log), log.bounds(), log.config(), log.epochs());
    let (before, one, end) = (seen(), batch(1, 8), log.bounds().end);
    let attempts = [
        log.append(one.clone()).map(drop),
        log.try_submit(&one).map(drop),
        wait(log.submit(one.clone())).map(drop),
        (log.try_append_copied(end, stamped(&one, end.get(), 0))).map(drop),
        log.begin_epoch(Epoch::new(9)).map(drop),
        wait(log.truncate_to(at(0))),
        wait(log.reset_to(at(50))),
        wait(log.delete_before(at(2))),
        wait(log.reconfigure(LogConfig::default())),
        wait(log.clear_loss()),
        wait(log.salvage()),
        wait(log.delete()),
    ];
    for attempt in attempts {
        let error = attempt.unwrap_err();
        assert_matches!(error, Error::Replicated { .. });
        assert!(error.to_string().starts_with("a-0 is replicated"));
    }
    wait(log.flush()).unwrap();
    assert_eq!(seen(), before);
}

#[test]
fn a_lone_log_becomes_a_replica_for_good() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let plain = create(&engine, "a-0");
        let expected = fill(&plain, 50);
        let end = plain.bounds().end;
        let replica = claimed(&engine, "a-0");
        let made = replica.make_replica();
        assert_matches!(
            wait(plain.truncate_to(at(0))),
            Err(Error::Replicated { .. })
        );
        wait(made).unwrap();
        replica.append(batch(1, 8)).unwrap();
        assert_eq!(replica.bounds().high_watermark, end);
        drop((plain, replica, engine));

        let engine = node.open();
        let found = log(&engine, "a-0");
        assert!(found.is_replicated() && found.bounds().high_watermark == end);
        assert!(contents(&found).starts_with(&expected));
    }
}

#[test]
fn a_replicated_log_changes_only_through_the_claim_that_is_held() {
    let node = Node::new();
    let engine = node.open();
    let claim = engine.claim(OWNER).unwrap();
    let replica = wait(claim.create_log(new_log("a-0"), None)).unwrap();
    fill(&replica, 3);
    replica.raise_high_watermark(at(4));
    assert_only_reads(&log(&engine, "a-0"));
    assert_only_reads(&replica.reader());

    assert_matches!(engine.claim(OWNER), Err(Error::Claimed { .. }));
    assert_matches!(engine.claim_for_repair(), Err(Error::Claimed { .. }));
    drop(claim);
    let next = engine.claim(OWNER).unwrap();
    assert_only_reads(&replica);
    assert!(replica.try_append(&batch(1, 8)).is_err());
    assert!(wait(replica.note_loss(Loss::Worse)).is_err());
    replica.raise_high_watermark(at(6));
    assert_eq!(replica.bounds().high_watermark, at(4));
    fill(&next.log(&name("a-0")).unwrap(), 1);

    engine.close().unwrap();
    assert_only_reads(&log(&node.open(), "a-0"));
}

#[test]
fn a_directory_with_replicas_belongs_to_one_node_of_one_cluster() {
    let node = Node::new();
    let engine = node.open();
    create(&engine, "plain-0");
    assert_eq!(engine.owner(), None);
    let stranger = engine.claim(Owner::new(5, 5)).unwrap();
    wait(stranger.set_memo("theirs".into())).unwrap();
    drop(stranger);

    let claim = engine.claim(OWNER).unwrap();
    assert_eq!(claim.memo(), "");
    wait(claim.create_log(new_log("a-0"), None)).unwrap();
    wait(claim.set_memo("ours".into())).unwrap();
    let too_long = wait(claim.set_memo(vec![0; 1025].into()));
    assert_matches!(too_long, Err(Error::InvalidSetting { .. }));
    assert_matches!(engine.change_cluster(8), Err(Error::Claimed { .. }));
    drop((claim, engine));
    let inspection = Inspector::new().verify(node.dir()).unwrap();
    assert_eq!(inspection.owner(), Some(OWNER));

    let engine = node.open();
    let before = files::fingerprint(node.dir());
    for other in [Owner::new(7, 2), Owner::new(8, 1)] {
        let message = engine.claim(other).unwrap_err().to_string();
        let both = format!("belongs to {OWNER}, and not to {other}");
        assert!(message.contains(&both), "{message}");
    }
    assert_eq!(engine.claim(OWNER).unwrap().memo(), "ours");
    assert_eq!(files::fingerprint(node.dir()), before);

    engine.change_cluster(8).unwrap();
    drop(engine);
    let engine = node.open();
    assert_matches!(engine.claim(OWNER), Err(Error::OtherOwner { .. }));
    assert_eq!(engine.claim(Owner::new(8, 1)).unwrap().memo(), "");
}

#[test]
fn a_claim_is_durable_before_it_is_granted() {
    for operations in 0.. {
        let disk = SimDisk::new(operations);
        let builder = Engine::builder("/data").journal_bytes(32 << 10);
        let open = || builder.clone().open_simulated(&disk, 1).unwrap().0;
        let engine = open();
        disk.crash_after(operations);
        let is_granted = engine.claim(OWNER).is_ok();
        drop(engine);
        disk.lose_power();
        let owner = open().owner();
        if is_granted {
            assert!(operations > 0);
            return assert_eq!(owner, Some(OWNER));
        }
    }
}

#[test]
fn a_probe_fails_while_an_append_would_and_leaves_no_trace() {
    // The second size does not fit in the active segment.
    for bytes in [20_000, 1 << 16] {
        let mut timed = Timed::replica(1, LogConfig::default().segment_bytes(1 << 16));
        timed.append([NOW]);
        timed.restart();
        let before = (timed.disk.files(), timed.log.bounds());
        timed.disk.set_capacity(Some(timed.disk.used_bytes()));
        let full = drive(&timed.engine, timed.log.probe(bytes));
        assert_matches!(full, Err(Error::NoSpace { .. }));
        timed.disk.set_capacity(None);
        timed.wait(timed.log.probe(bytes));
        assert_eq!((timed.disk.files(), timed.log.bounds()), before);
        timed.append([NOW]);
        timed.close_and_check_files();
    }
}

#[test]
fn a_clock_that_runs_ahead_of_its_limit_removes_nothing() {
    let mut timed = Timed::replica(1, kept_for_a_week());
    let limit = Arc::new(AtomicI64::new(NOW));
    let shown = Arc::clone(&limit);
    let clock = move || UNIX_EPOCH + Duration::from_millis(shown.load(SeqCst) as u64);
    timed.log.limit_clock(Arc::new(clock));
    timed.append([NOW, NOW]);
    timed.log.raise_high_watermark(at(2));
    timed.wait(timed.log.truncate_to(at(1)));

    timed.maintain_after(365 * DAY);
    assert_eq!(timed.span(), (0, 1));
    limit.store(NOW + 8 * DAY, SeqCst);
    timed.maintain_after(0);
    assert_eq!(timed.span(), (1, 1));
}

#[test]
fn what_was_written_by_a_clock_that_was_behind_keeps_its_time() {
    let mut timed = Timed::new(kept_for_a_week());
    timed.advance(-365 * DAY);
    timed.append([NOW]);
    for step in [364 * DAY, DAY - 1, 7 * DAY] {
        timed.maintain_after(step);
        assert_eq!(timed.span(), (0, 1));
    }
    timed.maintain_after(2);
    assert_eq!(timed.span(), (1, 1));
}

#[test]
fn a_producer_seen_by_a_clock_that_was_behind_keeps_its_time() {
    let mut timed = Timed::new(small_segments());
    timed.advance(-365 * DAY);
    let batch = Batch::builder().producer(1, 0, 0).timestamp(NOW);
    timed
        .place(&batch.record(None, None).build().unwrap())
        .unwrap();
    timed.restart();
    for (step, known) in [(365 * DAY, 1), (DAY - 1, 1), (1, 0)] {
        timed.maintain_after(step);
        assert_eq!(timed.log.producers().len(), known);
    }
}
