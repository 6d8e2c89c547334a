//! Rot, torn writes, failed syncs and full disks.

use strandline_engine::Durability;
use strandline_engine::sim::{Fault, Unsynced};
use strandline_replicator::{Acks, Error, Standing};

use crate::harness::{A, AGES, B, C, Cluster, SECOND, Scene, code, failure, success};

#[test]
fn a_crash_between_the_cut_and_the_swap_does_not_hide_a_loss() {
    let mut cluster = Scene::new()
        .min_isr(2)
        .replicas(&[A, B, C], "0-9:0", 10)
        .led_by(A, 0);
    cluster.crash(B);
    cluster.start(B);
    cluster.hold_swaps(B);
    cluster.settle();
    cluster.rot_beyond_repair(&[(B, 4)]);
    cluster.settle();
    assert!(cluster.land(B));
    cluster.settle();
    assert_eq!(cluster.log(B), "0-3:0");
    assert_eq!(cluster.high_watermark(B), 4);

    cluster.lose_power(B, Unsynced::Lost);
    cluster.start(B);
    assert!(cluster.engine_log(B).health().damage.is_none());
    assert!(cluster.engine_log(B).health().loss.is_some());
    assert_eq!(
        cluster.history()[1],
        "A leads e0, ISR A C, listed B (0,10) withheld"
    );
    cluster.die(A);
    cluster.run_for(SECOND);
    assert_eq!(cluster.election(1), "C leads e1, ISR C, ELR A");
    assert_eq!(cluster.handshake(B), "offer (0,4), match (0,10)");
    cluster.assert_all_committed("0-9:0");
}

#[test]
fn a_torn_log_that_crashes_again_before_its_swap_still_owns_up() {
    let mut cluster = Scene::new()
        .min_isr(2)
        .replicas(&[A, B, C], "0-9:0", 10)
        .led_by(A, 0);
    cluster.tear(B);
    cluster.start(B);
    cluster.hold_swaps(B);
    cluster.settle();
    assert_eq!(cluster.record(), "A leads e0, ISR A B C");

    // The torn bytes are gone now, and only the note tells of them.
    cluster.lose_power(B, Unsynced::Lost);
    cluster.die(A);
    cluster.start(B);
    cluster.release_swaps(B);
    cluster.run_for(SECOND);
    let history = cluster.history();
    assert!(
        history.iter().any(|it| it.contains("listed B")),
        "{history:?}"
    );
    assert!(cluster.election(1).starts_with("C leads e1"), "{history:?}");
}

#[test]
fn bytes_moved_aside_outlast_a_restart_and_the_replicas_return() {
    let has_bytes_aside = |cluster: &Cluster| {
        let mut files = cluster.disk(B).files().into_iter();
        files.any(|path| path.to_string_lossy().contains("strandline.aside"))
    };
    let mut cluster = Scene::new().replicas(&[A, B], "0-9:0", 10).led_by(A, 0);
    cluster.settle();
    cluster.isolate(B);
    cluster.settle();
    cluster.rot_beyond_repair(&[(B, 4)]);
    cluster.run_for(2 * SECOND);
    cluster.stop(B);
    cluster.start(B);
    cluster.settle();
    assert!(has_bytes_aside(&cluster));

    cluster.release(B);
    cluster.run_for(SECOND);
    assert_eq!(cluster.record(), "A leads e0, ISR A B");
    assert!(has_bytes_aside(&cluster));
}

#[test]
fn one_torn_log_may_lack_an_acknowledged_record_so_it_does_not_lead() {
    for intact in [A, C] {
        let mut cluster = Scene::new()
            .min_isr(2)
            .direct_syncs()
            .replicas(&[A, B, C], "0-3:0", 4)
            .led_by(A, 0);
        cluster.settle();
        // It reaches a new block, or its sync would move the recovery point.
        let value = "a".repeat(4096);
        success(cluster.submit(A, &value, Acks::All).unwrap());
        for node in [A, B, C] {
            cluster.lose_power(node, Unsynced::Lost);
        }
        cluster.rot(B, 4);
        cluster.start(B);
        cluster.run_for(AGES);
        assert_eq!(cluster.log(B), "0-3:0");
        assert_eq!(cluster.record(), "A leads e0, ISR A C, listed B (0,4) torn");

        cluster.start(intact);
        cluster.run_for(SECOND);
        cluster.assert_all_committed("0-4:0");
        assert_eq!(cluster.values(B, 4), [value]);
    }
}

