//! A node that cannot do its job gives it up, and says so.

use std::time::Duration;

use strandline_engine::LogConfig;
use strandline_replicator::{Acks, Cause, Error, NodeId, Role, Unhealthy};

use crate::harness::{A, AGES, B, C, Cluster, LAG_LIMIT, SECOND, Scene, code, failure, success};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

fn healthy(scene: Scene) -> Cluster {
    let scene = scene.min_isr(2).replicas(&[A, B, C], "0-4:0", 5);
    let mut cluster = scene.led_by(A, 0);
    cluster.run_for(SECOND);
    cluster
}

fn large() -> String {
    "x".repeat(100 << 10)
}

fn fill_disk(cluster: &Cluster, node: NodeId) {
    let disk = cluster.disk(node);
    disk.set_capacity(Some(disk.used_bytes()));
}

#[track_caller]
fn assert_commits_soon(cluster: &mut Cluster, leader: NodeId) {
    let write = cluster.submit(leader, &large(), Acks::All).unwrap();
    cluster.run_for(SECOND);
    success(write);
}

#[test]
fn a_leader_with_a_full_disk_hands_over_and_is_not_preferred_until_it_has_room() {
    let mut cluster = healthy(Scene::new().preferring_the_first_replica());
    fill_disk(&cluster, A);
    assert!(cluster.submit(A, &large(), Acks::All).is_err());
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "B leads e1, ISR A B C");
    assert_commits_soon(&mut cluster, B);

    cluster.disk(A).set_capacity(None);
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "A leads e2, ISR A B C");
}

#[test]
fn a_leader_whose_disk_hangs_is_replaced_after_the_lag_limit() {
    let mut cluster = healthy(Scene::new());
    cluster.stall_disk(A);
    let write = cluster.submit(A, "x", Acks::All).unwrap();
    cluster.run_for(LAG_LIMIT + SECOND);
    assert_eq!(cluster.record(), "B leads e1, ISR B C");
    assert!(matches!(failure(write), Error::Unconfirmed(_)));
    assert_commits_soon(&mut cluster, B);
}

/// It stayed in the ISR, and its successor waited another lag limit for it.
#[test]
fn a_handover_does_not_prolong_the_leaders_own_stall() {
    let mut cluster = healthy(Scene::new());
    cluster.stall_disk(A);
    cluster.write(A, 1);
    cluster.run_for(LAG_LIMIT / 4);
    let _moved = cluster.partition(A).move_leadership(B);
    cluster.run_for(LAG_LIMIT * 3 / 4);
    assert_eq!(cluster.record(), "B leads e1, ISR B C");
    assert_commits_soon(&mut cluster, B);
}

#[test]
fn a_leader_stays_when_every_disk_hangs() {
    let mut cluster = healthy(Scene::new());
    for node in [A, B, C] {
        cluster.stall_disk(node);
    }
    cluster.write(A, 1);
    cluster.run_for(AGES);
    assert!(cluster.record().starts_with("A leads e0"));
}

#[test]
fn a_leader_cut_from_its_followers_is_replaced() {
    let mut cluster = healthy(Scene::new());
    cluster.isolate(A);
    cluster.run_for(LAG_LIMIT + 3 * SECOND);
    assert_eq!(cluster.record(), "B leads e1, ISR B C");
    assert_commits_soon(&mut cluster, B);
}

/// It remembered the connections of its own bad time, and never stood on them again.
#[test]
fn a_replica_that_once_led_below_min_isr_still_replaces_an_isolated_leader() {
    let mut cluster = healthy(Scene::new());
    cluster.stall_disk(B);
    cluster.stall_disk(C);
    cluster.write(A, 1);
    cluster.run_until(|cluster| cluster.record() == "A leads e0, ISR A, ELR B C");
    cluster.die(A);
    cluster.resume(B);
    cluster.run_for(SECOND);
    assert!(cluster.record().starts_with("B leads e1, ISR B,"));
    cluster.start(A);
    cluster.run_until(|cluster| cluster.record() == "B leads e1, ISR A B");
    cluster.resume(C);
    cluster.run_for(SECOND);
    cluster.elect(A);

    cluster.isolate(A);
    cluster.run_for(LAG_LIMIT + 3 * SECOND);
    assert_eq!(cluster.record(), "B leads e3, ISR B C");
}

