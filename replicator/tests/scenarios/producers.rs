//! Idempotent producers and transactions, across failovers and cuts.

use strandline_engine::sim::Unsynced;
use strandline_engine::{Appended, Batch, Isolation, Marker, Offset};
use strandline_replicator::sim::protocol::Body;
use strandline_replicator::{Acks, Fetch, NodeId, Ticket};

use crate::harness::{A, AGES, B, C, Cluster, SECOND, Scene, Task, code, success};

const P: i64 = 7;
const T: i64 = 8;

fn sequences(first: i32, last: i32) -> Batch {
    let mut builder = Batch::builder().producer(P, 0, first);
    (first..=last).for_each(|_| builder.push(None, Some(b"p")));
    builder.build().unwrap()
}

fn transactional(sequence: i32) -> Batch {
    let builder = Batch::builder()
        .producer(T, 0, sequence)
        .transactional(true);
    builder.record(None, Some(b"t")).build().unwrap()
}

fn abort() -> Batch {
    Batch::marker(Marker::abort(T, 0, 0))
}

#[track_caller]
fn send(cluster: &mut Cluster, node: NodeId, batch: Batch) -> Ticket<Appended> {
    cluster.submit_batch(node, &batch, Acks::All).unwrap()
}

fn three(scene: Scene) -> Cluster {
    let mut cluster = scene.replicas(&[A, B, C], "", 0).led_by(A, 0);
    cluster.settle();
    cluster
}

/// A appends `batch`, which reaches B and not C, and dies.
fn die_half_way(cluster: &mut Cluster, batch: Batch) {
    cluster.isolate(C);
    drop(send(cluster, A, batch));
    cluster.lose_held(A);
    cluster.die(A);
    cluster.release(C);
}

/// Sequences 0 to 4 are committed, and 5 to 7 are on B alone.
fn with_a_batch_in_doubt() -> Cluster {
    let mut cluster = three(Scene::new());
    success(send(&mut cluster, A, sequences(0, 4)));
    die_half_way(&mut cluster, sequences(5, 7));
    assert_eq!([cluster.log(B), cluster.log(C)], ["0-7:0", "0-4:0"]);
    cluster
}

#[test]
fn a_retry_at_a_new_leader_appends_nothing_and_waits_for_the_commit() {
    let mut cluster = with_a_batch_in_doubt();
    cluster.hold_acks_above(C, 5);
    cluster.elect(B);
    let mut retry = send(&mut cluster, B, sequences(5, 7));
    cluster.settle();
    assert_eq!(
        (cluster.log(B).as_str(), cluster.high_watermark(B)),
        ("0-7:0", 5)
    );
    assert!(retry.try_take().is_none());

    cluster.release(C);
    cluster.settle();
    let retry = success(retry);
    assert_eq!((retry.base_offset.get(), retry.is_duplicate), (5, true));
    cluster.assert_all_committed("0-7:0");
}

#[test]
fn a_retry_of_a_batch_that_was_cut_is_new() {
    let mut cluster = with_a_batch_in_doubt();
    cluster.elect(C);
    cluster.write(C, 2);
    cluster.assert_all_committed("0-4:0 5-6:1");
    cluster.elect(B);
    assert_eq!(cluster.record(), "B leads e2, ISR B C");

    let early = cluster.submit_batch(B, &sequences(8, 8), Acks::All);
    assert_eq!(
        early.unwrap_err().kafka_code(),
        code::OUT_OF_ORDER_SEQUENCE_NUMBER
    );
    let retry = success(send(&mut cluster, B, sequences(5, 7)));
    assert_eq!((retry.base_offset.get(), retry.is_duplicate), (7, false));
    cluster.assert_all_committed("0-4:0 5-6:1 7-9:2");
}

#[test]
fn a_retry_does_not_wait_behind_later_writes() {
    let mut cluster = three(Scene::new());
    cluster.hold_acks_above(C, 0);
    let first = send(&mut cluster, A, sequences(0, 0));
    let mut later = send(&mut cluster, A, sequences(1, 1));
    let mut retry = send(&mut cluster, A, sequences(0, 0));
    assert!(retry.try_take().is_none());

    cluster.hold_acks_above(C, 1);
    cluster.settle();
    assert_eq!(success(retry).base_offset, success(first).base_offset);
    assert!(later.try_take().is_none());
}

