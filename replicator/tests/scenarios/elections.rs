//! Who may lead, and who must wait.

use strandline_engine::Epoch;
use strandline_engine::sim::Unsynced;
use strandline_replicator::sim::protocol::Body;
use strandline_replicator::{Acks, Error, Halt, Standing};

use crate::harness::{A, AGES, B, C, Cluster, SECOND, Scene, code, failure, success};

/// C and then B have left the ISR. A went on alone, lost power, and is back, as is C.
fn after_the_last_member_lost_power(scene: Scene) -> Cluster {
    let mut cluster = scene
        .min_isr(2)
        .replicas(&[A, B, C], "0-2:0", 3)
        .led_by(A, 0);
    cluster.settle();
    cluster.write(A, 1);
    cluster.stop(C);
    cluster.write(A, 4);
    cluster.stop(B);
    cluster.settle();
    cluster.write(A, 2);
    assert_eq!(cluster.record(), "A leads e0, ISR A, ELR B");
    assert_eq!(cluster.log(A), "0-9:0");
    assert_eq!(cluster.high_watermark(A), 8);

    cluster.lose_power(A, Unsynced::Lost);
    cluster.start(A);
    cluster.start(C);
    assert_eq!(cluster.log(C), "0-3:0");
    cluster
}

#[test]
fn a_last_member_that_lost_data_waits_for_the_replica_that_left_before_it() {
    let mut cluster = after_the_last_member_lost_power(Scene::new().no_fsync());
    assert_eq!(cluster.log(A), "0-2:0");
    cluster.run_for(AGES);
    assert_eq!(
        cluster.record(),
        "no leader after e0, ELR B, listed A (0,3), listed C (0,4) behind"
    );
    assert!(!cluster.may_win(A) && !cluster.may_win(C));

    cluster.start(B);
    cluster.settle();
    assert_eq!(
        cluster.election(1),
        "B leads e1, ISR B, listed A (0,3), listed C (0,4) behind"
    );
    assert_eq!(cluster.handshake(A), "offer (0,3), match (0,8)");
    cluster.assert_all_committed("0-7:0");
}

#[test]
fn with_fsync_the_last_member_is_still_trusted_after_a_power_cut() {
    let mut cluster = after_the_last_member_lost_power(Scene::new());
    cluster.settle();
    assert_eq!(cluster.election(1), "A leads e1, ISR A, ELR B");
    cluster.assert_all_committed("0-9:0");
}

#[test]
fn lowering_min_isr_leaves_an_eligible_replica_its_claim() {
    let mut cluster = Scene::new()
        .no_fsync()
        .min_isr(2)
        .replicas(&[A, B, C], "", 0)
        .isr(&[A, B])
        .led_by(A, 0);
    cluster.stop(C);
    cluster.settle();
    cluster.write(A, 8);
    cluster.stop(B);
    cluster.settle();
    assert_eq!(cluster.high_watermark(A), 8);
    cluster.lose_power(A, Unsynced::Lost);

    cluster.start(C);
    cluster.settle();
    let lowered = cluster.partition(C).set_min_isr(1);
    cluster.settle();
    success(lowered);
    assert_eq!(cluster.record(), "A leads e0, ISR A, ELR B");
    cluster.start(A);
    cluster.run_for(AGES);
    assert_eq!(
        cluster.record(),
        "no leader after e0, ELR B, listed A (-,0), listed C (-,0) behind"
    );

    cluster.start(B);
    cluster.settle();
    assert_eq!(cluster.record(), "B leads e1, ISR A B C");
    cluster.assert_all_committed("0-7:0");
}

