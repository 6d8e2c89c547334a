//! Where a follower cuts its log to agree with its leader's.

use strandline_engine::Offset;
use strandline_engine::sim::Unsynced;
use strandline_replicator::Acks;

use crate::harness::{A, AGES, B, C, Cluster, Scene, code, success};

#[test]
fn a_restart_keeps_records_above_a_stale_high_watermark() {
    let mut cluster = Scene::new()
        .replica(A, "0-1:0", 1)
        .replica(B, "0-1:0", 2)
        .led_by(B, 0);
    cluster.crash(A);
    cluster.start(A);
    assert_eq!(cluster.high_watermark(A), 1);
    cluster.die(B);
    cluster.settle();
    assert_eq!(cluster.record(), "A leads e1, ISR A");
    cluster.assert_all_committed("0-1:0");

    cluster.start(B);
    cluster.settle();
    assert_eq!(cluster.handshake(B), "offer (0,2), match (0,2)");
    cluster.assert_all_committed("0-1:0");
}

/// Offset 1 was acknowledged, and survives only on A, which is still down.
fn after_both_lost_power() -> Cluster {
    let mut cluster = Scene::new()
        .no_fsync()
        .replicas(&[A, B], "0:0", 1)
        .led_by(A, 0);
    cluster.settle();
    success(cluster.submit(A, "acknowledged", Acks::All).unwrap());
    cluster.lose_power(A, Unsynced::Kept);
    cluster.lose_power(B, Unsynced::Lost);
    cluster.start(B);
    assert_eq!(cluster.log(B), "0:0");
    cluster
}

#[test]
fn logs_of_equal_length_are_not_taken_to_agree() {
    let mut cluster = after_both_lost_power();
    cluster.force(B);
    assert_eq!(cluster.record(), "B leads e1, unclean e1, ISR B");
    cluster.write(B, 1);

    cluster.start(A);
    cluster.settle();
    assert_eq!(
        cluster.handshake(A),
        "offer (0,2), answer (0,1); cut to 1; offer (0,1), match (0,1)"
    );
    cluster.assert_all_committed("0:0 1:1");
}

#[test]
fn unforced_the_first_replica_back_waits_for_the_longer_log() {
    let mut cluster = after_both_lost_power();
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "A leads e0, ISR A, listed B (0,1)");
    assert_eq!(cluster.partition(B).status().unwrap().leader, None);

    cluster.start(A);
    cluster.settle();
    assert_eq!(cluster.record(), "A leads e1, unclean e1, ISR A B");
    cluster.assert_all_committed("0-1:0");
}

#[test]
fn a_follower_cuts_where_the_answered_epoch_ends_in_its_own_log() {
    let mut cluster = Scene::new()
        .replica(A, "0-20:1", 11)
        .replica(B, "0-10:1", 11)
        .led_by(B, 2);
    cluster.isolate(A);
    cluster.settle();
    cluster.write(B, 5);
    assert_eq!(cluster.log(B), "0-10:1 11-15:2");
    cluster.die(B);
    cluster.release(A);
    cluster.settle();
    assert_eq!(cluster.record(), "A leads e3, ISR A");
    cluster.write(A, 10);

    cluster.start(B);
    cluster.settle();
    assert_eq!(
        cluster.handshake(B),
        "offer (2,16), answer (1,21); cut to 11; offer (1,11), match (1,21)"
    );
    cluster.assert_all_committed("0-20:1 21-30:3");
}

#[test]
fn replicas_that_led_alone_in_turn_find_they_share_nothing() {
    let mut cluster = Scene::new().replicas(&[A, B], "", 0).isr(&[A]).led_by(A, 0);
    cluster.die(B);
    cluster.settle();
    cluster.write(A, 1);
    for (former, next) in [(A, B), (B, A), (A, B)] {
        cluster.stop(former);
        cluster.start(next);
        cluster.force(next);
        cluster.write(next, 1);
    }
    assert_eq!(cluster.record(), "B leads e3, unclean e3, ISR B");

    cluster.start(A);
    assert_eq!(cluster.log(A), "0:0 1:2");
    cluster.settle();
    assert_eq!(
        cluster.handshake(A),
        "offer (2,2), answer (1,1); cut to 1; \
         offer (0,1), answer (0,0); cut to 0; \
         offer (-,0), match"
    );
    cluster.assert_all_committed("0:1 1:3");
}

#[test]
fn the_handshake_repeats_until_it_finds_the_shared_prefix() {
    let mut cluster = Scene::new()
        .replica(A, "0-100:3 101-154:4 155-159:6", 160)
        .replica(B, "0-119:3 120-199:5", 101)
        .isr(&[A])
        .led_by(A, 6);
    cluster.settle();
    assert_eq!(
        cluster.handshake(B),
        "offer (5,200), answer (4,155); cut to 120; \
         offer (3,120), answer (3,101); cut to 101; \
         offer (3,101), match (3,101)"
    );
    cluster.assert_all_committed("0-100:3 101-154:4 155-159:6");
}

