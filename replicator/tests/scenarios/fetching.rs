//! Long polls on one partition: what ends the wait, and what does not.

use std::time::Duration;

use strandline_engine::{Epoch, Offset, Records};
use strandline_replicator::{Cause, Error, Fetch, NodeId, Partition, Ticket};

use crate::harness::{A, AGES, B, C, Cluster, MILLISECOND, SECOND, Scene, Task, code, show_log};

type Found = Vec<Result<Records, Error>>;

fn three() -> Cluster {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0-1:0", 2).led_by(A, 0);
    cluster.settle();
    cluster
}

fn from(partition: &Partition, offset: u64) -> Fetch {
    let fetch = Fetch::new().max_wait(AGES);
    fetch.partition(partition, Offset::new(offset), 1 << 20)
}

fn start(cluster: &Cluster, node: NodeId, fetch: Fetch) -> Task<Ticket<Found>> {
    Task::new(cluster.replicator(node).fetch(fetch))
}

/// A fetch that has to wait.
#[track_caller]
fn waiting(cluster: &mut Cluster, node: NodeId, fetch: Fetch) -> Task<Ticket<Found>> {
    let mut task = start(cluster, node, fetch);
    for _ in 0..3 {
        assert!(task.run().is_none());
        cluster.settle();
    }
    task
}

/// The batches that it has been woken to, or the Kafka error code.
#[track_caller]
fn outcome(task: &mut Task<Ticket<Found>>) -> Result<String, i16> {
    let [result] = task
        .run()
        .expect("it is waiting")
        .unwrap()
        .try_into()
        .unwrap();
    result
        .map(|records| show_log(records.batches()))
        .map_err(|error| error.kafka_code())
}

#[test]
fn a_fetch_is_woken_by_the_commit_and_not_by_the_append() {
    for node in [A, B] {
        let mut cluster = three();
        let fetch = from(&cluster.partition(node), 2);
        let mut task = waiting(&mut cluster, node, fetch);
        cluster.hold_acks_above(C, 2);
        cluster.write(A, 1);
        assert!(!task.is_woken());
        cluster.release(C);
        cluster.settle();
        assert_eq!(outcome(&mut task).unwrap(), "2:0");
    }
}

#[test]
fn a_fetch_waits_for_min_bytes() {
    let mut cluster = three();
    cluster.write(A, 1);
    let size = cluster.batches(A, Offset::new(2)).len();
    let fetch = from(&cluster.partition(A), 2).min_bytes(3 * size + size / 2);
    let mut task = waiting(&mut cluster, A, fetch);
    for _ in 0..3 {
        assert!(task.run().is_none());
        cluster.write(A, 1);
    }
    assert_eq!(outcome(&mut task).unwrap(), "2-5:0");
}

#[test]
fn at_its_deadline_a_fetch_returns_what_there_is() {
    let mut cluster = three();
    let fetch = from(&cluster.partition(A), 2).min_bytes(1 << 20);
    let mut task = start(&cluster, A, fetch.max_wait(SECOND));
    assert!(task.run().is_none());
    cluster.write(A, 1);
    assert!(task.run().is_none());
    cluster.run_for(SECOND - 3 * MILLISECOND);
    assert!(task.run().is_none());
    cluster.run_for(MILLISECOND);
    assert_eq!(outcome(&mut task).unwrap(), "2:0");
}

#[test]
fn a_cold_read_is_left_to_the_node_and_a_warm_one_is_not() {
    let mut cluster = three();
    cluster.write(A, 1);
    let mut warm = start(&cluster, A, from(&cluster.partition(A), 2));
    assert_eq!(outcome(&mut warm).unwrap(), "2:0");

    let mut cold = start(&cluster, A, from(&cluster.partition(A), 0));
    assert!(cold.run().is_none());
    cluster.run_for(Duration::ZERO);
    assert!(outcome(&mut cold).unwrap().starts_with("0-"));
}

#[test]
fn a_cold_read_hears_that_the_node_has_stopped() {
    let mut cluster = three();
    let mut cold = start(&cluster, A, from(&cluster.partition(A), 0));
    assert!(cold.run().is_none());
    cluster.crash(A);
    let found = cold.run().unwrap().unwrap();
    assert!(matches!(found[..], [Err(Error::Rejected(Cause::Closed))]));
}

#[test]
fn an_error_ends_a_fetch_at_once() {
    let cluster = three();
    let leader = cluster.partition(A);
    let beyond = from(&leader, 3).min_bytes(100);
    let out_of_range = outcome(&mut start(&cluster, A, beyond));
    assert_eq!(out_of_range, Err(code::OFFSET_OUT_OF_RANGE));

    let fenced = from(&leader, 2).partition(&leader.in_epoch(Epoch::new(1)), Offset::new(2), 1);
    let found = start(&cluster, A, fenced).run().unwrap().unwrap();
    assert!(found[0].as_ref().unwrap().is_empty());
    let error = found[1].as_ref().unwrap_err();
    assert_eq!(error.kafka_code(), code::UNKNOWN_LEADER_EPOCH);
}

#[test]
fn a_change_of_leader_ends_a_fetch() {
    let mut cluster = three();
    let (former, bystander) = (cluster.partition(A), cluster.partition(C));
    let mut plain = waiting(&mut cluster, A, from(&former, 2));
    let mut fenced = waiting(&mut cluster, C, from(&bystander.in_epoch(Epoch::new(0)), 2));
    drop(former.move_leadership(B));
    cluster.settle();
    assert_eq!(outcome(&mut plain).unwrap(), "");
    assert_eq!(outcome(&mut fenced), Err(code::FENCED_LEADER_EPOCH));
}

#[test]
fn a_deletion_or_a_stop_ends_a_fetch() {
    let mut cluster = three();
    let (leader, follower) = (cluster.partition(A), cluster.partition(C));
    let mut deleted = waiting(&mut cluster, A, from(&leader, 2));
    let mut stopped = waiting(&mut cluster, C, from(&follower, 2));
    cluster.crash(C);
    assert_eq!(outcome(&mut stopped), Err(code::NOT_LEADER_OR_FOLLOWER));
    drop(leader.delete());
    cluster.settle();
    assert_eq!(outcome(&mut deleted), Err(code::UNKNOWN_TOPIC_OR_PARTITION));
}

#[test]
fn a_reader_ahead_of_a_follower_hears_that_its_high_watermark_has_moved() {
    let scene = Scene::new().in_lockstep().replicas(&[A, B], "0-5:0", 2);
    let mut cluster = scene.replica(C, "0-1:0", 2).led_by(A, 0);
    cluster.hold_acks_above(C, 2);
    cluster.settle();
    let (leader, follower) = (cluster.partition(A), cluster.partition(B));
    let mut at_leader = waiting(&mut cluster, A, from(&leader, 5));
    let mut at_follower = waiting(&mut cluster, B, from(&follower, 5));
    cluster.hold_acks_above(C, 3);
    cluster.settle();
    assert_eq!(outcome(&mut at_follower).unwrap(), "");
    assert!(at_leader.run().is_none());
}

#[test]
fn a_dropped_fetch_lets_go_of_its_waker() {
    let mut cluster = three();
    let fetch = from(&cluster.partition(A), 2);
    let task = waiting(&mut cluster, A, fetch);
    assert!(task.drop_frees_waker());
}