#[test]
fn a_return_to_the_preferred_replica_does_not_prolong_a_followers_stall() {
    let mut cluster = healthy(Scene::new().preferring_the_first_replica());
    cluster.elect(B);
    cluster.run_for(5 * SECOND);
    cluster.stall_disk(C);
    let write = cluster.submit(B, "x", Acks::All).unwrap();
    cluster.run_for(7 * SECOND);
    drop(cluster.submit(B, "y", Acks::All).unwrap());
    cluster.run_for(4 * SECOND);
    success(write);
}

#[test]
fn leadership_stays_when_no_node_reaches_another() {
    let mut cluster = healthy(Scene::new());
    cluster.isolate(A);
    cluster.isolate(B);
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "A leads e0, ISR A, ELR B C");
}

#[test]
fn a_leader_cut_from_the_store_sends_its_clients_away() {
    for is_isolated in [false, true] {
        let mut cluster = healthy(Scene::new());
        cluster.cut_off_from_store(A);
        if is_isolated {
            cluster.isolate(A);
        }
        cluster.hold_acks_above(C, 5);
        let write = cluster.submit(A, "x", Acks::All).unwrap();
        cluster.run_for(3 * SECOND);

        assert_eq!(failure(write).kafka_code(), code::NOT_LEADER_OR_FOLLOWER);
        assert_eq!(cluster.replicator(A).health(), Err(Unhealthy::CutOff));
        assert_eq!(cluster.read(A, 0), Err(code::NOT_LEADER_OR_FOLLOWER));
        assert!(cluster.submit(A, "y", Acks::All).is_err());
        let status = cluster.partition(A).status().unwrap();
        assert_eq!((status.role, status.leader), (Role::None, None));
    }
}

#[test]
fn with_the_store_down_for_all_a_whole_isr_commits_and_serves() {
    let mut cluster = healthy(Scene::new());
    cluster.stop_store();
    for _ in 0..20 {
        assert_commits_soon(&mut cluster, A);
        for node in [A, B, C] {
            assert_eq!(cluster.replicator(node).health(), Ok(()));
            assert!(cluster.read(node, 0).is_ok());
        }
    }
}

#[test]
fn a_deletion_is_over_only_once_a_paused_replica_has_stopped_serving() {
    let mut cluster = healthy(Scene::new());
    cluster.pause(C);
    let partition = cluster.partition(A);
    drop(partition.delete());
    let mut over = partition.wait_until_deleted();
    cluster.run_for(3 * SECOND);
    assert!(over.try_take().is_none());
    cluster.run_for(2 * SECOND);
    success(over);

    cluster.cut_off_from_store(C);
    cluster.resume(C);
    for _ in 0..20 {
        cluster.settle();
        assert_eq!(cluster.read(C, 0), Err(code::NOT_LEADER_OR_FOLLOWER));
    }
}

#[test]
fn a_peer_that_lags_behind_the_store_does_not_bring_a_fenced_node_back() {
    let mut cluster = healthy(Scene::new());
    drop(cluster.partition(A).reassign([C]));
    cluster.run_for(SECOND);
    cluster.deafen(B);
    cluster.pause(C);
    let partition = cluster.partition(A);
    drop(partition.delete());
    let over = partition.wait_until_deleted();
    cluster.run_for(5 * SECOND);
    success(over);

    cluster.crash(A);
    cluster.cut_off_from_store(C);
    cluster.resume(C);
    for _ in 0..40 {
        cluster.run_for(SECOND / 10);
        assert_eq!(cluster.read(C, 0), Err(code::NOT_LEADER_OR_FOLLOWER));
    }
}

#[test]
fn a_node_that_was_paused_while_the_store_is_down_for_all_serves_again() {
    let mut cluster = healthy(Scene::new());
    cluster.stop_store();
    cluster.pause(C);
    cluster.run_for(4 * SECOND);
    cluster.resume(C);
    cluster.run_for(2 * SECOND);
    assert_eq!(cluster.replicator(C).health(), Ok(()));
}