#[test]
fn a_lone_replica_answers_a_retry_of_what_is_committed() {
    let mut cluster = Scene::new().replica(A, "", 0).led_by(A, 0);
    cluster.settle();
    success(send(&mut cluster, A, sequences(0, 1)));
    for acks in [Acks::None, Acks::Leader, Acks::All] {
        let retry = cluster.submit_batch(A, &sequences(0, 1), acks).unwrap();
        assert!(success(retry).is_duplicate);
    }
    assert_eq!(cluster.log(A), "0-1:0");
}

/// The high watermark, the last stable offset, what a `read_committed` consumer gets, and the
/// first offset and marker of each abort.
type Committed = (u64, u64, Vec<u64>, Vec<(u64, u64)>);

fn committed(cluster: &Cluster, node: NodeId) -> Committed {
    let partition = cluster.partition(node);
    let bounds = partition.bounds().unwrap();
    let (mut from, mut offsets, mut aborts) = (bounds.start, Vec::new(), Vec::new());
    while from < bounds.last_stable {
        let records = partition
            .read_isolated(from, 1 << 20, Isolation::ReadCommitted)
            .unwrap();
        offsets.extend(records.data().map(|record| record.unwrap().offset().get()));
        let listed = records.aborted().iter();
        let listed = listed.map(|abort| (abort.first_offset.get(), abort.marker_offset.get()));
        // Each read that overlaps an abort lists it.
        aborts.extend(Vec::from_iter(
            listed.filter(|abort| !aborts.contains(abort)),
        ));
        from = records.next_offset();
    }
    (
        bounds.high_watermark.get(),
        bounds.last_stable.get(),
        offsets,
        aborts,
    )
}

/// Offsets 0 and 2 are plain, and 1 and 3 are a transaction's.
fn interleave(cluster: &mut Cluster) {
    for sequence in 0..2 {
        cluster.write(A, 1);
        drop(send(cluster, A, transactional(sequence)));
    }
}

#[test]
fn the_last_stable_offset_waits_for_the_marker_to_be_committed() {
    let mut cluster = three(Scene::new().in_lockstep());
    cluster.hold_acks_above(C, 0);
    interleave(&mut cluster);
    drop(send(&mut cluster, A, abort()));
    for (high_watermark, last_stable) in [(0, 0), (1, 1), (4, 1), (5, 5)] {
        cluster.hold_acks_above(C, high_watermark);
        cluster.settle();
        for node in [A, B, C] {
            let (found, stable, ..) = committed(&cluster, node);
            assert_eq!((found, stable), (high_watermark, last_stable));
        }
        let latest = cluster.partition(A).latest_offset(Isolation::ReadCommitted);
        assert_eq!(latest.unwrap().get(), last_stable);
    }
    assert_eq!(committed(&cluster, B), (5, 5, vec![0, 2], vec![(1, 4)]));
}

#[test]
fn cutting_a_marker_reopens_its_transaction() {
    let mut cluster = three(Scene::new());
    interleave(&mut cluster);
    die_half_way(&mut cluster, abort());
    assert_eq!(cluster.log(B), "0-4:0");
    cluster.elect(C);
    cluster.write(C, 1);
    cluster.start(A);
    cluster.run_for(SECOND);
    cluster.assert_all_committed("0-3:0 4:1");
    for node in [A, B, C] {
        assert_eq!(committed(&cluster, node), (5, 1, vec![0], vec![]));
    }

    success(send(&mut cluster, C, abort()));
    for node in [A, B, C] {
        assert_eq!(
            committed(&cluster, node),
            (6, 6, vec![0, 2, 4], vec![(1, 5)])
        );
    }
}

#[test]
fn a_replica_that_copied_everything_leads_with_the_same_producers_and_transactions() {
    let mut cluster = three(Scene::new());
    interleave(&mut cluster);
    success(send(&mut cluster, A, abort()));
    success(send(&mut cluster, A, sequences(0, 1)));
    success(send(&mut cluster, A, transactional(2)));
    let expected = (8, 7, vec![0, 2, 5, 6], vec![(1, 4)]);
    assert_eq!(committed(&cluster, A), expected);

    cluster.wipe(B);
    cluster.run_for(SECOND);
    assert_eq!(committed(&cluster, B), expected);
    cluster.crash(B);
    cluster.start(B);
    cluster.run_for(SECOND);
    cluster.die(A);
    cluster.elect(B);
    assert_eq!(committed(&cluster, B), expected);
    assert!(success(send(&mut cluster, B, sequences(0, 1))).is_duplicate);

    // A marker of the producer's next epoch commits, and fences the one before.
    success(send(
        &mut cluster,
        B,
        Batch::marker(Marker::commit(T, 1, 0)),
    ));
    assert_eq!(
        committed(&cluster, C),
        (9, 9, vec![0, 2, 5, 6, 7], vec![(1, 4)])
    );
    let fenced = cluster.submit_batch(B, &transactional(3), Acks::All);
    assert_eq!(
        fenced.unwrap_err().kafka_code(),
        code::INVALID_PRODUCER_EPOCH
    );
}

