//! The log start is replicated, whoever raises it.

use std::time::Duration;

use strandline_engine::sim::Fault;
use strandline_engine::{Batch, Epoch, LogConfig, Offset};
use strandline_replicator::sim::protocol::Body;
use strandline_replicator::{Acks, Cause, Error, NodeId};

use crate::harness::{A, AGES, B, C, Cluster, SECOND, Scene, batch, code, failure, success};

fn three() -> Cluster {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0-5:0", 6).led_by(A, 0);
    cluster.settle();
    cluster
}

fn starts<const N: usize>(cluster: &Cluster, nodes: [NodeId; N]) -> [u64; N] {
    nodes.map(|node| cluster.engine_log(node).bounds().start.get())
}

#[test]
fn a_deletion_is_answered_once_the_whole_isr_has_made_it_durable() {
    let mut cluster = three();
    cluster.stall_disk(C);
    let mut deleted = cluster.partition(A).delete_before(Offset::new(4));
    cluster.settle();
    assert_eq!(starts(&cluster, [A, B, C]), [4, 4, 0]);
    assert!(deleted.try_take().is_none());

    cluster.resume(C);
    cluster.settle();
    success(deleted);
    cluster.die(A);
    cluster.crash(C);
    cluster.start(C);
    cluster.elect(C);
    assert_eq!(cluster.read(C, 3), Err(code::OFFSET_OUT_OF_RANGE));
}

#[test]
fn a_follower_that_is_an_old_copy_serves_no_deleted_record() {
    let mut cluster = three();
    let copy = cluster.disk(C).fork();
    let deleted = cluster.partition(A).delete_before(Offset::new(4));
    cluster.settle();
    success(deleted);
    cluster.crash(C);
    cluster.swap_disk(C, copy);
    cluster.hold_pushes(A);
    cluster.start(C);
    cluster.settle();
    assert_eq!(starts(&cluster, [A, C]), [4, 0]);
    assert_eq!(cluster.read(C, 3), Err(code::NOT_LEADER_OR_FOLLOWER));

    cluster.release(A);
    cluster.settle();
    assert_eq!(cluster.read(C, 3), Err(code::OFFSET_OUT_OF_RANGE));
}

#[test]
fn a_deletion_that_loses_its_leader_has_an_unknown_outcome() {
    let mut cluster = three();
    cluster.stall_disk(C);
    let mut deleted = cluster.partition(A).delete_before(Offset::new(4));
    cluster.settle();
    assert!(deleted.try_take().is_none());
    cluster.elect(B);
    assert!(matches!(
        failure(deleted),
        Error::Unconfirmed(Cause::NotLeader { .. })
    ));
}

#[test]
fn no_replica_joins_the_isr_with_records_that_were_deleted() {
    let mut cluster = three();
    cluster.die(C);
    cluster.run_until(|cluster| cluster.record() == "A leads e0, ISR A B");
    let deleted = cluster.partition(A).delete_before(Offset::new(4));
    cluster.settle();
    success(deleted);

    cluster.hold(C, |body| matches!(body, Body::Trimmed(_)));
    cluster.start(C);
    cluster.run_for(SECOND);
    assert_eq!(cluster.position(A, C), Some(6));
    assert_eq!(cluster.record(), "A leads e0, ISR A B");
    cluster.release(C);
    cluster.settle();
    assert_eq!(cluster.record(), "A leads e0, ISR A B C");
}

/// Offsets 0 to 2 have a segment of their own, which has expired. Offset 3 has not.
fn with_an_expired_segment() -> Cluster {
    let mut cluster = Scene::new().replicas(&[A, B, C], "", 0).led_by(A, 0);
    cluster.settle();
    let config = LogConfig::default().retention_time(Some(Duration::from_secs(3600)));
    let reconfigured = cluster.partition(A).reconfigure(config);
    let old = Batch::builder().timestamp(1);
    let old = old.record(None, Some(b"old")).build().unwrap();
    for _ in 0..3 {
        success(cluster.submit_batch(A, &old, Acks::All).unwrap());
    }
    for node in [A, B, C] {
        drop(cluster.engine_log(node).roll());
    }
    // Long enough for the nodes to compare their clocks.
    cluster.run_for(SECOND);
    success(reconfigured);
    success(cluster.submit_batch(A, &batch(b"new"), Acks::All).unwrap());
    cluster
}

