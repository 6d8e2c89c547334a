//! Damage and failures that cost no record, no token and no operator.

use std::path::PathBuf;

use strandline_engine::sim::Fault;
use strandline_engine::{Cleanup, LogConfig, Offset};
use strandline_replicator::sim::protocol::Body;
use strandline_replicator::{Acks, NodeId, Standing};

use crate::harness::{A, AGES, B, C, Cluster, SECOND, Scene, code, success};

/// Ten segments of two records each, and then every node has stopped cleanly.
fn stopped_with_ten_segments() -> Cluster {
    let scene = Scene::new().min_isr(2).replicas(&[A, B, C], "", 0);
    let mut cluster = scene.led_by(A, 0);
    cluster.settle();
    for _ in 0..10 {
        cluster.write(A, 2);
        [A, B, C]
            .into_iter()
            .for_each(|node| drop(cluster.engine_log(node).roll()));
        cluster.settle();
    }
    [A, B, C].into_iter().for_each(|node| cluster.stop(node));
    cluster
}

fn segment(number: u64) -> PathBuf {
    format!("/data/orders-0/{:020}.log", 2 * number).into()
}

/// Reads as a consumer does, trying again after an error.
fn consume(cluster: &mut Cluster, node: NodeId, end: u64) {
    let mut offset = Offset::ZERO;
    for _ in 0..100 {
        match cluster.partition(node).read(offset, 1 << 20) {
            Ok(records) => offset = records.next_offset(),
            Err(_) => cluster.settle(),
        }
    }
    assert_eq!(offset.get(), end);
}

fn assert_nothing_was_lost(cluster: &Cluster) {
    let history = cluster.history();
    assert!(!history.concat().contains("listed"), "{history:?}");
    for node in cluster.running() {
        let health = cluster.engine_log(node).health();
        assert_eq!((health.damage, health.loss), (None, None));
        assert_eq!(cluster.inspect(node).standing, Standing::Trusted);
    }
}

#[test]
fn replicas_that_have_each_rotted_elsewhere_mend_one_another_on_full_disks() {
    let mut cluster = stopped_with_ten_segments();
    for (node, number) in [(A, 2), (B, 5), (C, 8)] {
        (cluster.disk(node).flip_bit(segment(number), 70, 0)).unwrap();
        cluster.start(node);
    }
    cluster.run_for(SECOND);
    let record = cluster.record();
    for disk in [A, B, C].map(|node| cluster.disk(node)) {
        disk.set_capacity(Some(disk.used_bytes()));
    }
    // All three know of their damage before any is mended.
    for (node, offset) in [(A, 4), (B, 10), (C, 16)] {
        assert_eq!(cluster.read(node, offset), Err(code::KAFKA_STORAGE_ERROR));
    }
    [A, B, C]
        .into_iter()
        .for_each(|node| consume(&mut cluster, node, 20));
    assert_eq!(cluster.record(), record);
    assert_nothing_was_lost(&cluster);

    [A, B, C]
        .into_iter()
        .for_each(|node| cluster.disk(node).set_capacity(None));
    success(cluster.submit(A, "more", Acks::All).unwrap());
    cluster.assert_all_committed("0-19:0 20:1");
}

#[test]
fn replicas_that_each_start_without_another_segment_mend_one_another() {
    let mut cluster = stopped_with_ten_segments();
    for (node, number) in [(A, 2), (B, 5), (C, 8)] {
        cluster.disk(node).remove(segment(number)).unwrap();
        cluster.start(node);
        assert!(cluster.engine_log(node).health().offline.is_some());
    }
    cluster.run_for(2 * SECOND);
    assert!(cluster.record().ends_with("ISR A B C"));
    cluster.assert_all_committed("0-19:0");
    assert_nothing_was_lost(&cluster);
}

fn ten_records() -> Cluster {
    let scene = Scene::new().min_isr(2).replicas(&[A, B, C], "0-9:0", 10);
    let mut cluster = scene.led_by(A, 0);
    cluster.settle();
    cluster
}

fn find_rot(cluster: &Cluster, node: NodeId, offset: u64) {
    cluster.rot(node, offset);
    assert_eq!(cluster.read(node, offset), Err(code::KAFKA_STORAGE_ERROR));
}

#[test]
fn a_batch_comes_from_a_follower_if_the_leader_has_rotted_there_too_or_does_not_answer() {
    for is_silent in [false, true] {
        let mut cluster = ten_records();
        match is_silent {
            true => cluster.hold(A, |body| matches!(body, Body::RepairResponse(_))),
            false => cluster.rot(A, 4),
        }
        find_rot(&cluster, B, 4);
        cluster.run_for(6 * SECOND);
        cluster.assert_all_committed("0-9:0");
        assert_nothing_was_lost(&cluster);
    }
}