#[test]
fn a_deletion_waits_for_a_replica_whose_start_has_yet_to_be_heard_of() {
    let mut cluster = healthy(Scene::new());
    drop(cluster.partition(A).reassign([C]));
    cluster.run_for(SECOND);
    cluster.die(C);
    cluster.run_for(5 * SECOND);
    cluster.deafen(A);
    cluster.start(C);
    cluster.settle();
    cluster.cut_off_from_store(C);
    let partition = cluster.partition(A);
    let (deleted, mut over) = (partition.delete(), partition.wait_until_deleted());
    cluster.run_for(SECOND / 2);
    success(deleted);
    assert!(cluster.read(C, 0).is_ok() && over.try_take().is_none());

    cluster.undeafen(A);
    cluster.run_for(5 * SECOND);
    success(over);
    assert_eq!(cluster.read(C, 0), Err(code::NOT_LEADER_OR_FOLLOWER));
}

#[test]
fn a_deletion_waits_for_a_replica_that_came_and_went_between_two_listings() {
    let mut cluster = healthy(Scene::new());
    drop(cluster.partition(A).reassign([C]));
    cluster.run_for(SECOND);
    cluster.die(C);
    cluster.run_for(5 * SECOND);
    cluster.deafen(A);
    cluster.start(C);
    cluster.settle();
    cluster.pause(C);
    let partition = cluster.partition(A);
    let (deleted, mut over) = (partition.delete(), partition.wait_until_deleted());
    // The registration lapses after 2 s, and its node may serve for 2 s more.
    cluster.run_for(5 * SECOND / 2);
    success(deleted);

    cluster.undeafen(A);
    cluster.run_for(SECOND);
    assert!(over.try_take().is_none());
    cluster.run_for(2 * SECOND);
    success(over);
}

#[test]
fn a_node_that_registers_again_serves_nothing_until_it_has_heard_what_it_missed() {
    let mut cluster = healthy(Scene::new());
    drop(cluster.partition(A).reassign([C]));
    cluster.run_for(SECOND);
    cluster.pause(C);
    let partition = cluster.partition(A);
    drop(partition.delete());
    let over = partition.wait_until_deleted();
    cluster.run_for(5 * SECOND);
    success(over);

    cluster.deafen(C);
    cluster.notice_lapse(C);
    cluster.resume(C);
    for _ in 0..20 {
        cluster.settle();
        assert_eq!(cluster.read(C, 0), Err(code::NOT_LEADER_OR_FOLLOWER));
    }
    cluster.undeafen(C);
    cluster.settle();
    assert_eq!(cluster.replicator(C).health(), Ok(()));
}

#[test]
fn a_node_that_is_cut_off_forces_no_election_on_a_sound_leader() {
    let mut cluster = healthy(Scene::new());
    cluster.isolate(C);
    cluster.run_for(AGES);
    cluster.cut_off_from_store(C);
    cluster.run_for(3 * SECOND);
    let forced = cluster.partition(C).force_election(C);
    cluster.settle();
    assert_eq!(cluster.record(), "A leads e0, ISR A B");
    let error = failure(forced);
    assert!(matches!(error.cause(), Cause::ElectionNotNeeded { .. }));
}

/// Five records that are kept for a day, and then a restart of `ahead` with their clocks wrong.
fn start_after_retention(replicas: &[NodeId], ahead: &[NodeId]) -> u64 {
    let mut cluster = healthy(Scene::new());
    let config = LogConfig::default().retention_time(Some(Duration::from_secs(24 * 3600)));
    drop(cluster.partition(A).reconfigure(config));
    drop(cluster.partition(A).reassign(replicas.iter().copied()));
    cluster.run_for(SECOND);
    for &node in ahead {
        cluster.stop(node);
        cluster.put_clock_ahead(node, YEAR);
        cluster.start(node);
        cluster.run_for(3 * SECOND);
    }
    cluster.elect(A);
    cluster.run_for(SECOND);
    cluster.maintain(A);
    cluster.engine_log(A).bounds().start.get()
}

#[test]
fn one_wrong_clock_deletes_nothing() {
    assert_eq!(start_after_retention(&[A, B, C], &[A]), 0);
    assert_eq!(start_after_retention(&[A, B, C], &[A, B]), 0);
    assert_eq!(start_after_retention(&[A], &[A]), 0);
    assert_eq!(start_after_retention(&[A, B, C], &[A, B, C]), 5);
}

#[test]
fn a_lone_replica_goes_by_a_clock_that_a_later_heartbeat_has_shown() {
    assert_eq!(start_after_retention(&[A], &[A, B]), 5);
}
