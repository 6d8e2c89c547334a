//! What stays and what goes, and when.

use std::time::Duration;

use strandline_engine::sim::Fault;
use strandline_engine::{
    Batch, Cleanup, Codec, Epoch, Isolation, NewLog, NewRecord, Shedding, StoredBatch, Tombstones,
};

use super::rig::{self, HOUR, Rig, batches, config, offsets, shape};
use crate::fixture::records::stamped;
use crate::fixture::{at, name};

#[test]
fn the_newest_record_of_a_key_stays_where_it_was_in_every_codec() {
    for codec in [
        Codec::None,
        Codec::Gzip,
        Codec::Snappy,
        Codec::Lz4,
        Codec::Zstd,
    ] {
        let rig = Rig::new(config());
        let mut batch = Batch::builder().codec(codec);
        let headers = [("why", Some(&b"test"[..])), ("none", None)];
        for (key, timestamp) in [("a", 90), ("b", 50), ("c", 40), ("a", 70)] {
            let record = NewRecord::new(Some(key.as_bytes()), Some(b""));
            batch.push_record(record.timestamp(timestamp).headers(&headers));
        }
        rig.append(batch);
        rig.append(rig.batch(&[("d", Some("1"))]).codec(codec));
        let before = batches(&rig.log);
        rig.compact();

        let after = batches(&rig.log);
        let records =
            |batch: &StoredBatch| -> Vec<_> { batch.records().map(Result::unwrap).collect() };
        assert_eq!(records(&after[0]), records(&before[0])[1..]);
        assert_eq!(after[0].header().codec(), codec);
        assert_eq!(after[0].header().max_timestamp(), Some(70));
        assert_eq!(after[1], before[1]);
        let found = rig.log.offset_at_time(60, Default::default()).unwrap();
        assert_eq!(found.unwrap().offset, at(3));
        rig.check_files();
    }
}

#[test]
fn a_batch_with_a_keyless_record_is_refused_unless_it_is_copied() {
    let rig = Rig::new(config());
    let built = rig.batch(&[("a", Some("1"))]).record(None, Some(b"2"));
    let built = built.codec(Codec::Lz4).build().unwrap();
    for batch in [Batch::parse(built.bytes().clone()).unwrap(), built.clone()] {
        let Err(error) = rig.log.try_submit(&batch) else {
            panic!("it was taken");
        };
        assert_eq!(error.kafka_code(), 87);
        assert!(
            error
                .to_string()
                .contains("record 1 of the batch has no key")
        );
    }
    let copied = stamped(&built, 0, 0);
    rig.log.try_append_copied(at(0), copied).unwrap();
    rig.put("a", "3");
    rig.compact();
    assert_eq!(offsets(&rig.log), [1, 2]);
}

#[test]
fn a_horizon_set_by_a_clock_that_was_behind_counts_from_the_tombstone() {
    let (rig, year) = (Rig::new(config()), 365 * 24 * HOUR);
    let true_time = rig.engine.unix_millis() + year.as_millis() as i64;
    let tombstone = Batch::builder().timestamp(true_time);
    rig.append(tombstone.record(Some(b"a"), None));
    rig.put("b", "1");
    rig.compact();
    for (span, left) in [(year, &[0, 1][..]), (HOUR / 2, &[0, 1]), (HOUR / 2, &[1])] {
        rig.pass_time(span);
        rig.maintain();
        assert_eq!(offsets(&rig.log), left);
    }
}

#[test]
fn a_tombstone_stays_for_its_time_from_the_first_pass_even_in_an_idle_log() {
    let rig = Rig::new(config());
    rig.put("a", "1");
    rig.append(rig.batch(&[("a", None), ("b", Some("2"))]));
    let written = rig.engine.unix_millis();
    rig.pass_time(5 * HOUR);
    rig.compact();
    let batch = batches(&rig.log).remove(1);
    let horizon = rig.engine.unix_millis() + HOUR.as_millis() as i64;
    assert_eq!(batch.header().delete_horizon(), Some(horizon));
    assert!(
        batch
            .records()
            .all(|record| record.unwrap().timestamp() == Some(written))
    );

    let rig = rig.after_power_loss();
    rig.pass_time(HOUR / 2);
    rig.put("c", "3");
    rig.compact();
    assert_eq!(offsets(&rig.log), [1, 2, 3]);
    rig.pass_time(HOUR / 2);
    rig.maintain();
    assert_eq!(offsets(&rig.log), [2, 3]);
    let operations = rig.disk.operations();
    rig.maintain();
    assert_eq!(rig.disk.operations(), operations);
}

