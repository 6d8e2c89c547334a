//! Replicas that are short without knowing it, and disks that go away and come back.

use strandline_engine::sim::{Fault, SimDisk, Unsynced};
use strandline_engine::{Epoch, Isolation, Offset};
use strandline_replicator::{Acks, Cause, NodeId, Refusal, Waiting};

use crate::harness::{A, AGES, B, C, Cluster, SECOND, Scene, code, failure, success};

fn healthy() -> Cluster {
    let scene = Scene::new().min_isr(2).replicas(&[A, B, C], "0-4:0", 5);
    let mut cluster = scene.led_by(A, 0);
    cluster.settle();
    cluster
}

fn commit(cluster: &mut Cluster, leader: NodeId, count: usize) {
    for _ in 0..count {
        success(cluster.submit(leader, "acknowledged", Acks::All).unwrap());
    }
}

/// Every node is down, knowing only a high watermark of 5. A is back at 5, and the others hold 8.
fn after_the_leader_was_restored(cluster: &mut Cluster) {
    let copy = cluster.disk(A).fork();
    commit(cluster, A, 3);
    for node in cluster.running() {
        cluster.die(node);
    }
    cluster.swap_disk(A, copy);
}

fn assert_clean_and_whole(cluster: &mut Cluster, log: &str) {
    cluster.run_for(AGES);
    cluster.assert_all_committed(log);
    assert!(!cluster.record().contains("unclean"));
}

#[test]
fn an_old_copy_costs_no_record_whichever_node_starts_first() {
    for order in [[A, B, C], [A, C, B], [B, A, C], [B, C, A], [C, A, B]] {
        for gap in [SECOND / 10, AGES] {
            let mut cluster = healthy();
            after_the_leader_was_restored(&mut cluster);
            for node in order {
                cluster.start(node);
                cluster.run_for(gap);
            }
            assert_clean_and_whole(&mut cluster, "0-7:0");
        }
    }
}

#[test]
fn an_old_copy_that_leads_deletes_what_was_deleted_since() {
    let mut cluster = healthy();
    let copy = cluster.disk(A).fork();
    let deletion = cluster.partition(A).delete_before(Offset::new(3));
    cluster.run_for(SECOND);
    success(deletion);
    for node in [A, B, C] {
        cluster.die(node);
    }
    cluster.swap_disk(A, copy);
    for node in [A, B, C] {
        cluster.start(node);
    }
    cluster.run_for(SECOND);
    assert_eq!(cluster.record(), "A leads e1, ISR A B C");
    assert_eq!(cluster.read(A, 0), Err(code::OFFSET_OUT_OF_RANGE));
    cluster.assert_all_committed("3-4:0");
}

#[test]
fn a_restarted_leader_tells_readers_nothing_that_may_be_false() {
    let mut cluster = healthy();
    after_the_leader_was_restored(&mut cluster);
    cluster.start(A);
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "A leads e1, ISR A, ELR B C");
    assert_eq!(cluster.waiting(A), Some(Waiting::Unconfirmed(vec![B, C])));

    assert_eq!(cluster.read(A, 0).unwrap(), "0-4:0");
    for from in [5, 8] {
        assert_eq!(cluster.read(A, from), Err(code::OFFSET_NOT_AVAILABLE));
    }
    let leader = cluster.partition(A);
    assert!(leader.latest_offset(Isolation::ReadUncommitted).is_err());
    assert!(leader.end_of_epoch(Epoch::new(0)).is_err());
}

#[test]
fn what_an_old_copy_writes_alone_does_not_raise_its_rank() {
    let mut cluster = healthy();
    after_the_leader_was_restored(&mut cluster);
    cluster.start(A);
    cluster.run_for(AGES);
    success(cluster.submit(A, "alone", Acks::Leader).unwrap());
    cluster.die(A);
    cluster.start(A);
    cluster.run_for(AGES);
    cluster.start(B);
    assert_clean_and_whole(&mut cluster, "0-7:0");
}