/// A and B are back, and C is still down.
fn after_a_power_cut_tore_every_log(scene: Scene) -> Cluster {
    let mut cluster = scene
        .min_isr(2)
        .replica(A, "0-6:0", 5)
        .replica(B, "0-4:0", 5)
        .replica(C, "0-5:0", 5)
        .led_by(A, 0);
    for node in [A, B, C] {
        cluster.tear(node);
    }
    cluster.start(A);
    cluster.start(B);
    cluster
}

#[test]
fn min_isr_torn_logs_vouch_for_the_longest_of_them() {
    let mut cluster = after_a_power_cut_tore_every_log(Scene::new());
    cluster.hold_swaps(A);
    cluster.hold_swaps(B);
    cluster.settle();
    assert!(cluster.land(A));
    cluster.release_swaps(B);
    assert_eq!(
        cluster.record(),
        "no leader after e0, ISR C, listed A (0,7) torn, listed B (0,5) torn"
    );
    assert!(!cluster.may_win(B));

    cluster.run_for(29 * SECOND);
    assert_eq!(cluster.proposal(A), None);
    cluster.run_until(|cluster| cluster.proposal(A).is_some());
    assert!(cluster.land(A));
    assert_eq!(
        cluster.record(),
        "A leads e1, ISR A, ELR C, listed B (0,5) torn"
    );
    assert_eq!(cluster.high_watermark(A), 5);
    cluster.release_swaps(A);
    assert_eq!(cluster.record(), "A leads e1, ISR A B");
    cluster.assert_all_committed("0-6:0");
}

#[test]
fn a_lone_replica_with_a_torn_log_leads_again_at_once() {
    let mut cluster = Scene::new().min_isr(2).replica(A, "0-4:0", 5).led_by(A, 0);
    cluster.tear(A);
    cluster.start(A);
    cluster.settle();
    assert_eq!(
        cluster.history()[1..],
        [
            "no leader after e0, listed A (0,5) torn",
            "A leads e1, ISR A"
        ]
    );
    cluster.assert_all_committed("0-4:0");
}

#[test]
fn without_fsync_a_power_cut_waits_for_every_replica_and_is_unclean() {
    let mut cluster = after_a_power_cut_tore_every_log(Scene::new().no_fsync());
    cluster.run_for(AGES);
    assert_eq!(
        cluster.record(),
        "no leader after e0, ISR C, listed A (0,7), listed B (0,5)"
    );

    cluster.start(C);
    cluster.settle();
    assert_eq!(cluster.election(1), "A leads e1, unclean e1, ISR A");
    cluster.assert_all_committed("0-6:0");
}

#[test]
fn a_log_is_judged_by_the_mode_it_was_written_in() {
    let mut cluster = Scene::new()
        .no_fsync()
        .min_isr(2)
        .replicas(&[A, B], "", 0)
        .led_by(A, 0);
    cluster.settle();
    cluster.write(A, 5);
    assert_eq!(cluster.position(A, B), Some(5));
    cluster.reconfigure(B, Durability::Fsync);
    cluster.lose_power(B, Unsynced::Lost);
    cluster.pause(A);

    cluster.start(B);
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "A leads e0, ISR A, listed B (-,0)");
    assert!(!cluster.may_win(B));
}

/// A's process stays up, and so keeps its registration.
fn after_the_leaders_write_met(fault: Fault, file: &str, scene: Scene) -> Cluster {
    let mut cluster = scene.replica(A, "0-4:0", 5).led_by(A, 0);
    cluster.settle();
    cluster.disk(A).inject_on(fault, file);
    let write = cluster.submit(A, "x", Acks::All).unwrap();
    assert_eq!(cluster.disk(A).fault_count(fault), 1);
    assert!(matches!(failure(write), Error::Unconfirmed(_)));
    cluster.run_for(SECOND);
    cluster
}