#[test]
fn followers_follow_the_retention_of_an_idle_leader() {
    let mut cluster = with_an_expired_segment();
    cluster.maintain(A);
    assert_eq!(starts(&cluster, [A, B, C]), [3, 3, 3]);
}

#[test]
fn a_replica_that_missed_a_longer_retention_deletes_nothing() {
    let mut cluster = with_an_expired_segment();
    cluster.maintain(B);
    cluster.die(B);
    drop(cluster.partition(A).reconfigure(LogConfig::default()));
    cluster.settle();
    cluster.deafen(B);
    cluster.start(B);
    cluster.maintain(B);

    cluster.undeafen(B);
    cluster.run_until(|cluster| cluster.record() == "A leads e0, ISR A B C");
    cluster.run_for(SECOND);
    cluster.elect(B);
    cluster.maintain(B);
    assert_eq!(starts(&cluster, [A, B, C]), [0, 0, 0]);
}

#[test]
fn a_leader_applies_retention_only_while_it_has_its_lease() {
    let mut cluster = with_an_expired_segment();
    // So that it stays the leader, and has no reason to step.
    [B, C].into_iter().for_each(|node| cluster.deafen(node));
    cluster.cut_off_from_store(A);
    cluster.run_for(3 * SECOND);
    cluster.maintain(A);
    assert_eq!(starts(&cluster, [A, B, C]), [0, 0, 0]);

    cluster.undeafen(A);
    cluster.settle();
    cluster.maintain(A);
    assert_eq!(starts(&cluster, [A, B, C]), [3, 3, 3]);
}

#[test]
fn a_follower_whose_start_is_ahead_stays_in_sync_and_can_lead() {
    let mut cluster = with_an_expired_segment();
    cluster.hold(B, |body| matches!(body, Body::Trimmed(_)));
    drop(cluster.engine_log(B).delete_before(Offset::new(3)));
    cluster.settle();
    assert_eq!(starts(&cluster, [A, B, C]), [0, 3, 0]);
    cluster.handshake(B);
    cluster.lose_held(B);
    cluster.disconnect(B);
    cluster.run_for(SECOND);
    assert_eq!(cluster.handshake(B), "offer (0,4), match (0,4)");
    cluster.release(B);
    success(cluster.submit(A, "more", Acks::All).unwrap());
    assert_eq!(cluster.record(), "A leads e0, ISR A B C");
    assert_eq!(starts(&cluster, [A, B, C]), [3, 3, 3]);

    cluster.elect(B);
    assert_eq!(starts(&cluster, [A, B, C]), [3, 3, 3]);
    cluster.assert_all_committed("3-4:0");
}

#[test]
fn offsets_go_on_after_everything_is_deleted_and_a_follower_has_missed_it_all() {
    let mut cluster = three();
    cluster.die(C);
    cluster.run_until(|cluster| cluster.record() == "A leads e0, ISR A B");
    cluster.write(A, 2);
    let deleted = cluster.partition(A).delete_before(Offset::new(8));
    cluster.settle();
    success(deleted);

    cluster.start(C);
    cluster.run_for(SECOND);
    assert!(cluster.handshake(C).contains("reset to 8"));
    cluster.die(A);
    cluster.elect(C);
    let next = success(cluster.submit(C, "next", Acks::All).unwrap());
    assert_eq!((next.log_start.get(), next.base_offset.get()), (8, 8));
    cluster.assert_all_committed("8:1");
}

#[test]
fn a_follower_does_not_report_a_start_that_it_has_failed_to_record() {
    let mut cluster = three();
    // Not by the leader's word, as when it began this while it led.
    for file in ["strandline.state-a", "strandline.state-b"] {
        (cluster.disk(C)).set_fault_rate_on(Fault::FailedSync, file, 1.0);
    }
    let failed = cluster.engine_log(C).delete_before(Offset::new(4));
    while cluster.engine_log(C).bounds().start.get() < 4 {
        assert!(cluster.engine(C).step_upkeep(Duration::ZERO));
    }
    cluster.settle();
    assert!(pollster::block_on(failed).is_err());
    assert_eq!(cluster.engine_log(C).durable_start(), Offset::ZERO);
    let sent = cluster.messages(C, A);
    assert!(
        !sent
            .iter()
            .any(|sent| matches!(sent.body, Body::Trimmed(_)))
    );
}