#[test]
fn a_marker_outlives_its_transaction_and_a_last_batch_its_records() {
    let rig = Rig::new(config());
    let transact = |producer, sequence, key| {
        let batch = rig.batch(&[(key, Some("in a transaction"))]);
        batch.producer(producer, 0, sequence).transactional(true)
    };
    rig.put("a", "plain");
    rig.append(transact(7, 0, "a"));
    rig.end_transaction(7, false);
    rig.append(transact(7, 1, "b"));
    rig.end_transaction(7, true);
    rig.put("b", "plain");
    rig.compact();
    let kept = "3..4 empty, 4..5 marker, 5..6 data(1)";
    assert_eq!(
        shape(&rig.log),
        format!("0..1 data(1), 1..2 filler, 2..3 marker, {kept}")
    );
    rig.pass_time(HOUR);
    rig.maintain();
    assert_eq!(
        shape(&rig.log),
        format!("0..1 data(1), 1..3 filler, {kept}")
    );
    assert_eq!(rig.append(transact(7, 1, "b")), 3);

    rig.pass_time(2 * HOUR);
    rig.put("a", "again");
    rig.compact();
    assert_eq!(
        shape(&rig.log),
        "0..4 filler, 4..5 marker, 5..6 data(1), 6..7 data(1)"
    );
    rig.pass_time(HOUR);
    rig.maintain();
    assert_eq!(shape(&rig.log), "0..5 filler, 5..6 data(1), 6..7 data(1)");
    rig.check_files();
}

#[test]
fn an_abort_stays_in_kafkas_index_while_an_empty_batch_of_it_does() {
    for (idle, expected) in [(Duration::ZERO, 1), (2 * HOUR, 0)] {
        let rig = Rig::new(config());
        let batch = rig.batch(&[("a", Some("aborted"))]);
        rig.append(batch.producer(7, 0, 0).transactional(true));
        rig.roll();
        rig.end_transaction(7, false);
        rig.pass_time(idle);
        for value in ["first pass", "second pass"] {
            rig.put("a", value);
            rig.compact();
        }
        assert_eq!(shape(&rig.log).matches("empty").count(), expected);

        let rig = rig.after_power_loss();
        let read = rig
            .log
            .read_isolated(at(0), 1 << 20, Isolation::ReadCommitted);
        assert_eq!(read.unwrap().aborted().len(), expected);
        rig.engine.close().unwrap();
        assert_eq!(rig.files("txnindex").len(), expected);
        rig.check_files();
    }
}

#[test]
fn nothing_goes_for_what_is_active_uncommitted_undecided_or_young() {
    let rig = Rig::replica(config().min_compaction_lag(HOUR));
    let compacted_to = || {
        rig.maintain();
        rig.log.compacted_to().get()
    };
    rig.put("a", "0");
    rig.put("a", "1");
    rig.log.raise_high_watermark(at(2));
    rig.pass_time(HOUR);
    assert_eq!(compacted_to(), 0);
    rig.roll();
    assert_eq!(compacted_to(), 2);

    rig.append(
        rig.batch(&[("a", Some("2"))])
            .producer(7, 0, 0)
            .transactional(true),
    );
    rig.roll();
    rig.pass_time(HOUR);
    assert_eq!(compacted_to(), 2);
    rig.end_transaction(7, true);
    rig.put("a", "4");
    rig.roll();
    rig.log.raise_high_watermark(at(3));
    assert_eq!(compacted_to(), 2);
    rig.log.raise_high_watermark(at(5));
    assert_eq!((compacted_to(), offsets(&rig.log)), (3, vec![2, 4]));
    rig.pass_time(HOUR);
    assert_eq!((compacted_to(), offsets(&rig.log)), (5, vec![4]));
}