#[test]
fn a_deposed_leader_that_wakes_commits_nothing_and_fails_its_waiters() {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0-4:0", 5).led_by(A, 0);
    cluster.settle();
    cluster.pause(A);
    cluster.run_until(|cluster| cluster.record() == "B leads e1, ISR B C");
    cluster.write(B, 2);
    assert_eq!(cluster.high_watermark(B), 7);

    cluster.deafen(A);
    cluster.isolate(A);
    cluster.resume(A);
    let x = cluster.submit(A, "x", Acks::All).unwrap();
    let y = success(cluster.submit(A, "y", Acks::Leader).unwrap());
    assert_eq!(y.base_offset.get(), 6);

    let earlier = [B, C].map(|node| cluster.messages(node, A).len());
    cluster.release(A);
    cluster.settle();
    for (node, earlier) in [B, C].into_iter().zip(earlier) {
        let replies = cluster.messages(node, A).split_off(earlier);
        let fenced = Body::Close(Some(Epoch::new(1)));
        assert!(!replies.is_empty() && replies.iter().all(|reply| reply.body == fenced));
        assert_eq!(cluster.log(node), "0-4:0 5-6:1");
    }
    assert_eq!(cluster.high_watermark(A), 5);
    let deposed = failure(x);
    assert!(matches!(deposed, Error::Unconfirmed(_)));
    assert_eq!(deposed.kafka_code(), code::NOT_LEADER_OR_FOLLOWER);
    assert_eq!(cluster.read(A, 0), Err(code::NOT_LEADER_OR_FOLLOWER));
    assert_eq!(cluster.partition(A).status().unwrap().leader, None);

    cluster.undeafen(A);
    cluster.settle();
    assert_eq!(
        cluster.handshake(A),
        "offer (0,7), answer (0,5); cut to 5; offer (0,5), match (0,5)"
    );
    cluster.assert_all_committed("0-4:0 5-6:1");
}

/// A and B, which hold all that is committed, are down.
fn after_a_short_replica_was_forced_to_lead() -> Cluster {
    let mut cluster = Scene::new()
        .min_isr(2)
        .replicas(&[A, B], "0-7:0", 8)
        .replica(C, "0-3:0", 4)
        .isr(&[A])
        .elr(&[B])
        .led_by(A, 0);
    cluster.die(A);
    cluster.die(B);
    cluster.force(C);
    assert_eq!(cluster.record(), "C leads e1, unclean e1, ISR C");
    cluster
}

#[test]
fn a_forced_election_ends_every_claim_from_the_abandoned_history() {
    let mut cluster = after_a_short_replica_was_forced_to_lead();
    cluster.die(C);
    cluster.start(B);
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "C leads e1, unclean e1, ISR C");
    assert!(!cluster.may_win(B));
}

#[test]
fn a_forced_election_lets_a_follower_cut_below_its_high_watermark() {
    let mut cluster = after_a_short_replica_was_forced_to_lead();
    cluster.start(B);
    assert_eq!(cluster.high_watermark(B), 8);
    cluster.run_for(SECOND);
    assert_eq!(
        cluster.handshake(B),
        "offer (0,8), answer (0,4); cut to 4; offer (0,4), match (0,4)"
    );
    assert_eq!(cluster.high_watermark(B), 4);
    cluster.assert_all_committed("0-3:0");
}

#[test]
fn a_forced_election_can_take_a_follower_back_below_its_log_start() {
    let mut cluster = Scene::new()
        .replica(B, "6-7:0", 8)
        .replica(C, "0-3:0", 4)
        .isr(&[B])
        .led_by(B, 0);
    cluster.die(B);
    cluster.force(C);
    cluster.start(B);
    cluster.run_for(SECOND);
    assert_eq!(cluster.record(), "C leads e1, unclean e1, ISR B C");
    cluster.assert_all_committed("0-3:0");
}

/// The new leader holds those records, and nobody joins its ISR without them.
#[test]
fn a_follower_keeps_a_high_watermark_above_that_of_a_forced_leader() {
    let mut cluster = Scene::new()
        .min_isr(3)
        .replicas(&[A, B], "0-7:0", 8)
        .replica(C, "0-5:0", 4)
        .isr(&[A])
        .elr(&[B])
        .led_by(A, 0);
    cluster.die(A);
    cluster.die(B);
    cluster.force(C);
    cluster.start(B);
    cluster.run_for(SECOND);
    assert_eq!(cluster.record(), "C leads e1, unclean e1, ISR B C");
    assert_eq!([B, C].map(|node| cluster.high_watermark(node)), [6, 4]);

    cluster.start(A);
    cluster.run_for(SECOND);
    cluster.assert_all_committed("0-5:0");
}

#[test]
fn without_an_unclean_election_a_follower_halts_rather_than_drop_committed_records() {
    let mut cluster = Scene::new()
        .replica(B, "0-7:0", 8)
        .replica(C, "0-3:0", 4)
        .led_by(C, 1);
    cluster.run_for(AGES);
    assert_eq!(cluster.handshake(B), "offer (0,8), answer (0,4)");
    assert!(matches!(
        cluster.inspect(B).standing,
        Standing::Halted(Halt::LeaderLacksCommitted { .. })
    ));
    assert_eq!(cluster.log(B), "0-7:0");
}
