//! When the high watermark may move, and what writers are told meanwhile.

use strandline_engine::sim::Unsynced;
use strandline_replicator::{Acks, Error};

use crate::harness::{
    A, B, C, Cluster, LAG_LIMIT, OUTSIDER_GRACE, SECOND, Scene, code, failure, success,
};

#[test]
fn a_member_being_removed_counts_until_the_store_confirms() {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0-5:0", 6).led_by(A, 0);
    cluster.settle();
    cluster.stall_disk(C);
    cluster.hold_swaps(A);
    cluster.write(A, 4);
    cluster.run_for(LAG_LIMIT + SECOND);
    assert_eq!(cluster.proposal(A).unwrap(), "A leads e0, ISR A B");
    assert_eq!(cluster.position(A, B), Some(10));
    assert_eq!(cluster.position(A, C), Some(6));
    assert_eq!(cluster.high_watermark(A), 6);

    cluster.isolate(A);
    assert!(cluster.land(A));
    assert_eq!(cluster.high_watermark(A), 10);
}

#[test]
fn a_member_being_added_counts_from_the_proposal_on() {
    let mut cluster = Scene::new()
        .replicas(&[A, B, C], "0-9:0", 10)
        .isr(&[A, B])
        .led_by(A, 0);
    cluster.hold_swaps(A);
    cluster.hold_acks_above(C, 10);
    cluster.settle();
    assert_eq!(cluster.proposal(A).unwrap(), "A leads e0, ISR A B C");
    cluster.write(A, 5);
    cluster.run_for(OUTSIDER_GRACE);
    assert_eq!(cluster.position(A, B), Some(15));
    assert_eq!(cluster.high_watermark(A), 10);

    cluster.hold_acks_above(C, 12);
    cluster.settle();
    assert_eq!(cluster.high_watermark(A), 12);
}

#[test]
fn reaching_a_new_leaders_stale_high_watermark_is_not_enough_to_join() {
    let mut cluster = Scene::new()
        .min_isr(2)
        .in_lockstep()
        .replica(A, "0-4:0", 5)
        .replica(B, "0-4:0", 2)
        .replica(C, "0-1:0", 2)
        .isr(&[A, B])
        .led_by(A, 0);
    cluster.hold_pushes(A);
    cluster.settle();
    cluster.lose_held(A);
    cluster.die(A);
    cluster.release(A);
    cluster.hold_acks_above(C, 2);
    cluster.run_for(SECOND);
    assert_eq!(cluster.record(), "B leads e1, ISR B, ELR A");

    cluster.hold_swaps(B);
    for acked in [2, 4] {
        cluster.hold_acks_above(C, acked);
        cluster.settle();
        assert_eq!(cluster.position(B, C), Some(acked));
        assert_eq!(cluster.proposal(B), None);
    }
    cluster.release(C);
    cluster.settle();
    assert_eq!(cluster.high_watermark(B), 2);
    assert!(cluster.land(B));
    assert_eq!(cluster.record(), "B leads e1, ISR B C");
    assert_eq!(cluster.high_watermark(B), 5);
}

#[test]
fn below_min_isr_nothing_commits_until_another_member_is_confirmed() {
    let mut cluster = Scene::new()
        .min_isr(2)
        .in_lockstep()
        .replicas(&[A, B, C], "0-4:0", 5)
        .isr(&[A, B])
        .led_by(A, 0);
    cluster.die(C);
    cluster.settle();
    cluster.stall_disk(B);
    let x = cluster.submit(A, "x", Acks::All).unwrap();
    cluster.run_for(30 * SECOND);
    assert_eq!(cluster.record(), "A leads e0, ISR A, ELR B");
    assert_eq!(cluster.high_watermark(A), 5);
    let timed_out = failure(x);
    assert!(matches!(timed_out, Error::Unconfirmed(_)));
    assert_eq!(timed_out.kafka_code(), code::REQUEST_TIMED_OUT);

    let refused = cluster.submit(A, "refused", Acks::All).unwrap_err();
    assert!(matches!(refused, Error::Rejected(_)));
    assert_eq!(refused.kafka_code(), code::NOT_ENOUGH_REPLICAS);
    assert_eq!(cluster.log(A), "0-5:0");

    let y = success(cluster.submit(A, "y", Acks::Leader).unwrap());
    assert_eq!(y.base_offset.get(), 6);
    assert_eq!(cluster.read(A, 6).unwrap(), "");

    cluster.hold_swaps(A);
    cluster.start(C);
    cluster.settle();
    assert_eq!(cluster.position(A, C), Some(7));
    assert_eq!(cluster.high_watermark(A), 5);
    assert!(cluster.land(A));
    assert_eq!(cluster.record(), "A leads e0, ISR A C");
    assert_eq!(cluster.high_watermark(A), 7);
    assert_eq!(cluster.values(A, 5), ["x", "y"]);
}

#[test]
fn min_isr_is_never_more_than_the_number_of_replicas() {
    let mut cluster = Scene::new().min_isr(2).replica(A, "", 0).led_by(A, 0);
    cluster.settle();
    success(cluster.submit(A, "x", Acks::All).unwrap());
    assert_eq!(cluster.values(A, 0), ["x"]);
}

#[test]
fn an_offered_end_is_not_an_acknowledgement() {
    let mut cluster = Scene::new()
        .min_isr(2)
        .replicas(&[A, B], "", 0)
        .led_by(A, 0);
    cluster.settle();
    cluster.handshake(B);
    cluster.stall_disk(B);
    cluster.write(A, 1);
    cluster.disconnect(B);
    cluster.run_for(SECOND);
    assert_eq!(cluster.handshake(B), "offer (0,1), match (0,1)");
    assert_eq!(cluster.position(A, B), Some(0));
    assert_eq!(cluster.high_watermark(A), 0);

    cluster.resume(B);
    cluster.settle();
    cluster.assert_all_committed("0:0");
}

/// The followers have synced two records that the leader pushed, and then lost. It is back.
fn after_the_leader_lost_what_it_had_pushed() -> Cluster {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0-4:0", 5).led_by(A, 0);
    cluster.settle();
    cluster.stall_disk(A);
    cluster.write(A, 2);
    assert_eq!(cluster.position(A, B), Some(7));
    assert_eq!(cluster.position(A, C), Some(7));
    assert_eq!(cluster.high_watermark(A), 5);

    cluster.lose_power(A, Unsynced::Lost);
    cluster.start(A);
    assert_eq!(cluster.log(A), "0-4:0");
    cluster.handshake(B);
    cluster
}

#[test]
fn a_leader_that_lost_pushed_records_overwrites_them_only_in_a_new_epoch() {
    let mut cluster = after_the_leader_lost_what_it_had_pushed();
    // Had it heard their offers, it would have handed over to a longer log.
    cluster.isolate(A);
    cluster.run_for(2 * SECOND);
    assert_eq!(cluster.record(), "A leads e1, ISR A B C");
    cluster.write(A, 1);

    cluster.release(A);
    cluster.run_for(SECOND);
    assert_eq!(
        cluster.handshake(B),
        "offer (0,7), answer (0,5); cut to 5; offer (0,5), match (0,5)"
    );
    cluster.assert_all_committed("0-4:0 5:1");
}

#[test]
fn a_follower_that_wins_commits_the_records_its_leader_lost() {
    let mut cluster = after_the_leader_lost_what_it_had_pushed();
    cluster.elect(B);
    assert_eq!(cluster.election(1), "B leads e1, ISR B C");
    cluster.run_for(SECOND);
    cluster.assert_all_committed("0-6:0");
}