#[test]
fn a_replica_that_was_behind_cannot_confirm_an_old_copy() {
    let mut cluster = healthy();
    cluster.die(C);
    cluster.run_for(SECOND);
    after_the_leader_was_restored(&mut cluster);
    cluster.start(A);
    cluster.start(C);
    cluster.run_for(AGES);
    assert_eq!(cluster.waiting(C), Some(Waiting::Unconfirmed(vec![B])));

    cluster.start(B);
    assert_clean_and_whole(&mut cluster, "0-7:0");
}

#[test]
fn a_forced_election_ends_the_wait_for_confirmation_and_is_unclean() {
    let mut cluster = healthy();
    cluster.die(C);
    cluster.run_for(SECOND);
    after_the_leader_was_restored(&mut cluster);
    cluster.start(A);
    cluster.start(C);
    cluster.force(A);
    cluster.run_for(SECOND);
    assert_eq!(cluster.record(), "A leads e2, unclean e2, ISR A C");
    commit(&mut cluster, A, 1);
}

/// A has restarted and waits for B. C is running, but had fallen out of the ISR.
fn with_an_unconfirmed_leader() -> Cluster {
    let mut cluster = healthy();
    cluster.die(C);
    cluster.run_for(SECOND);
    commit(&mut cluster, A, 1);
    cluster.die(B);
    cluster.die(A);
    cluster.start(A);
    cluster.start(C);
    cluster.run_for(AGES);
    assert_eq!(cluster.waiting(C), Some(Waiting::Unconfirmed(vec![B])));
    cluster
}

#[test]
fn a_forced_election_is_refused_if_the_wait_has_ended_meanwhile() {
    let mut cluster = with_an_unconfirmed_leader();
    cluster.isolate(C);
    cluster.deafen(C);
    cluster.start(B);
    cluster.run_for(SECOND);
    commit(&mut cluster, A, 1);

    let forced = cluster.partition(C).force_election(C);
    cluster.settle();
    assert_eq!(cluster.record(), "A leads e1, ISR A B");
    let error = failure(forced);
    assert!(matches!(error.cause(), Cause::Refused(Refusal::Outdated)));
}

#[test]
fn a_wait_for_a_replica_that_runs_but_offers_nothing_is_shown_and_can_be_ended() {
    let mut cluster = with_an_unconfirmed_leader();
    cluster.hold(B, |_| true);
    cluster.start(B);
    cluster.run_for(AGES);
    assert_eq!(cluster.waiting(A), Some(Waiting::Unconfirmed(vec![B])));
    cluster.force(A);
    cluster.run_for(SECOND);
    commit(&mut cluster, A, 1);
}

#[test]
fn nodes_that_stopped_in_turn_need_no_confirmation_from_one_another() {
    let mut cluster = healthy();
    for node in [C, B] {
        commit(&mut cluster, A, 1);
        cluster.die(node);
        cluster.run_for(SECOND);
    }
    cluster.die(A);
    cluster.start(B);
    cluster.start(C);
    cluster.run_for(SECOND);
    assert_eq!(cluster.record(), "B leads e1, ISR B C");
    cluster.assert_all_committed("0-6:0");
}

#[test]
fn an_old_copy_that_has_matched_but_not_caught_up_is_still_in_doubt() {
    let mut cluster = healthy();
    let copy = cluster.disk(B).fork();
    commit(&mut cluster, A, 3);
    cluster.crash(B);
    cluster.swap_disk(B, copy);
    cluster.hold_pushes(A);
    cluster.start(B);
    cluster.run_for(SECOND);
    assert!(cluster.inspect(B).is_matched);

    cluster.lose_held(A);
    cluster.die(A);
    cluster.release(A);
    assert_clean_and_whole(&mut cluster, "0-7:0");
}

#[test]
fn an_old_copy_does_not_lead_on_records_that_it_has_not_synced() {
    let mut cluster = healthy();
    let copy = cluster.disk(B).fork();
    commit(&mut cluster, A, 3);
    cluster.crash(B);
    cluster.swap_disk(B, copy);
    cluster.start(B);
    cluster.stall_disk(B);
    cluster.run_for(SECOND);
    assert_eq!(cluster.log(B), "0-7:0");

    cluster.die(A);
    cluster.elect(B);
    assert_eq!(cluster.inspect(B).leads, None);
    cluster.resume(B);
    assert_clean_and_whole(&mut cluster, "0-7:0");
}