#[test]
fn a_little_dirt_waits_for_the_greatest_lag() {
    let rig = Rig::new(config().min_dirty_ratio(0.5).max_compaction_lag(Some(HOUR)));
    for key in ["a", "b", "c"] {
        rig.put(key, "old");
    }
    rig.compact();
    rig.put("a", "new");
    rig.compact();
    rig.put("b", "new");
    assert_eq!(rig.log.compacted_to(), at(3));
    rig.pass_time(HOUR);
    rig.maintain();
    assert_eq!(offsets(&rig.log), [2, 3, 4]);

    rig.engine.close().unwrap();
    let published = rig.disk.read("/data/cleaner-offset-checkpoint").unwrap();
    assert_eq!(published, b"0\n1\na 0 5\n");
}

#[test]
fn a_pass_covers_the_keys_that_fit_and_the_next_goes_on() {
    let new = NewLog::new(name("a-0")).config(config().min_dirty_ratio(1.0));
    let mut rig = Rig::with(rig::builder().compaction_map_bytes(4 * 32 + 16), new);
    let records: Vec<_> = "a b c d e a b c d e"
        .split(' ')
        .map(|key| (key, Some("1")))
        .collect();
    rig.append(rig.batch(&records[..5]));
    rig.roll();
    rig.append(rig.batch(&records[5..]));
    rig.roll();
    for end in [4, 8, 10] {
        rig.maintain();
        rig = rig.after_power_loss();
        assert_eq!(rig.log.compacted_to(), at(end));
    }
    assert_eq!(offsets(&rig.log), [5, 6, 7, 8, 9]);
}

#[test]
fn segments_and_fillers_merge_but_epochs_stay() {
    let rig = Rig::new(config());
    for epoch in 1..=3 {
        rig.log.begin_epoch(Epoch::new(epoch)).unwrap();
        (0..40).for_each(|_| _ = rig.put("a", "value"));
    }
    let epochs = rig.log.epochs();
    rig.compact();
    rig.put("a", "last");
    rig.compact();
    let expected = "0..40 filler, 40..80 filler, 80..120 filler, 120..121 data(1)";
    assert_eq!(shape(&rig.log), expected);
    assert_eq!(rig.files("log").len(), 2);
    assert_eq!(rig.after_power_loss().log.epochs(), epochs);
    rig.check_files();
}

#[test]
fn a_segment_that_loses_nothing_is_not_written() {
    let rig = Rig::new(config());
    (0..10).for_each(|key| _ = rig.put(&key.to_string(), "value"));
    (rig.disk).set_fault_rate_on(Fault::FailedWrite, ".cleaned", 1.0);
    rig.compact();
    assert_eq!(rig.log.compacted_to(), at(10));
}

#[test]
fn merging_does_not_keep_an_old_key_from_expiring() {
    let config = config().cleanup(Cleanup::CompactAndDelete);
    let rig = Rig::new(config.retention_time(Some(3 * HOUR)));
    let old = rig.put("old", "value");
    for hours in 1..=7 {
        rig.put("busy", "value");
        rig.compact();
        assert!(hours > 3 || offsets(&rig.log).contains(&old));
        rig.pass_time(HOUR);
    }
    rig.maintain();
    assert_eq!(offsets(&rig.log), [7]);
}

#[test]
fn a_held_tombstone_outlives_its_time_and_goes_once_released() {
    let rig = Rig::new(config());
    rig.put("a", "1");
    rig.append(rig.batch(&[("a", None)]));
    rig.compact();
    rig.log
        .allow_shedding(Shedding::Retention, Tombstones::Keep);
    rig.pass_time(2 * HOUR);
    rig.put("b", "1");
    rig.put("b", "2");
    rig.roll();
    rig.wait(rig.engine.maintain()).unwrap();
    assert_eq!(offsets(&rig.log), [1, 3]);

    // This lets tombstones expire.
    rig.maintain();
    assert_eq!(offsets(&rig.log), [3]);
}