#[test]
fn an_old_copy_that_ends_at_the_leaders_start_is_not_taken_for_a_prefix() {
    let scene = Scene::new().replicas(&[A, B], "0-2:0 3-9:2", 10);
    let mut cluster = scene.replica(C, "0-2:0 3-5:1", 3).led_by(A, 2);
    cluster.hold(C, |body| matches!(body, Body::Offer(_)));
    cluster.settle();
    drop(cluster.partition(A).delete_before(Offset::new(6)));
    cluster.settle();

    cluster.stall_disk(C);
    cluster.release(C);
    cluster.settle();
    assert!(cluster.read(C, 3).unwrap_or_default().is_empty());
    cluster.resume(C);
    cluster.run_for(SECOND);
    assert_eq!(cluster.log(C), "6-9:2");
}

/// C led epoch 0, and stopped with a tail that nobody has copied. A has since committed up to
/// offset 6 in epoch 1, and deleted it all. `b` is what B held before that.
fn emptied_beside_an_abandoned_tail(b: (&'static str, u64)) -> Cluster {
    let scene = Scene::new().replica(A, "0-2:0 3-5:1", 6).isr(&[A]);
    let scene = scene.replica(B, b.0, b.1).replica(C, "0-9:0", 3);
    let mut cluster = scene.led_by(A, 1);
    cluster.die(B);
    cluster.die(C);
    cluster.settle();
    let deleted = cluster.partition(A).delete_before(Offset::new(6));
    cluster.settle();
    success(deleted);
    cluster
}

#[test]
fn a_log_that_is_empty_outranks_an_abandoned_tail() {
    // B is emptied, is reset for being too short, begins afresh, or already starts at offset 6.
    for held in [("0-2:0 3-5:1", 6), ("0-2:0", 3), ("", 0), ("6:0", 6)] {
        let mut cluster = emptied_beside_an_abandoned_tail(held);
        cluster.start(B);
        cluster.run_until(|cluster| cluster.record() == "A leads e1, ISR A B");
        cluster.die(A);
        cluster.crash(B);
        cluster.start(B);
        cluster.start(C);
        cluster.hold(C, |body| matches!(body, Body::Offer(_)));
        cluster.settle();
        let reach = |node| cluster.partition(node).status().unwrap().reach.unwrap();
        assert_eq!(reach(B).epoch, Some(Epoch::new(1)), "{held:?}");
        assert!(reach(B).outranks(reach(C)) && !reach(C).outranks(reach(B)));
    }
}

#[test]
fn an_old_copy_with_an_abandoned_tail_yields_to_logs_that_are_empty() {
    let scene = Scene::new().min_isr(2).replicas(&[A, B, C], "0-2:0", 3);
    let mut cluster = scene.led_by(A, 0);
    cluster.settle();
    cluster.hold_pushes(A);
    for _ in 0..7 {
        success(cluster.submit(A, "abandoned", Acks::Leader).unwrap());
    }
    let copy = cluster.disk(A).fork();
    cluster.die(A);
    cluster.lose_held(A);
    cluster.release(A);
    cluster.elect(B);
    cluster.start(A);
    cluster.run_until(|cluster| cluster.record() == "B leads e1, ISR A B C");
    cluster.write(B, 3);
    let deleted = cluster.partition(B).delete_before(Offset::new(6));
    cluster.run_for(SECOND);
    success(deleted);

    [A, B, C].into_iter().for_each(|node| cluster.die(node));
    cluster.swap_disk(A, copy);
    [A, B, C].into_iter().for_each(|node| cluster.start(node));
    cluster.run_for(AGES);
    assert!(cluster.record().ends_with("ISR A B C"));
    for node in [A, B, C] {
        let bounds = cluster.engine_log(node).bounds();
        assert_eq!((bounds.start.get(), bounds.end.get()), (6, 6));
    }
}