#[test]
fn a_leader_that_has_written_nothing_answers_for_an_epoch_it_never_saw() {
    let mut cluster = Scene::new()
        .replica(A, "0-4:0", 3)
        .replica(B, "0-2:0 3-6:1", 3)
        .led_by(B, 1);
    cluster.die(B);
    cluster.settle();
    assert_eq!(cluster.record(), "A leads e2, ISR A");
    assert_eq!(cluster.epoch_cache(A), "(0,0) (2,5)");

    cluster.start(B);
    cluster.settle();
    assert_eq!(
        cluster.handshake(B),
        "offer (1,7), answer (0,5); cut to 3; offer (0,3), match (0,5)"
    );
    cluster.assert_all_committed("0-4:0");
}

#[test]
fn a_follower_that_missed_an_epoch_is_checked_again_by_the_same_leader() {
    let mut cluster = Scene::new().replicas(&[A, B, C], "", 0).led_by(A, 0);
    cluster.settle();
    cluster.isolate(B);
    cluster.write(A, 1);
    assert_eq!(cluster.log(C), "0:0");
    cluster.isolate(C);
    cluster.deafen(C);
    cluster.handshake(C);

    cluster.die(A);
    cluster.lose_held(B);
    cluster.release(B);
    cluster.elect(B);
    cluster.start(A);
    cluster.settle();
    assert_eq!(cluster.log(A), "");
    cluster.elect(A);
    assert_eq!(cluster.record(), "A leads e2, ISR A B C");
    cluster.write(A, 1);

    cluster.stall_disk(C);
    cluster.release(C);
    cluster.undeafen(C);
    cluster.run_until(|cluster| cluster.messages(A, C).last().unwrap().epoch.get() == 2);
    cluster.settle();
    assert_eq!(cluster.handshake(C), "offer (0,1), answer (0,0)");
    assert_eq!(cluster.position(A, B), Some(1));
    assert_eq!(cluster.position(A, C), None);
    assert_eq!(cluster.high_watermark(A), 0);

    cluster.resume(C);
    cluster.settle();
    assert_eq!(cluster.handshake(C), "cut to 0; offer (-,0), match");
    cluster.assert_all_committed("0:2");
}

#[test]
fn a_follower_takes_no_high_watermark_until_it_has_matched() {
    let mut cluster = Scene::new()
        .replica(A, "0-7:0", 5)
        .replica(B, "0-4:0 5-9:1", 10)
        .isr(&[B])
        .led_by(B, 1);
    cluster.stall_disk(A);
    cluster.settle();
    assert_eq!(cluster.handshake(A), "offer (0,8), answer (0,5)");
    assert_eq!(cluster.high_watermark(A), 5);
    assert_eq!(cluster.position(B, A), None);
    let committed = cluster.engine_log(A).read(Offset::new(5), 1024).unwrap();
    assert!(committed.is_empty());
    assert_eq!(cluster.read(A, 5), Err(code::NOT_LEADER_OR_FOLLOWER));

    cluster.resume(A);
    cluster.settle();
    assert_eq!(cluster.handshake(A), "cut to 5; offer (0,5), match (0,5)");
    assert_eq!(cluster.read(A, 5).unwrap(), "5-9:1");
}

#[test]
fn a_follower_with_nothing_checkable_starts_afresh_at_the_leaders_log_start() {
    for (log, high_watermark, first_round) in [
        ("0-39:1", 40, "offer (1,40), answer (1,100)"),
        ("", 0, "offer (-,0), start at 100"),
        ("0-119:1", 100, "offer (1,120), answer (1,100)"),
    ] {
        let mut cluster = Scene::new()
            .replica(A, "100-149:4", 150)
            .replica(B, log, high_watermark)
            .isr(&[A])
            .led_by(A, 4);
        cluster.hold_pushes(A);
        cluster.settle();
        let handshake = format!("{first_round}; reset to 100; offer (-,100), match");
        assert_eq!(cluster.handshake(B), handshake);
        let bounds = cluster.engine_log(B).bounds();
        let offsets = [bounds.start, bounds.high_watermark, bounds.end];
        assert_eq!(offsets, [Offset::new(100); 3]);
        assert_eq!(cluster.epoch_cache(B), "");

        cluster.release(A);
        cluster.settle();
        cluster.assert_all_committed("100-149:4");
        assert_eq!(cluster.read(B, 39), Err(code::OFFSET_OUT_OF_RANGE));
    }
}
