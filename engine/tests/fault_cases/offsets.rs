//! Offsets that outgrow an index entry, or their type.

use strandline_engine::{Error, Offset};

use crate::fixture::records::{append, batch, contents, decode, placed, stamped};
use crate::fixture::waiting::{wait, wait_until};
use crate::fixture::{Node, assert_matches, at, claimed, create, create_replica, log};

#[test]
fn a_gap_too_wide_for_the_index_rolls_the_segment() {
    let bases = [0, (1 << 31) + 5, (1 << 32) + 5];
    for (node, closes) in Node::in_every_mode().zip([false, true, false, true]) {
        let engine = node.open();
        let follower = create_replica(&engine, "a-0");
        let mut expected = Vec::new();
        for base in bases {
            let (batch, end) = (batch(2, 300), follower.bounds().end);
            follower
                .try_append_copied(end, stamped(&batch, base, 1))
                .unwrap();
            expected.extend(placed(&batch, at(base)));
        }
        let end = at(bases[2] + 2);
        wait_until("all is durable", || follower.bounds().durable_end == end);
        if closes {
            engine.close().unwrap();
        }
        drop(engine);

        let engine = node.open();
        let follower = claimed(&engine, "a-0");
        assert_eq!(node.segments("a-0").len(), 3);
        assert_eq!(contents(&follower), expected);
        for (from, next) in [(2, 1), (1 << 31, 1), (bases[1] + 2, 2), (1 << 32, 2)] {
            let records = follower.read_to_end(at(from), 1).unwrap();
            assert_eq!(decode(&records)[0].0, bases[next]);
        }

        wait(follower.truncate_to(at(1 << 32))).unwrap();
        assert_eq!(contents(&follower), expected[..4]);
    }
}

#[test]
fn the_end_of_the_offsets_is_an_error_and_not_a_wrap() {
    let node = Node::new();
    let engine = node.open();
    let first = create(&engine, "a-0");
    let start = Offset::MAX.get() - 3;
    wait(first.reset_to(at(start))).unwrap();
    assert_matches!(first.append(batch(4, 8)), Err(Error::OffsetsExhausted));
    assert_matches!(
        first.try_append_copied(at(start), stamped(&batch(4, 8), start, 0)),
        Err(Error::Batch(_))
    );
    let expected = append(&first, batch(3, 8));
    drop(engine);

    let engine = node.open();
    let first = log(&engine, "a-0");
    assert_matches!(first.append(batch(1, 8)), Err(Error::OffsetsExhausted));
    assert_eq!(first.bounds().end, Offset::MAX);
    assert_eq!(contents(&first), expected);
}
