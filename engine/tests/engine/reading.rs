//! Segments, index lookups, and the handles that reads return.

use std::fs;
use std::time::Duration;

use strandline_engine::{Error, Isolation, Records};

use crate::fixture::records::{append, batch, check_every_lookup, contents, decode, fill};
use crate::fixture::waiting::wait;
use crate::fixture::{Node, SEGMENT_BYTES, assert_matches, at, create, create_replica, files, log};

#[test]
fn every_lookup_matches_a_linear_scan() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let first = create(&engine, "a-0");
        let mut expected = fill(&first, 200);
        check_every_lookup(&first, &expected);
        wait(first.flush()).unwrap();
        expected.extend(fill(&first, 20));
        check_every_lookup(&first, &expected);
        engine.close().unwrap();
        check_every_lookup(&log(&node.open(), "a-0"), &expected);
    }
}

#[test]
fn segments_and_indexes_are_laid_out_as_kafka_does() {
    let node = Node::new();
    let engine = node.open();
    fill(&create(&engine, "a-0"), 200);
    engine.close().unwrap();

    let segments = node.segments("a-0");
    assert!(segments.len() > 5);
    for segment in &segments[..segments.len() - 1] {
        let starts = files::batch_starts(segment);
        let base = starts[0].1;
        assert!(segment.ends_with(format!("{base:020}.log")));
        let room = u64::from(SEGMENT_BYTES).checked_sub(files::len(segment));
        assert_matches!(room, Some(..200));

        let index = fs::read(segment.with_extension("index")).unwrap();
        let (entries, rest) = index.as_chunks();
        assert!(rest.is_empty() && (8..16).contains(&entries.len()));
        for entry in entries.iter().copied().map(u64::from_be_bytes) {
            let (last_offset, position) = (base + (entry >> 32), entry & 0xffff_ffff);
            let holder = starts.iter().rfind(|&&(_, first)| first <= last_offset);
            assert_eq!(holder.unwrap().0, position);
        }
    }
}

#[test]
fn a_read_takes_the_whole_batches_that_fit() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let log = create(&engine, "a-0");
        let end = at(fill(&log, 9).len() as u64);
        for _ in ["from memory", "from the segment"] {
            let all = log.read(at(0), usize::MAX).unwrap();
            assert_eq!((all.batches().count(), all.next_offset()), (9, end));
            let sizes = all.batches().map(|batch| batch.unwrap().bytes().len());
            let two: usize = sizes.take(2).sum();
            for (max_bytes, next) in [(0, 1), (two - 1, 1), (two, 3), (two + 1, 3)] {
                assert_eq!(log.read(at(0), max_bytes).unwrap().next_offset(), at(next));
            }
            let nothing = log.read(end, 1).unwrap();
            assert!(nothing.is_empty() && nothing.next_offset() == end);
            wait(log.flush()).unwrap();
        }
    }
}

/// It used to stop at the end of the segment's file, short of what only the journal had.
#[test]
fn a_read_goes_on_from_the_file_into_what_is_not_written_yet() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let mut expected = fill(&create(&engine, "a-0"), 3);
        engine.close().unwrap();
        let engine = node.open();
        let log = log(&engine, "a-0");
        expected.extend(fill(&log, 3));

        let all = log.read(at(0), usize::MAX).unwrap();
        assert_eq!((decode(&all), all.next_offset()), (expected, at(12)));
        let mut fitting = 0;
        for batch in all.batches().map(Result::unwrap) {
            let (header, before) = (batch.header(), fitting);
            fitting += header.size();
            let read = log.read(at(0), fitting).unwrap();
            assert_eq!(read.bytes(), &all.bytes()[..fitting]);
            assert_eq!(read.next_offset(), header.end_offset());
            let short = log.read(at(0), fitting - 1).unwrap().bytes().len();
            assert_eq!(short, if before == 0 { fitting } else { before });
        }

        // From the middle of a batch, and only as far as the segment goes.
        fill(&log, 100);
        let read = log.read(at(2), usize::MAX).unwrap();
        assert_eq!(decode(&read)[0].0, 1);
        assert_eq!(read.data().next().unwrap().unwrap().offset(), at(2));
        let second = format!("{:020}.log", read.next_offset().get());
        assert!(node.segments("a-0")[1].ends_with(second));
    }
}

