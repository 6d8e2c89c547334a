//! Whoever waits is woken when there is no more point.

use strandline_engine::Offset;
use strandline_replicator::{Acks, Cause, Error, Partition};

use crate::harness::{A, B, C, Cluster, LAG_LIMIT, SECOND, Scene, Task, batch};

/// The error that `future` is woken to by `event`.
#[track_caller]
fn woken_by<T>(future: impl Future<Output = Result<T, Error>>, event: impl FnOnce()) -> Error {
    let mut task = Task::new(future);
    assert!(task.run().is_none());
    event();
    let result = task.run().expect("it was not woken");
    result.err().expect("it did not fail")
}

fn three() -> Cluster {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0:0", 1).led_by(A, 0);
    cluster.settle();
    cluster
}

/// Writes until there is no room, letting no time pass.
fn fill(leader: &Partition, value: &[u8], acks: Acks) {
    let batch = batch(value);
    let error = std::iter::repeat_with(|| leader.try_submit(&batch, acks)).find_map(Result::err);
    assert!(matches!(error, Some(Error::Rejected(Cause::Busy))));
}

fn with_a_stalled_leader() -> (Cluster, Partition) {
    let mut cluster = Scene::new().replica(A, "0:0", 1).led_by(A, 0);
    cluster.settle();
    cluster.stall_disk(A);
    let leader = cluster.partition(A);
    fill(&leader, &vec![0; 512 << 10], Acks::None);
    cluster.settle();
    (cluster, leader)
}

#[test]
fn a_write_waits_for_the_disk_no_longer_than_its_timeout() {
    let (mut cluster, leader) = with_a_stalled_leader();
    let submit = leader.submit(batch(b"x"), Acks::All).timeout(SECOND);
    let error = woken_by(submit, || cluster.run_for(SECOND));
    assert!(matches!(error, Error::Rejected(Cause::TimedOut)));
}

#[test]
fn a_write_that_waits_for_the_disk_hears_that_the_node_has_stopped() {
    let (mut cluster, leader) = with_a_stalled_leader();
    let error = woken_by(leader.submit(batch(b"x"), Acks::All), || cluster.crash(A));
    assert!(matches!(error, Error::Rejected(Cause::Closed)));
}

#[test]
fn writes_that_wait_to_commit_keep_out_no_others() {
    let cluster = three();
    let leader = cluster.partition(A);
    fill(&leader, b"x", Acks::All);
    for acks in [Acks::None, Acks::Leader] {
        drop(leader.try_submit(&batch(b"x"), acks).unwrap());
    }
}

#[test]
fn a_write_waits_for_an_unconfirmed_leader_no_longer_than_its_stall_timeout() {
    let scene = Scene::new().min_isr(2).replicas(&[A, B, C], "0:0", 1);
    let mut cluster = scene.led_by(A, 0);
    cluster.settle();
    for node in [A, B, C] {
        cluster.die(node);
    }
    for node in [B, C] {
        cluster.hold(node, |_| true);
    }
    for node in [A, B, C] {
        cluster.start(node);
    }
    cluster.run_for(SECOND);
    assert_eq!(cluster.record(), "A leads e1, ISR A B C");
    let leader = cluster.partition(A);
    let submit = leader.submit(batch(b"x"), Acks::All).stall_timeout(SECOND);
    let error = woken_by(submit, || cluster.run_for(SECOND));
    assert!(matches!(error, Error::Rejected(Cause::Busy)), "{error}");
}

#[test]
fn a_reader_hears_that_its_follower_has_been_adrift_too_long() {
    let mut cluster = three();
    cluster.hold_swaps(A);
    cluster.isolate(C);
    cluster.run_until(|cluster| !cluster.inspect(C).is_matched);
    let wait = cluster.partition(C).wait_for_high_watermark(Offset::new(2));
    let error = woken_by(wait, || cluster.run_for(LAG_LIMIT));
    assert!(matches!(error.cause(), Cause::NotInSync { .. }));
}