#[test]
fn an_unreadable_sector_that_an_append_runs_into_is_mended_and_the_log_reopened() {
    for node in [A, B] {
        let mut cluster = ten_records();
        let (path, _) = cluster.segment(node);
        cluster.disk(node).make_unreadable(path, 0).unwrap();
        cluster.write(A, 1);
        drop(cluster.engine_log(node).flush());
        cluster.run_for(2 * SECOND);
        assert!(cluster.record().ends_with("ISR A B C"));
        cluster.assert_all_committed("0-10:0");
        assert_nothing_was_lost(&cluster);
    }
}

#[test]
fn a_damaged_replica_with_nobody_in_reach_serves_the_rest_and_waits() {
    let mut cluster = ten_records();
    [B, C].into_iter().for_each(|node| cluster.die(node));
    find_rot(&cluster, A, 4);
    cluster.run_for(AGES);
    assert_eq!(cluster.read(A, 5).unwrap(), "5-9:0");
    cluster.start(C);
    cluster.run_for(SECOND);
    cluster.assert_all_committed("0-9:0");
    assert_nothing_was_lost(&cluster);
}

#[test]
fn a_replica_is_salvaged_if_compaction_has_made_the_other_copy_differ() {
    let scene = Scene::new().keys("abab").replicas(&[A, B], "0-3:0", 4);
    let mut cluster = scene.led_by(A, 0);
    cluster.settle();
    let config = LogConfig::default().cleanup(Cleanup::Compact);
    let reconfigured = cluster.partition(A).reconfigure(config);
    drop(cluster.engine_log(A).roll());
    cluster.settle();
    success(reconfigured);
    cluster.maintain(A);

    find_rot(&cluster, B, 1);
    cluster.run_for(6 * SECOND);
    assert!(cluster.history().concat().contains("listed B"));
    assert_eq!(cluster.record(), "A leads e0, ISR A B");
    assert_eq!(cluster.values(B, 1), ["2:0", "3:0"]);
}

/// The leader's sync fails, and so does every other for `span`.
fn after_syncs_failed_for(span: std::time::Duration, replicas: &[NodeId]) -> Cluster {
    let scene = Scene::new().direct_syncs().replicas(replicas, "0-4:0", 5);
    let mut cluster = scene.led_by(A, 0);
    cluster.settle();
    (cluster.disk(A)).set_fault_rate_on(Fault::FailedSync, ".log", 1.0);
    drop(cluster.submit(A, "x", Acks::All).unwrap());
    cluster.run_for(span);
    assert!(cluster.engine_log(A).health().offline.is_some());
    cluster.disk(A).clear_faults();
    cluster.run_for(3 * SECOND);
    cluster
}

#[test]
fn a_leader_whose_disk_fails_for_a_moment_makes_way_and_keeps_its_standing() {
    let cluster = after_syncs_failed_for(SECOND / 2, &[A, B, C]);
    assert!(cluster.record().ends_with("e1, ISR A B C"));
    cluster.assert_all_committed("0-4:0");
    assert_nothing_was_lost(&cluster);
}

#[test]
fn a_replica_whose_disk_goes_on_failing_soon_stops_holding_up_the_others() {
    let cluster = after_syncs_failed_for(2 * SECOND, &[A, B, C]);
    assert!(cluster.history().concat().contains("ISR B C, listed A"));
    assert_eq!(cluster.record(), "B leads e1, ISR A B C");
    cluster.assert_all_committed("0-4:0");
}

#[test]
fn a_lone_replica_leads_again_unasked_however_long_its_disk_has_failed() {
    let cluster = after_syncs_failed_for(AGES, &[A]);
    assert_eq!(cluster.record(), "A leads e1, ISR A");
    cluster.assert_all_committed("0-5:0");
    assert_nothing_was_lost(&cluster);
}

#[test]
fn a_leader_whose_log_is_back_before_it_could_resign_still_wins_a_new_epoch() {
    let scene = Scene::new().direct_syncs().replica(A, "0-4:0", 5);
    let mut cluster = scene.led_by(A, 0);
    cluster.settle();
    cluster.hold_swaps(A);
    cluster.disk(A).inject_on(Fault::FailedSync, ".log");
    drop(cluster.submit(A, "x", Acks::All).unwrap());
    drop(cluster.time_out(A));
    cluster.settle();
    assert!(cluster.submit(A, "y", Acks::All).is_err());
    cluster.release_swaps(A);
    cluster.run_for(3 * SECOND);
    assert_eq!(cluster.record(), "A leads e1, ISR A");
}

#[test]
fn a_lone_replica_forgets_damage_that_was_only_its_device_being_away() {
    let mut cluster = Scene::new().replica(A, "0-4:0", 5).led_by(A, 0);
    cluster.settle();
    cluster.disk(A).fail_reads_for(AGES);
    assert_eq!(cluster.read(A, 0), Err(code::KAFKA_STORAGE_ERROR));
    cluster.run_for(SECOND);
    assert!(cluster.engine_log(A).health().damage.is_some());
    cluster.disk(A).clear_faults();
    cluster.run_for(AGES);
    assert_nothing_was_lost(&cluster);
}
