//! Rolls, and settings that change while a log runs.

use std::thread;
use std::time::Duration;

use strandline_engine::{Cleanup, Codec, Error, LogConfig};

use super::{HOUR, batch_bytes, span, tens};
use crate::fixture::records::{check_every_lookup, fill};
use crate::fixture::timed::{NOW, Timed, dated};
use crate::fixture::waiting::{drive, wait};
use crate::fixture::{Node, assert_matches, create, log, small_segments};

#[test]
fn a_roll_is_durable_and_leaves_an_empty_segment_alone() {
    let mut timed = Timed::new(LogConfig::default());
    timed.wait(timed.log.roll());
    timed.append([1, 2]);
    let reserved = timed.disk.used_bytes();
    timed.wait(timed.log.roll());
    assert!(timed.disk.used_bytes() < reserved);
    timed.wait(timed.log.roll());
    timed.lose_power();
    assert_eq!(timed.segments(), [0, 2]);
    timed.append([3]);
    timed.lose_power();
    assert_eq!((timed.segments(), timed.span()), (vec![0, 2], (0, 3)));
    timed.close_and_check_files();
}

#[test]
fn a_segment_rolls_by_the_age_of_its_first_write_whatever_its_timestamps() {
    let mut timed = Timed::new(tens().segment_age(span(HOUR)));
    timed.maintain_after(5 * HOUR);
    timed.append([0]);
    timed.maintain_after(HOUR - 1);
    timed.append([NOW + 99 * HOUR]);
    timed.restart();
    timed.maintain_after(0);
    assert_eq!(timed.segments(), [0]);
    timed.maintain_after(1);
    assert_eq!(timed.segments(), [0, 2]);
    timed.maintain_after(5 * HOUR);
    assert_eq!((timed.segments(), timed.span()), (vec![0, 2], (0, 2)));
}

#[test]
fn new_settings_are_durable_and_govern_the_next_append() {
    let mut timed = Timed::new(LogConfig::default());
    timed.append(0..15);
    let config = tens().max_batch_bytes(batch_bytes());
    timed.wait(timed.log.reconfigure(config));
    assert_matches!(
        timed.place(&dated(Codec::None, &[1, 2])),
        Err(Error::BatchTooLarge { .. })
    );
    timed.lose_power();
    assert_eq!(timed.log.config(), config);
    timed.append(15..30);
    assert_eq!(timed.segments(), [0, 15, 25]);
    timed.check_every_search();
    timed.close_and_check_files();
}

#[test]
fn a_setting_out_of_range_is_named_and_changes_nothing() {
    let timed = Timed::new(tens());
    let refused = [
        (
            "segment_age",
            tens().segment_age(Duration::from_micros(999)),
        ),
        ("min_dirty_ratio", tens().min_dirty_ratio(1.01)),
        ("min_dirty_ratio", tens().min_dirty_ratio(-0.1)),
        ("min_dirty_ratio", tens().min_dirty_ratio(f64::NAN)),
        ("producer_expiry", tens().producer_expiry(Duration::ZERO)),
        (
            "max_compaction_lag",
            tens()
                .min_compaction_lag(span(2))
                .max_compaction_lag(Some(span(1))),
        ),
    ];
    for (setting, config) in refused {
        let result = drive(&timed.engine, timed.log.reconfigure(config));
        assert_matches!(result, Err(Error::InvalidSetting { name, .. }) if name.starts_with(setting));
    }
    assert_eq!(timed.log.config(), tens());
}

#[test]
fn settings_read_back_as_they_are_kept() {
    let config = tens()
        .retention_time(Some(Duration::MAX))
        .min_dirty_ratio(0.01)
        .cleanup(Cleanup::Compact);
    config.check().unwrap();
    assert_eq!(config.get_retention_time(), Some(span(i64::MAX)));
    assert_eq!(config.get_min_dirty_ratio().to_string(), "0.01");
    assert_eq!(config.get_cleanup(), Cleanup::Compact);
    assert_eq!(config.get_segment_age(), span(7 * 24 * HOUR));
}

#[test]
fn rolls_and_new_settings_lose_nothing_beside_appends() {
    for node in Node::in_every_mode() {
        let engine = node.open();
        let busy = create(&engine, "a-0");
        let expected = thread::scope(|scope| {
            let writer = scope.spawn(|| (0..12).flat_map(|_| fill(&busy, 10)).collect());
            for round in 0..4 {
                let config = small_segments().segment_bytes(4000 >> round);
                wait(busy.reconfigure(config.index_interval_bytes(round * 100))).unwrap();
                wait(busy.roll()).unwrap();
            }
            writer.join().unwrap()
        });
        check_every_lookup(&busy, &expected);
        engine.close().unwrap();
        check_every_lookup(&log(&node.open(), "a-0"), &expected);
    }
}