#[test]
fn an_old_copy_that_ends_in_an_abandoned_epoch_does_not_outrank_the_others() {
    let mut cluster = Scene::new()
        .min_isr(2)
        .replica(A, "0-2:0 3:1", 3)
        .replicas(&[B, C], "0-7:0", 3)
        .led_by(A, 1);
    let copy = cluster.disk(A).fork();
    cluster.die(A);
    cluster.run_for(SECOND);
    cluster.start(A);
    assert_clean_and_whole(&mut cluster, "0-7:0");

    for node in [A, B, C] {
        cluster.lose_power(node, Unsynced::Lost);
    }
    cluster.swap_disk(A, copy);
    cluster.start(A);
    cluster.run_for(SECOND);
    cluster.start(B);
    assert_clean_and_whole(&mut cluster, "0-7:0");
}

#[test]
fn a_torn_log_that_goes_further_takes_over_from_an_old_copy() {
    let mut cluster = healthy();
    let copy = cluster.disk(A).fork();
    commit(&mut cluster, A, 3);
    cluster.run_for(SECOND);
    cluster.tear(B);
    cluster.die(A);
    cluster.die(C);
    cluster.swap_disk(A, copy);
    cluster.start(A);
    cluster.start(B);
    assert_clean_and_whole(&mut cluster, "0-7:0");
}

#[test]
fn empty_directories_elect_nobody_and_a_real_disk_brings_every_record_back() {
    let mut cluster = healthy();
    let disks = [A, B, C].map(|node| {
        cluster.stop(node);
        (node, cluster.disk(node).fork())
    });
    for node in [A, B, C] {
        cluster.start(node);
        cluster.wipe(node);
    }
    cluster.run_for(AGES);
    assert_eq!(cluster.waiting(A), Some(Waiting::DataLost));

    for (node, disk) in disks {
        cluster.stop(node);
        cluster.swap_disk(node, disk);
        cluster.start(node);
        assert_clean_and_whole(&mut cluster, "0-4:0");
    }
}

/// C holds the most, but commits may have gone on without it.
fn after_both_electable_disks_were_lost() -> Cluster {
    let mut cluster = healthy();
    for node in [C, B, A] {
        cluster.stop(node);
        cluster.run_for(SECOND);
    }
    for node in [A, B] {
        cluster.start(node);
        cluster.wipe(node);
    }
    cluster.start(C);
    cluster.run_for(AGES);
    cluster
}

#[test]
fn lost_disks_do_not_erase_a_replica_outside_the_isr() {
    let mut cluster = after_both_electable_disks_were_lost();
    assert_eq!(cluster.waiting(C), Some(Waiting::DataLost));
    cluster.force(C);
    cluster.run_for(SECOND);
    cluster.assert_all_committed("0-4:0");
}

#[test]
fn a_partition_says_that_it_waits_for_a_forced_replica_that_does_not_stand() {
    let mut cluster = after_both_electable_disks_were_lost();
    cluster.hold_swaps(C);
    let _forced = cluster.partition(A).force_election(C);
    cluster.run_for(SECOND);
    assert_eq!(cluster.waiting(A), Some(Waiting::Forced(C)));
    cluster.release_swaps(C);
    cluster.run_for(SECOND);
    assert_eq!(cluster.waiting(A), None);
    cluster.assert_all_committed("0-4:0");
}

#[test]
fn a_partition_that_allows_unclean_elections_takes_the_best_log() {
    let mut cluster = after_both_electable_disks_were_lost();
    drop(cluster.partition(A).set_unclean_elections(true));
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "C leads e1, unclean e1, ISR A B C");
    cluster.assert_all_committed("0-4:0");
}