#[test]
fn a_leader_whose_sync_fails_resigns_and_comes_back_without_a_restart() {
    let scene = Scene::new().direct_syncs().replicas(&[B, C], "0-4:0", 5);
    let mut cluster = after_the_leaders_write_met(Fault::FailedSync, ".log", scene);
    assert_eq!(cluster.history()[1], "no leader after e0, ISR A B C");
    assert_eq!(cluster.record(), "A leads e1, ISR A B C");
    cluster.write(A, 1);
    cluster.assert_all_committed("0-5:0 6:1");
}

#[test]
fn a_lone_replica_whose_sync_fails_leads_again_with_no_loss() {
    let scene = Scene::new().direct_syncs();
    let mut cluster = after_the_leaders_write_met(Fault::FailedSync, ".log", scene);
    assert_eq!(cluster.record(), "A leads e1, ISR A");
    cluster.assert_all_committed("0-5:0");

    // The record whose sync failed was kept, so it must have been written again.
    cluster.lose_power(A, Unsynced::Lost);
    cluster.start(A);
    assert_eq!(cluster.log(A), "0-5:0");
}

#[test]
fn a_leader_whose_journal_fails_makes_way_and_rejoins_once_reopened() {
    let scene = Scene::new().replicas(&[B, C], "0-4:0", 5);
    let mut cluster = after_the_leaders_write_met(Fault::FailedWrite, ".journal", scene);
    assert_eq!(cluster.record(), "B leads e1, ISR B C");
    cluster.write(B, 1);

    cluster.crash(A);
    cluster.start(A);
    cluster.run_for(SECOND);
    assert_eq!(cluster.record(), "B leads e1, ISR A B C");
    cluster.assert_all_committed("0-4:0 5:1");
}

#[test]
fn full_disks_refuse_a_write_and_cost_nobody_their_standing() {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0-4:0", 5).led_by(A, 0);
    cluster.settle();
    for disk in [A, B, C].map(|node| cluster.disk(node)) {
        disk.set_capacity(Some(disk.used_bytes()));
    }
    let more_than_is_reserved = "x".repeat(100 << 10);
    // Each tries once, and the last has nobody left to hand over to.
    for leader in [A, B, C, C, C] {
        let refused = cluster
            .submit(leader, &more_than_is_reserved, Acks::All)
            .unwrap_err();
        assert!(matches!(refused, Error::Rejected(_)));
        assert_eq!(refused.kafka_code(), code::KAFKA_STORAGE_ERROR);
        cluster.run_for(AGES);
    }
    assert_eq!(cluster.record(), "C leads e2, ISR A B C");
    cluster.assert_all_committed("0-4:0");
    for node in [A, B, C] {
        assert_eq!(cluster.read(node, 0).unwrap(), "0-4:0");
        cluster.disk(node).set_capacity(None);
    }

    let appended = success(
        cluster
            .submit(C, &more_than_is_reserved, Acks::All)
            .unwrap(),
    );
    assert_eq!(appended.base_offset.get(), 5);
    cluster.assert_all_committed("0-4:0 5:2");
    let history = cluster.history();
    assert!(
        history.iter().all(|record| record.ends_with("ISR A B C")),
        "{history:?}"
    );
}

#[test]
fn a_follower_with_a_full_disk_stays_trusted_and_rejoins_once_there_is_room() {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0-4:0", 5).led_by(A, 0);
    cluster.settle();
    let disk = cluster.disk(B).clone();
    disk.set_capacity(Some(disk.used_bytes()));
    let write = cluster
        .submit(A, &"x".repeat(100 << 10), Acks::All)
        .unwrap();
    cluster.run_for(20 * SECOND);
    success(write);
    assert_eq!(cluster.record(), "A leads e0, ISR A C");
    assert_eq!(cluster.inspect(B).standing, Standing::Trusted);

    disk.set_capacity(None);
    cluster.run_until(|cluster| cluster.record() == "A leads e0, ISR A B C");
    cluster.assert_all_committed("0-5:0");
}
