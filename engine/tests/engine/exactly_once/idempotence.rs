//! Sequences, epochs, retries and expiry.

use strandline_engine::LogConfig;

use super::rig::{Rig, commit, data, idempotent, plain, transactional};
use crate::fixture::at;
use crate::fixture::records::stamped;

#[test]
fn a_retry_of_one_of_the_last_five_batches_gets_its_first_offsets() {
    let rig = Rig::new(1);
    let nth = |n| data(7, 0, 3 * n, 3, false);
    rig.write((0..6).flat_map(|n| [nth(n), plain()]));
    for n in 1..6 {
        assert_eq!(rig.retry(nth(n)), 4 * n as u64);
    }
    assert_eq!(rig.refusal(nth(0)), 45);
    assert_eq!(rig.refusal(data(7, 0, 15, 2, false)), 45);
    assert_eq!(rig.refusal(nth(7)), 45);
    rig.write([nth(6)]);
}

#[test]
fn a_retry_waits_for_its_first_try_and_for_no_later_append() {
    let rig = Rig::new(1);
    let submit = |sequence| rig.log.try_submit(&idempotent(7, sequence)).unwrap();
    rig.write([idempotent(7, 0)]);
    let (_first, _later, mut retry) = (submit(1), submit(2), submit(1));
    assert!(retry.try_take().is_none());
    assert!(submit(0).try_take().unwrap().unwrap().is_duplicate);
    assert_eq!(rig.wait(retry).unwrap().base_offset, at(1));
}

#[test]
fn a_retry_fails_with_its_first_try() {
    let rig = Rig::new(1);
    let submit = || rig.log.try_submit(&idempotent(7, 0)).unwrap();
    let (_first, retry) = (submit(), submit());
    rig.disk.crash_after(0);
    assert!(rig.wait(retry).unwrap_err().may_be_present());
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let rig = Rig::new(1);
    rig.write([idempotent(7, 0)]);
    assert_eq!(rig.refusal(data(7, 1, 1, 1, false)), 45);
    rig.write([data(7, 1, 0, 1, false)]);
    assert_eq!(rig.refusal(idempotent(7, 0)), 47);
    assert_eq!(rig.refusal(idempotent(7, 1)), 47);
}

#[test]
fn a_stranger_starts_at_zero_unless_the_head_is_gone_and_sequences_wrap() {
    let rig = Rig::new(1);
    rig.write([plain()]);
    let wrapping = data(7, 0, i32::MAX - 1, 4, false);
    assert_eq!(rig.refusal(wrapping.clone()), 45);
    rig.settle();
    rig.wait(rig.log.delete_before(at(1))).unwrap();

    rig.write([wrapping.clone(), idempotent(7, 2)]);
    assert_eq!(rig.retry(wrapping), 1);
    rig.write([idempotent(8, i32::MAX), idempotent(8, 0)]);
}

#[test]
fn a_follower_refuses_nothing_and_knows_what_it_copied() {
    let rig = Rig::new(1);
    let batches = [data(7, 3, 40, 2, false), data(7, 2, 9, 1, false)];
    let bytes = [stamped(&batches[0], 0, 0), stamped(&batches[1], 2, 0)].concat();
    rig.log.try_append_copied(at(0), bytes.into()).unwrap();
    assert_eq!(rig.retry(batches[1].clone()), 2);
}

#[test]
fn a_batch_that_was_cut_is_no_longer_a_duplicate() {
    let rig = Rig::new(1);
    rig.write([data(7, 0, 0, 5, false)]);
    rig.settle();
    let lost = data(7, 0, 5, 3, false);
    rig.write([lost.clone()]);
    rig.wait(rig.log.truncate_to(at(5))).unwrap();
    rig.write([data(8, 0, 0, 2, false)]);
    assert_eq!(rig.refusal(idempotent(7, 8)), 45);
    let appended = rig.append(lost).unwrap();
    assert_eq!(
        (appended.base_offset, appended.is_duplicate),
        (at(7), false)
    );
}

#[test]
fn a_silent_producer_expires_unless_its_transaction_is_open() {
    let rig = Rig::new(1);
    rig.write([idempotent(1, 0), transactional(2, 0), idempotent(3, 0)]);
    rig.settle();
    rig.pass_hours(23);
    assert_eq!(rig.producer_ids(), [1, 2, 3]);
    rig.write([idempotent(3, 1)]);
    rig.pass_hours(1);
    assert_eq!(rig.producer_ids(), [2, 3]);
    assert_eq!(rig.retry(idempotent(3, 0)), 2);

    rig.write([commit(2)]);
    rig.settle();
    let rig = rig.restart(Rig::close);
    rig.pass_hours(23);
    assert_eq!(rig.producer_ids(), [2]);
    rig.write([idempotent(1, 1)]);
}

#[test]
fn the_quietest_producers_make_room_and_transactions_are_limited() {
    let rig = Rig::with(1, LogConfig::default());
    let append = |batch| assert!(!rig.log.try_append(&batch).unwrap().is_duplicate);
    (0..8192).for_each(|id| append(transactional(id, 0)));
    assert_eq!(rig.refusal(transactional(8192, 0)), 7);
    (8192..20_000).for_each(|id| append(idempotent(id, 0)));

    let known = rig.producer_ids();
    assert!(known.len() <= 16_384 && known.starts_with(&Vec::from_iter(0..8192)));
    assert!(known.ends_with(&Vec::from_iter(13_000..20_000)));
    rig.settle();
    let rig = rig.restart(Rig::close);
    assert_eq!(rig.producer_ids(), known);
    rig.write([idempotent(8192, 1), commit(0), transactional(20_000, 0)]);
}