#[test]
fn a_handle_outlives_truncation_deletion_and_close() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let log = create(&engine, "a-0");
        let mut held: Vec<(Records, Vec<u8>)> = Vec::new();
        let mut hold = |offset| {
            wait(log.flush()).unwrap();
            let records = log.read(at(offset), usize::MAX).unwrap();
            assert!(decode(&records).len() > 10);
            held.push((records.clone(), records.bytes().to_vec()));
        };
        fill(&log, 100);
        hold(0);
        hold(150);
        wait(log.truncate_to(at(6))).unwrap();
        fill(&log, 100);
        hold(0);
        wait(log.delete_before(at(150))).unwrap();
        hold(150);
        wait(log.delete()).unwrap();
        engine.close().unwrap();
        fill(&create(&node.open(), "a-0"), 100);

        for (records, bytes) in held {
            assert_eq!(records.bytes(), &bytes);
        }
    }
}

#[test]
fn a_mapped_handle_keeps_a_crashed_directory_locked() {
    let node = Node::new();
    let engine = node.open();
    let first = create(&engine, "a-0");
    let expected = fill(&first, 10);
    // So that the read is not from the cache.
    engine.close().unwrap();
    let engine = node.open();
    let records = log(&engine, "a-0").read(at(0), 1).unwrap();
    drop(engine);
    assert_matches!(node.builder().open(), Err(Error::InUse { .. }));
    drop(records);
    assert_eq!(contents(&log(&node.open(), "a-0")), expected);
}

#[test]
fn few_descriptors_serve_many_segments() {
    for node in Node::in_every_mode() {
        let (engine, _) = node.builder().max_open_files(2).open().unwrap();
        let log = create(&engine, "a-0");
        let expected = fill(&log, 400);
        wait(log.flush()).unwrap();
        assert_eq!(contents(&log), expected);
        assert!(engine.metrics().open_files <= 2);
    }
}

#[test]
fn a_reader_waits_for_the_commit_of_its_offset_or_the_end_of_the_log() {
    let node = Node::new();
    let engine = node.open();
    let log = create_replica(&engine, "a-0");
    let wait_for = |offset| log.wait_past(at(offset), Isolation::ReadUncommitted);
    let (mut first, mut second) = (wait_for(0), wait_for(1));
    append(&log, batch(2, 10));
    assert!(first.blocking_for(Duration::from_millis(1)).is_none());

    log.raise_high_watermark(at(1));
    assert_eq!(wait(first).unwrap().high_watermark, at(1));
    assert_matches!(wait_for(0).try_take(), Some(Ok(_)));
    assert!(second.try_take().is_none());

    // Those who gave up take no place from those who come later.
    (0..70_000).for_each(|_| drop(wait_for(9)));
    let last = wait_for(9);
    wait(log.delete()).unwrap();
    for ticket in [second, last] {
        assert_matches!(wait(ticket), Err(Error::Deleted { .. }));
    }
}

#[test]
fn only_what_was_written_lately_is_warm() {
    let node = Node::new();
    let engine = node.open();
    fill(&create(&engine, "a-0"), 3);
    engine.close().unwrap();

    let engine = node
        .builder()
        .checkpoint_interval(Duration::from_secs(3600))
        .open()
        .unwrap()
        .0;
    let log = log(&engine, "a-0");
    let recent = log.bounds().end;
    append(&log, batch(1, 10));
    assert_eq!([at(0), recent].map(|from| log.is_warm(from)), [false, true]);
    let metrics = engine.metrics();
    assert!(metrics.syncs > 0 && !metrics.sync_time.is_zero());
}
