//! A damaged index is rebuilt from its segment.

use std::fs;
use std::path::Path;

use strandline_engine::{Finding, ReadMode};

use crate::fixture::records::{check_every_lookup, fill};
use crate::fixture::waiting::wait;
use crate::fixture::{Node, assert_matches, at, files, log};
use crate::populate;

fn delete(index: &Path) {
    fs::remove_file(index).unwrap();
}

/// Harms the index of a sealed and of the active segment, after a clean and an unclean stop.
fn check_lookups_survive(harm: fn(&Path)) {
    let whole = Node::new();
    let engine = whole.open();
    let mut expected = populate(&engine).remove(0);
    // So that the active segment has index entries too.
    expected.extend(fill(&log(&engine, "a-0"), 9));
    engine.close().unwrap();
    let segments = whole.segments("a-0");
    let harmed = [&segments[1], segments.last().unwrap()];
    let harmed = harmed.map(|segment| {
        segment
            .strip_prefix(whole.dir())
            .unwrap()
            .with_extension("index")
    });

    for read_mode in [ReadMode::Mapped, ReadMode::Copied] {
        for index in &harmed {
            let mut node = whole.copy();
            node.read_mode = read_mode;
            let index = node.dir().join(index);
            let sound = fs::read(&index).unwrap();
            assert!(sound.len() >= 16);
            harm(&index);

            let engine = node.open();
            let log = log(&engine, "a-0");
            check_every_lookup(&log, &expected);
            assert_eq!(log.health().damage, None);
            engine.close().unwrap();
            assert!(fs::read(&index).unwrap().starts_with(&sound));
        }
        // The second pass finds a live journal.
        expected.extend(fill(&log(&whole.open(), "a-0"), 3));
    }
}

#[test]
fn a_deleted_index_is_rebuilt() {
    check_lookups_survive(delete);
}

#[test]
fn an_empty_index_is_rebuilt() {
    check_lookups_survive(|index| files::set_len(index, 0));
}

#[test]
fn an_index_that_ends_within_an_entry_is_rebuilt() {
    check_lookups_survive(|index| files::set_len(index, files::len(index) - 3));
}

#[test]
fn zeros_after_an_index_are_not_taken_for_entries() {
    check_lookups_survive(|index| files::set_len(index, 10 << 10));
}

#[test]
fn an_index_that_points_into_a_batch_is_rebuilt() {
    check_lookups_survive(|index| files::flip_bit(index, 15));
}

#[test]
fn a_rebuild_at_opening_is_reported() {
    let node = Node::new();
    let engine = node.open();
    populate(&engine);
    engine.close().unwrap();
    let index = node.segments("a-1")[2].with_extension("index");
    delete(&index);
    assert_matches!(&node.recover().1[..], [Finding::IndexRebuilt { path }] if *path == index);
}

#[test]
fn a_damaged_index_does_not_misplace_a_cut() {
    let node = Node::new();
    let engine = node.open();
    let expected = populate(&engine).remove(0);
    engine.close().unwrap();
    let index = node.segments("a-0")[0].with_extension("index");
    let entries = fs::read(&index).unwrap();
    files::overwrite(&index, 0, &entries[4..]);

    let engine = node.open();
    let log = log(&engine, "a-0");
    wait(log.truncate_to(at(30))).unwrap();
    check_every_lookup(&log, &[&expected[..30], &fill(&log, 50)].concat());
}