#[test]
fn a_read_committed_fetch_waits_for_the_marker() {
    let mut cluster = three(Scene::new());
    success(send(&mut cluster, A, transactional(0)));
    let fetch = Fetch::new().partition(&cluster.partition(A), Offset::ZERO, 1 << 20);
    let fetch = fetch.isolation(Isolation::ReadCommitted).max_wait(AGES);
    let mut task = Task::new(cluster.replicator(A).fetch(fetch));
    assert!(task.run().is_none());
    cluster.write(A, 1);
    assert!(task.run().is_none());

    success(send(&mut cluster, A, abort()));
    let records = task.run().unwrap().unwrap().remove(0).unwrap();
    assert_eq!(
        (records.next_offset().get(), records.data().count()),
        (3, 1)
    );
}

#[test]
fn a_replica_that_begins_past_a_producers_batches_still_knows_its_retries() {
    let mut cluster = three(Scene::new());
    success(send(&mut cluster, A, sequences(0, 4)));
    cluster.write(A, 1);
    let deleted = cluster.partition(A).delete_before(Offset::new(5));
    cluster.settle();
    success(deleted);

    cluster.wipe(B);
    cluster.run_for(SECOND);
    cluster.lose_power(B, Unsynced::Lost);
    cluster.start(B);
    cluster.run_for(SECOND);
    cluster.die(A);
    cluster.elect(B);
    let retry = success(send(&mut cluster, B, sequences(0, 4)));
    assert_eq!((retry.base_offset.get(), retry.is_duplicate), (0, true));
    cluster.assert_all_committed("5:0");
}

fn is_snapshot(body: &Body) -> bool {
    matches!(body, Body::Producers(_))
}

#[test]
fn an_isr_member_that_meets_an_emptied_leader_keeps_its_producers() {
    for tail in [0, 1] {
        let mut cluster = three(Scene::new());
        success(send(&mut cluster, A, sequences(0, 4)));
        // C alone gets the tail, and never hears of the deletion.
        cluster.isolate(B);
        cluster.write(A, tail);
        cluster.lose_held(A);
        cluster.die(A);
        cluster.release(B);
        drop(cluster.engine_log(B).delete_before(Offset::new(5)));
        cluster.hold(B, is_snapshot);
        cluster.elect(B);
        assert_eq!(cluster.record(), "B leads e1, ISR B C");

        cluster.lose_held(B);
        cluster.die(B);
        cluster.elect(C);
        let retry = success(send(&mut cluster, C, sequences(0, 4)));
        assert_eq!((retry.base_offset.get(), retry.is_duplicate), (0, true));
    }
}

#[test]
fn an_emptied_log_that_knows_its_producers_is_not_sent_them() {
    let mut cluster = three(Scene::new());
    success(send(&mut cluster, A, sequences(0, 4)));
    drop(cluster.partition(A).delete_before(Offset::new(5)));
    cluster.settle();
    cluster.elect(B);
    assert!(cluster.inspect(C).is_matched);
    let sent = cluster.messages(B, C);
    assert!(!sent.iter().any(|message| is_snapshot(&message.body)));
}

#[test]
fn a_watch_set_passes_over_an_open_transaction_until_the_isolation_changes() {
    let mut cluster = three(Scene::new());
    success(send(&mut cluster, A, transactional(0)));
    let mut set = cluster.replicator(A).watch_set();
    let mut poll = |fetch: Fetch, isolation| {
        let fetch = set.fetch(fetch.isolation(isolation).min_bytes(0));
        let found = Task::new(Box::pin(fetch)).run().unwrap().into_iter();
        Vec::from_iter(found.map(|(_, records)| records.unwrap().next_offset().get()))
    };
    let first = Fetch::new().partition(&cluster.partition(A), Offset::ZERO, 1 << 20);
    assert_eq!(poll(first, Isolation::ReadCommitted), [0]);
    assert!(poll(Fetch::new(), Isolation::ReadCommitted).is_empty());
    assert_eq!(poll(Fetch::new(), Isolation::ReadUncommitted), [1]);
}
