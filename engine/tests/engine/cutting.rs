//! Truncating, resetting and deleting.

use strandline_engine::{Epoch, Error, Log};

use crate::fixture::records::{append, batch, check_every_lookup, contents, fill};
use crate::fixture::waiting::wait;
use crate::fixture::{Node, assert_matches, at, create, files, log, name};

#[test]
fn a_truncation_drops_the_whole_batch_at_its_offset() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let first = create(&engine, "a-0");
        let mut expected = fill(&first, 200);
        // Batches start at 0, 1 and 3 of every six offsets.
        for (offset, end) in [(1000, 399), (305, 303), (200, 199), (60, 60)] {
            wait(first.truncate_to(at(offset))).unwrap();
            let bounds = first.bounds();
            assert_eq!(
                [bounds.high_watermark, bounds.durable_end, bounds.end],
                [at(end); 3]
            );
            expected.truncate(end as usize);
            check_every_lookup(&first, &expected);
        }
        assert_eq!(node.segments("a-0").len(), 1);
        expected.extend(fill(&first, 100));
        check_every_lookup(&first, &expected);
        engine.close().unwrap();
        check_every_lookup(&log(&node.open(), "a-0"), &expected);
    }
}

#[test]
fn the_journal_does_not_bring_back_what_was_cut() {
    let node = Node::new();
    let engine = node.open();
    let first = create(&engine, "a-0");
    let mut expected = fill(&first, 60);
    wait(first.truncate_to(at(6))).unwrap();
    expected.truncate(6);
    expected.extend(append(&first, batch(1, 8)));
    drop(engine);
    assert_eq!(contents(&log(&node.open(), "a-0")), expected);
}

#[test]
fn a_truncation_at_a_segment_base_leaves_a_log_that_grows_again() {
    let node = Node::new();
    let engine = node.open();
    let first = create(&engine, "a-0");
    let mut expected = fill(&first, 100);
    wait(first.flush()).unwrap();
    for segment in node.segments("a-0").iter().rev() {
        let base = files::batch_starts(segment)[0].1;
        wait(first.truncate_to(at(base))).unwrap();
        expected.truncate(base as usize);
        expected.extend(fill(&first, 3));
        check_every_lookup(&first, &expected);
    }
    drop(engine);
    check_every_lookup(&log(&node.open(), "a-0"), &expected);
}

#[test]
fn a_raised_start_removes_whole_segments_and_survives_a_crash() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let first = create(&engine, "a-0");
        let expected = fill(&first, 200).split_off(200);
        wait(first.delete_before(at(200))).unwrap();
        wait(first.delete_before(at(100))).unwrap();
        let bases = node
            .segments("a-0")
            .into_iter()
            .map(|path| files::batch_starts(&path)[0].1);
        assert_eq!(bases.filter(|&base| base <= 200).count(), 1);
        drop(engine);

        let engine = node.open();
        let first = log(&engine, "a-0");
        assert_matches!(first.read(at(199), 1), Err(Error::OutOfRange { .. }));
        check_every_lookup(&first, &expected);
    }
}

#[test]
fn a_reset_log_starts_again_above_or_below_its_old_end() {
    for node in Node::in_every_mode() {
        create(&node.open(), "a-0");
        for start in [5000, 7] {
            let engine = node.open();
            let first = log(&engine, "a-0");
            fill(&first, 100);
            wait(first.reset_to(at(start))).unwrap();
            assert_eq!(
                (first.bounds().start, first.last_epoch()),
                (at(start), None)
            );
            let expected = fill(&first, 3);
            assert_eq!(expected[0].0, start);
            drop(engine);
            assert_eq!(contents(&log(&node.open(), "a-0")), expected);
            assert_eq!(node.segments("a-0").len(), 1);
        }
    }
}

#[test]
fn a_log_of_the_same_name_inherits_nothing_from_a_deleted_one() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let old = create(&engine, "a-0");
        fill(&old, 100);
        wait(old.delete()).unwrap();
        assert!(!node.path("a-0").exists() && engine.log(&name("a-0")).is_none());

        let new = create(&engine, "a-0");
        assert_ne!(new.id(), old.id());
        let expected = fill(&new, 2);
        assert_matches!(old.append(batch(1, 8)), Err(Error::Deleted { .. }));
        assert_matches!(old.read(at(0), 1), Err(Error::Deleted { .. }));
        assert_matches!(wait(old.truncate_to(at(0))), Err(Error::Deleted { .. }));
        assert_matches!(wait(old.delete()), Err(Error::Deleted { .. }));
        drop(engine);
        assert_eq!(contents(&log(&node.open(), "a-0")), expected);
    }
}

#[test]
fn edits_take_effect_in_the_order_asked() {
    let node = Node::new();
    let engine = node.open();
    let log = create(&engine, "a-0");
    let expected = fill(&log, 100);
    let tickets = [
        log.truncate_to(at(120)),
        log.delete_before(at(60)),
        log.truncate_to(at(90)),
    ];
    let too_far = log.delete_before(at(100));
    let appended = append(&log, batch(1, 8));
    tickets.into_iter().for_each(|ticket| wait(ticket).unwrap());
    assert_matches!(wait(too_far), Err(Error::OutOfRange { .. }));
    assert_eq!(contents(&log), [&expected[60..90], &appended].concat());
}

#[test]
fn the_epoch_of_the_last_deleted_record_outlasts_the_records() {
    let node = Node::new();
    let lineage = |log: &Log| {
        let lineage = log.lineage();
        Vec::from_iter(lineage.iter().map(|(epoch, at)| (epoch.get(), at.get())))
    };
    let engine = node.open();
    let first = create(&engine, "a-0");
    first.begin_epoch(Epoch::new(3)).unwrap();
    fill(&first, 4);
    let start = first.begin_epoch(Epoch::new(5)).unwrap();
    fill(&first, 2);
    wait(first.delete_before(start)).unwrap();
    assert_eq!(lineage(&first), [(3, start.get() - 1), (5, start.get())]);
    wait(first.truncate_to(start)).unwrap();
    drop(engine);

    let engine = node.open();
    let first = log(&engine, "a-0");
    assert_eq!(lineage(&first), [(3, start.get() - 1)]);
    wait(first.reset_after(at(900), Some(Epoch::new(7)))).unwrap();
    assert_eq!(
        (lineage(&first), first.last_epoch()),
        (vec![(7, 899)], None)
    );
    wait(first.reset_to(at(900))).unwrap();
    assert_eq!(lineage(&first), []);
}
