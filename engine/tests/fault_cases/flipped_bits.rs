//! Rot in synced data is reported, and is never taken for a torn tail.

use strandline_engine::{Error, Loss};

use crate::fixture::records::{contents, contents_from, decode};
use crate::fixture::waiting::wait;
use crate::fixture::{Node, assert_matches, at, files, log};
use crate::populate;

/// Flips a bit at `byte` of an old batch, after a clean and an unclean stop.
fn check_flip_is_reported(byte: u64) {
    for (node, closes) in Node::in_every_mode().zip([false, true, false, true]) {
        let engine = node.open();
        let expected = populate(&engine);
        match closes {
            true => engine.close().unwrap(),
            false => wait(log(&engine, "a-0").flush()).unwrap(),
        }
        drop(engine);
        let segments = node.segments("a-0");
        let (position, base) = files::batch_starts(&segments[1])[7];
        let next_segment = files::batch_starts(&segments[2])[0].1;
        files::flip_bit(&segments[1], position + byte);
        let lengths = || {
            segments
                .iter()
                .map(|path| files::len(path))
                .collect::<Vec<_>>()
        };
        let before = lengths();

        let engine = node.open();
        let first = log(&engine, "a-0");
        let mut served = Vec::new();
        let error = loop {
            match first.read(at(served.len() as u64), usize::MAX) {
                Ok(records) if records.is_empty() => panic!("the flip was not found"),
                Ok(records) => served.extend(decode(&records)),
                Err(error) => break error,
            }
        };
        assert_eq!(served, expected[0][..base as usize]);
        assert_matches!(
            error,
            Error::Damaged(ref damage) if (&damage.path, damage.position) == (&segments[1], position)
        );
        assert!(first.health().damage.is_some());
        assert_eq!(
            contents_from(&first, at(next_segment)),
            expected[0][next_segment as usize..]
        );
        assert_eq!(contents(&log(&engine, "a-1")), expected[1]);
        engine.close().unwrap();
        assert_eq!(lengths(), before);

        // Even giving up on the later bytes only moves them aside.
        let engine = node.open();
        let first = log(&engine, "a-0");
        wait(first.salvage()).unwrap();
        assert_eq!(first.health().loss, Some(Loss::Worse));
        assert_eq!(contents(&first), served);
        let aside = files::with_prefix(&node.path("a-0"), "strandline.aside-");
        let kept: u64 = aside.iter().map(|path| files::len(path)).sum();
        assert_eq!(kept, before[1..].iter().sum::<u64>() - position);
    }
}

#[test]
fn a_flipped_bit_in_a_payload_is_reported() {
    check_flip_is_reported(75);
}

#[test]
fn a_flipped_bit_in_a_base_offset_is_reported() {
    check_flip_is_reported(7);
}

#[test]
fn a_flipped_bit_in_a_length_is_reported() {
    check_flip_is_reported(10);
}

#[test]
fn a_flipped_bit_in_a_leader_epoch_is_reported() {
    check_flip_is_reported(15);
}

#[test]
fn a_flipped_bit_in_a_magic_is_reported() {
    check_flip_is_reported(16);
}
