//! A replica that only streams skips its steps, and still notices all that they would.

use strandline_replicator::{Acks, Cause};

use crate::harness::{A, B, C, Cluster, LAG_LIMIT, SECOND, Scene, Task, batch, success};

fn healthy() -> Cluster {
    let scene = Scene::new().min_isr(2).replicas(&[A, B, C], "0-4:0", 5);
    let mut cluster = scene.led_by(A, 0);
    cluster.run_for(SECOND);
    cluster
}

fn steady(cluster: &Cluster) -> [bool; 3] {
    [A, B, C].map(|node| cluster.inspect(node).is_steady)
}

#[test]
fn a_leader_is_steady_only_while_every_replica_is_in_sync() {
    let mut cluster = healthy();
    success(cluster.submit(A, "x", Acks::All).unwrap());
    assert_eq!(steady(&cluster), [true; 3]);
    cluster.isolate(C);
    cluster.run_for(2 * LAG_LIMIT);
    assert_eq!(steady(&cluster), [false, true, false]);
    cluster.release(C);
    cluster.run_for(LAG_LIMIT);
    assert_eq!(steady(&cluster), [true; 3]);
}

#[test]
fn a_follower_that_stops_acknowledging_is_dropped_on_time_while_writes_go_on() {
    let mut cluster = healthy();
    cluster.hold_acks_above(C, 5);
    let mut write_for = |tenths| {
        for _ in 0..10 * tenths {
            cluster.write(A, 1);
            cluster.run_for(LAG_LIMIT / 100);
        }
        cluster.record()
    };
    assert_eq!(write_for(9), "A leads e0, ISR A B C");
    assert_eq!(write_for(2), "A leads e0, ISR A B");
}

#[test]
fn a_write_waits_for_its_space_without_the_partitions_lock() {
    let mut cluster = healthy();
    let partition = cluster.partition(A);
    let mut write = Task::new(partition.submit(batch(&[7; 100 << 10]), Acks::All));
    assert!(write.run().is_none());
    assert_eq!(cluster.log(A), "0-4:0");
    cluster.run_for(SECOND);
    let ticket = write.run().unwrap().unwrap();
    cluster.run_for(SECOND);
    success(ticket);
    cluster.assert_all_committed("0-5:0");
}

#[test]
fn a_leader_whose_disk_never_makes_the_space_is_replaced() {
    let mut cluster = healthy();
    cluster.stall_disk(A);
    let partition = cluster.partition(A);
    let mut write = Task::new(partition.submit(batch(&[7; 100 << 10]), Acks::All));
    assert!(write.run().is_none());
    cluster.run_for(LAG_LIMIT + SECOND);
    assert!(cluster.record().starts_with("B leads e1"));
    let refused = write.run().unwrap().unwrap_err();
    assert!(matches!(refused.cause(), Cause::NotLeader { .. }) && !refused.may_be_present());
}