#[test]
fn a_partition_that_allows_unclean_elections_does_not_wait_for_confirmation() {
    let mut cluster = healthy();
    drop(cluster.partition(A).set_unclean_elections(true));
    cluster.die(C);
    cluster.run_for(SECOND);
    after_the_leader_was_restored(&mut cluster);
    cluster.start(A);
    cluster.start(C);
    cluster.run_for(10 * SECOND);
    assert_eq!(cluster.record(), "A leads e2, unclean e2, ISR A C");
}

#[test]
fn a_leader_that_is_cut_from_running_replicas_does_not_give_up_on_confirmation() {
    let mut cluster = healthy();
    drop(cluster.partition(A).set_unclean_elections(true));
    cluster.settle();
    for node in [C, B, A] {
        cluster.crash(node);
    }
    cluster.isolate(A);
    for node in [A, B, C] {
        cluster.start(node);
    }
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "B leads e2, ISR B C");
}

#[test]
fn a_log_that_fails_to_open_does_not_confirm_an_old_copy() {
    let mut cluster = healthy();
    cluster.die(C);
    cluster.run_for(SECOND);
    after_the_leader_was_restored(&mut cluster);
    (cluster.disk(B)).set_fault_rate_on(Fault::FailedSync, ".log", 1.0);
    cluster.start(A);
    cluster.start(B);
    cluster.run_for(AGES);
    assert!(cluster.record().contains("unopened"));

    cluster.disk(B).clear_faults();
    cluster.start(C);
    assert_clean_and_whole(&mut cluster, "0-7:0");
}

#[test]
fn a_leader_that_gives_up_on_confirmation_leaves_the_lead_to_a_better_log() {
    let mut cluster = healthy();
    drop(cluster.partition(A).set_unclean_elections(true));
    let copy = cluster.disk(A).fork();
    commit(&mut cluster, A, 3);
    cluster.die(C);
    cluster.run_for(SECOND);
    cluster.die(B);
    cluster.die(A);
    cluster.swap_disk(A, copy);
    cluster.start(A);
    cluster.start(C);
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "C leads e2, unclean e2, ISR A C");
    cluster.assert_all_committed("0-7:0");
}

/// A and B are down after an unclean election that kept the first `kept` of 8 committed records.
/// Returns A's disk from before it.
fn after_an_unclean_election(kept: &'static str, count: u64) -> (Cluster, SimDisk) {
    let scene = Scene::new().min_isr(2).replica(A, "0-7:0", 8);
    let mut cluster = scene.replica(B, kept, count).isr(&[A]).led_by(A, 0);
    cluster.hold_pushes(B);
    let copy = cluster.disk(A).fork();
    cluster.die(A);
    cluster.lose_held(B);
    cluster.release(B);
    cluster.force(B);
    cluster.start(A);
    cluster.run_for(AGES);
    assert_eq!(cluster.record(), "B leads e1, unclean e1, ISR A B");
    cluster.assert_all_committed(kept);
    cluster.crash(A);
    cluster.crash(B);
    (cluster, copy)
}

/// It took the lead, and served what only it held as committed.
#[test]
fn an_old_copy_does_not_bring_back_what_an_unclean_election_gave_up() {
    for (kept, count) in [("", 0), ("0-4:0", 5)] {
        for order in [[A, B], [B, A]] {
            let (mut cluster, copy) = after_an_unclean_election(kept, count);
            cluster.swap_disk(A, copy);
            for node in order {
                cluster.start(node);
                cluster.run_for(AGES);
                assert!(cluster.high_watermark(node) <= count);
            }
            assert!(cluster.record().ends_with("unclean e1, ISR A B"));
            cluster.assert_all_committed(kept);
        }
    }
}

#[test]
fn an_old_copy_that_is_forced_keeps_what_an_earlier_unclean_election_gave_up() {
    let (mut cluster, copy) = after_an_unclean_election("0-4:0", 5);
    cluster.swap_disk(A, copy);
    cluster.start(B);
    cluster.run_for(AGES);
    cluster.hold(A, |_| true);
    cluster.start(A);
    cluster.force(A);
    cluster.release(A);
    cluster.run_for(AGES);
    cluster.assert_all_committed("0-7:0");
}
