//! Swaps of the record that come late, time out or race.

use strandline_replicator::store::Swap;
use strandline_replicator::{Role, Standing};

use crate::harness::{A, AGES, B, C, Cluster, OUTSIDER_GRACE, Scene};

fn with_an_addition_under_way() -> Cluster {
    let mut cluster = Scene::new()
        .replicas(&[A, B], "0-9:0", 10)
        .isr(&[A])
        .led_by(A, 0);
    cluster.hold_swaps(A);
    cluster.settle();
    assert_eq!(cluster.proposal(A).unwrap(), "A leads e0, ISR A B");
    cluster.isolate(B);
    cluster
}

fn assert_partition_waits_for_its_leader(mut cluster: Cluster) {
    cluster.die(A);
    cluster.release(B);
    cluster.run_for(AGES);
    assert_eq!(cluster.log(B), "");
    assert_eq!(cluster.inspect(B).standing, Standing::Trusted);
    assert_eq!(cluster.partition(B).status().unwrap().leader, None);
    assert!(!cluster.may_win(B));

    cluster.start(A);
    cluster.settle();
    assert_eq!(cluster.record(), "A leads e1, ISR A B");
    cluster.assert_all_committed("0-9:0");
}

#[test]
fn an_addition_that_arrives_after_a_wipe_fails() {
    let mut cluster = with_an_addition_under_way();
    cluster.wipe(B);
    cluster.settle();
    assert!(!cluster.land(A));
    assert_eq!(cluster.record(), "A leads e0, ISR A, listed B (-,0) behind");
    assert_partition_waits_for_its_leader(cluster);
}

#[test]
fn a_wiped_replica_undoes_an_addition_that_arrived_first() {
    let mut cluster = with_an_addition_under_way();
    assert!(cluster.land(A));
    cluster.wipe(B);
    cluster.settle();
    assert_eq!(cluster.record(), "A leads e0, ISR A, listed B (-,0)");
    assert_partition_waits_for_its_leader(cluster);
}

/// The addition of C has timed out. C is stuck at 10, so long that only that swap is a reason to
/// wait for it, and the others have reached 15.
fn with_an_addition_in_doubt() -> (Cluster, Swap) {
    let mut cluster = Scene::new()
        .replicas(&[A, B, C], "0-9:0", 10)
        .isr(&[A, B])
        .led_by(A, 0);
    cluster.hold_swaps(A);
    cluster.settle();
    assert_eq!(cluster.proposal(A).unwrap(), "A leads e0, ISR A B C");
    let addition = cluster.time_out(A);
    cluster.stall_disk(C);
    cluster.write(A, 5);
    cluster.run_for(OUTSIDER_GRACE);

    cluster.time_out(A);
    cluster.run_until(|cluster| cluster.proposal(A).is_some());
    assert_eq!(cluster.history(), ["A leads e0, ISR A B"]);
    assert_eq!(cluster.position(A, B), Some(15));
    assert_eq!(cluster.high_watermark(A), 10);
    (cluster, addition)
}

#[test]
fn an_addition_that_timed_out_and_lands_late_was_waited_for_all_along() {
    let (mut cluster, addition) = with_an_addition_in_doubt();
    assert!(cluster.land_late(&addition));
    assert!(!cluster.land(A));
    assert_eq!(cluster.history()[1..], ["A leads e0, ISR A B C"]);
    assert_eq!(cluster.high_watermark(A), 10);

    cluster.resume(C);
    cluster.settle();
    cluster.assert_all_committed("0-14:0");
}

#[test]
fn a_write_that_changes_nothing_rules_out_an_addition_that_timed_out() {
    let (mut cluster, addition) = with_an_addition_in_doubt();
    assert!(cluster.land(A));
    assert_eq!(cluster.history()[1..], ["A leads e0, ISR A B"]);
    assert_eq!(cluster.high_watermark(A), 15);
    assert!(!cluster.land_late(&addition));
}

#[test]
fn of_two_candidates_one_wins_and_the_other_follows() {
    for (winner, loser, won) in [(B, C, "B leads e1, ISR B C"), (C, B, "C leads e1, ISR B C")] {
        let (mut cluster, addition) = with_an_addition_in_doubt();
        assert!(cluster.land_late(&addition));
        cluster.die(A);
        cluster.resume(C);
        cluster.hold_swaps(B);
        cluster.hold_swaps(C);
        cluster.run_until(|cluster| cluster.proposal(B).and(cluster.proposal(C)).is_some());

        cluster.deafen(loser);
        assert!(cluster.land(winner));
        assert!(!cluster.land(loser));
        cluster.release_swaps(winner);
        cluster.release_swaps(loser);
        cluster.run_for(AGES);
        assert_eq!(cluster.history()[2..], [won]);
        let status = cluster.partition(loser).status().unwrap();
        assert_eq!(status.role, Role::Follower);
        cluster.assert_all_committed("0-14:0");
    }
}
