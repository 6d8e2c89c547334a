//! What readers are told by a new leader, and by a follower.

use strandline_engine::{Epoch, Isolation, Offset};

use crate::harness::{A, B, C, Cluster, LAG_LIMIT, SECOND, Scene, code, failure, success};

#[test]
fn a_new_leader_withholds_the_latest_offset_until_it_commits_up_to_its_epoch() {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0-4:0", 2).led_by(A, 0);
    cluster.die(A);
    cluster.hold_acks_above(C, 0);
    cluster.settle();
    assert_eq!(cluster.record(), "B leads e1, ISR B C");
    let leader = cluster.partition(B);
    let withheld = leader
        .latest_offset(Isolation::ReadUncommitted)
        .unwrap_err();
    assert_eq!(withheld.kafka_code(), code::OFFSET_NOT_AVAILABLE);
    assert_eq!(leader.bounds().unwrap().start.get(), 0);
    assert_eq!(cluster.read(B, 0).unwrap(), "0-1:0");
    assert_eq!(cluster.read(B, 2), Err(code::OFFSET_NOT_AVAILABLE));

    cluster.release(C);
    cluster.settle();
    assert_eq!(
        leader
            .latest_offset(Isolation::ReadUncommitted)
            .unwrap()
            .get(),
        5
    );
}

/// B follows in epoch 3 with log start 2, high watermark 6 and end 9, as C is held at 6.
fn with_a_follower_ahead_of_the_commits(scene: Scene) -> Cluster {
    let mut cluster = scene
        .in_lockstep()
        .replicas(&[A, B], "2-8:3", 6)
        .replica(C, "2-5:3", 6)
        .led_by(A, 3);
    cluster.hold_acks_above(C, 6);
    cluster.hold_swaps(A);
    cluster.settle();
    cluster
}

#[test]
fn a_follower_serves_from_its_log_start_to_its_high_watermark() {
    let cluster = with_a_follower_ahead_of_the_commits(Scene::new());
    assert_eq!(cluster.read(B, 2).unwrap(), "2-5:3");
    for uncommitted in [6, 7, 9] {
        assert_eq!(cluster.read(B, uncommitted).unwrap(), "");
    }
    for outside in [1, 10] {
        assert_eq!(cluster.read(B, outside), Err(code::OFFSET_OUT_OF_RANGE));
    }
}

#[test]
fn a_reader_of_uncommitted_offsets_waits_for_the_commit_or_its_deadline() {
    let mut cluster = with_a_follower_ahead_of_the_commits(Scene::new());
    let follower = cluster.partition(B);
    let wait_for = |offset: u64| follower.wait_for_high_watermark(Offset::new(offset + 1));
    for offset in [6, 7, 9] {
        let mut wait = wait_for(offset).timeout(SECOND);
        cluster.settle();
        assert!(wait.try_take().is_none());
        cluster.run_for(SECOND);
        assert_eq!(failure(wait).kafka_code(), code::REQUEST_TIMED_OUT);
        assert_eq!(cluster.read(B, offset).unwrap(), "");
    }

    let mut wait = wait_for(6);
    assert!(wait.try_take().is_none());
    cluster.hold_acks_above(C, 7);
    cluster.settle();
    assert_eq!(success(wait).high_watermark.get(), 7);
    assert_eq!(cluster.read(B, 6).unwrap(), "6:3");
}

#[test]
fn a_follower_refuses_a_reader_from_another_epoch() {
    let cluster = with_a_follower_ahead_of_the_commits(Scene::new());
    let read_in = |epoch| {
        let fenced = cluster.partition(B).in_epoch(Epoch::new(epoch));
        let records = fenced.read(Offset::new(2), 1024);
        records
            .map(|records| records.next_offset().get())
            .map_err(|error| error.kafka_code())
    };
    assert_eq!(read_in(2), Err(code::FENCED_LEADER_EPOCH));
    assert_eq!(read_in(3), Ok(6));
    assert_eq!(read_in(4), Err(code::UNKNOWN_LEADER_EPOCH));
}

#[test]
fn a_follower_outside_the_isr_sends_readers_back() {
    let cluster = with_a_follower_ahead_of_the_commits(Scene::new().isr(&[A, C]));
    assert!(cluster.inspect(B).is_matched);
    assert_eq!(cluster.read(B, 2), Err(code::NOT_LEADER_OR_FOLLOWER));
}

#[test]
fn a_follower_without_a_leader_for_the_lag_limit_sends_readers_back() {
    let mut cluster = with_a_follower_ahead_of_the_commits(Scene::new());
    cluster.disconnect(B);
    cluster.settle();
    cluster.isolate(B);
    cluster.run_for(LAG_LIMIT - SECOND);
    assert_eq!(cluster.read(B, 2).unwrap(), "2-5:3");

    cluster.run_for(SECOND);
    assert_eq!(cluster.record(), "A leads e3, ISR A B C");
    assert_eq!(cluster.read(B, 2), Err(code::NOT_LEADER_OR_FOLLOWER));
}

/// A registered leader is replaced if its ISR has fallen short, which it may not know.
#[test]
fn a_leader_says_where_the_log_ends_only_once_its_rivals_have_confirmed_its_epoch() {
    let mut cluster = Scene::new().replicas(&[A, B, C], "0-4:0", 5).led_by(A, 0);
    cluster.settle();
    let answered = cluster.partition(A).offsets();
    cluster.run_for(SECOND);
    assert_eq!(success(answered), Offset::ZERO..Offset::new(5));

    cluster.isolate(A);
    cluster.hold_swaps(A);
    let mut withheld = cluster.partition(A).offsets();
    cluster.run_for(SECOND);
    assert!(
        cluster
            .partition(A)
            .latest_offset(Isolation::ReadUncommitted)
            .is_ok()
    );
    assert!(withheld.try_take().is_none());
}
