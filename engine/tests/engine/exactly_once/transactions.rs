//! Markers, the last stable offset and committed reads.

use strandline_engine::{Batch, Isolation, Marker};

use super::rig::{Rig, Seen, abort, commit, data, idempotent, plain, transactional};
use crate::fixture::at;

fn aborted_among_plain() -> Rig {
    let rig = Rig::new(1);
    rig.write([plain(), transactional(7, 0), plain()]);
    rig.write([transactional(7, 1), abort(7)]);
    rig
}

#[test]
fn a_transaction_is_unstable_until_its_marker_is_committed() {
    let rig = aborted_among_plain();
    let last_stable = [0, 1, 4, 5].map(|high_watermark| rig.last_stable_at(high_watermark));
    assert_eq!(last_stable, [0, 1, 1, 5]);
}

#[test]
fn cutting_a_marker_opens_its_transaction_again() {
    let rig = aborted_among_plain();
    assert_eq!(rig.last_stable_at(4), 1);
    rig.wait(rig.log.truncate_to(at(4))).unwrap();
    rig.write([plain()]);
    assert_eq!(rig.last_stable_at(5), 1);
    assert_eq!(rig.consume(usize::MAX).aborted, []);

    rig.write([abort(7)]);
    assert_eq!(rig.last_stable_at(6), 6);
    let (offsets, aborted) = (vec![0, 2, 4], vec![(7, 1, 5)]);
    assert_eq!(rig.consume(usize::MAX), Seen { offsets, aborted });
}

#[test]
fn only_a_committed_read_stops_at_an_open_transaction() {
    let rig = Rig::new(1);
    rig.write([data(1, 0, 0, 2, false), transactional(7, 0), plain()]);
    rig.settle();
    let read = |from, isolation| {
        let records = rig.log.read_isolated(at(from), 4096, isolation).unwrap();
        let offsets = records.data().map(|record| record.unwrap().offset().get());
        (offsets.collect::<Vec<_>>(), records.next_offset().get())
    };
    assert_eq!(read(1, Isolation::ReadUncommitted), (vec![1, 2, 3], 4));
    assert_eq!(read(1, Isolation::ReadCommitted), (vec![1], 2));
    assert_eq!(read(3, Isolation::ReadCommitted), (vec![], 3));
}

#[test]
fn no_limit_on_batches_keeps_a_marker_out() {
    let rig = Rig::new(1);
    rig.write([transactional(7, 0)]);
    rig.wait(rig.log.reconfigure(rig.log.config().max_batch_bytes(61)))
        .unwrap();
    assert_eq!(rig.refusal(transactional(7, 1)), 10);
    rig.write([abort(7)]);
}

#[test]
fn markers_fence_old_producers_and_old_coordinators() {
    let rig = Rig::new(1);
    let marker = |epoch, coordinator| Batch::marker(Marker::abort(7, epoch, coordinator));
    rig.write([transactional(7, 0)]);
    assert_eq!(rig.refusal(idempotent(7, 1)), 48);
    rig.write([marker(1, 5), marker(1, 5)]);
    assert_eq!(rig.refusal(transactional(7, 1)), 47);
    assert_eq!(rig.refusal(marker(0, 5)), 47);
    assert_eq!(rig.refusal(marker(1, 4)), 52);
    assert_eq!(rig.refusal(marker(-1, 5)), 87);
    assert_eq!(rig.refusal(commit(-1)), 87);

    rig.settle();
    rig.wait(rig.log.delete_before(at(3))).unwrap();
    assert_eq!(rig.refusal(data(7, 1, 1, 1, true)), 45);
    rig.write([data(7, 1, 0, 1, true)]);
}

#[test]
fn one_whose_only_batch_is_cut_across_the_start_holds_nothing_back() {
    let rig = Rig::new(1);
    rig.write([transactional(7, 0), commit(7), data(7, 0, 1, 2, true)]);
    rig.settle();
    rig.wait(rig.log.delete_before(at(3))).unwrap();
    rig.wait(rig.log.truncate_to(at(3))).unwrap();
    rig.write([plain()]);
    assert_eq!(rig.last_stable_at(4), 4);
}

#[test]
fn a_marker_is_kafkas_control_batch() {
    let rig = Rig::new(1);
    let marker = Marker::commit(7, 2, 0x0102).timestamp(99);
    rig.write([Batch::marker(marker)]);
    let records = rig.log.read_to_end(at(0), 4096).unwrap();
    let batch = records.batches().next().unwrap().unwrap();
    let record = batch.records().next().unwrap().unwrap();
    assert_eq!(record.key().unwrap()[..], [0, 0, 0, 1]);
    assert_eq!(record.value().unwrap()[..], [0, 0, 0, 0, 1, 2]);
    assert!(batch.header().is_transactional() && batch.header().base_sequence().is_none());
    assert_eq!(batch.marker(), Some(marker));
    assert!(Batch::parse(Batch::marker(marker).bytes().clone()).is_err());
}

#[test]
fn one_whose_first_batches_are_deleted_holds_the_last_stable_offset_at_the_start() {
    let rig = Rig::new(1);
    rig.write([transactional(7, 0)]);
    rig.write((0..20).map(|_| plain()));
    rig.settle();
    rig.wait(rig.log.delete_before(at(20))).unwrap();
    let rig = rig.restart(Rig::lose_power);
    assert_eq!(rig.log.bounds().last_stable, at(20));

    rig.write([transactional(7, 1), abort(7)]);
    rig.settle();
    let (offsets, aborted) = (vec![20], vec![(7, 0, 22)]);
    assert_eq!(rig.consume(usize::MAX), Seen { offsets, aborted });
}
