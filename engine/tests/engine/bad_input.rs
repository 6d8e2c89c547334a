//! Bad input gets an error that names its cause, and writes nothing.

use std::fs;

use strandline_engine::{Batch, BatchError, Epoch, Error, LogConfig, NewLog, PartitionName};

use crate::fixture::records::{batch, contents, fill};
use crate::fixture::waiting::wait;
use crate::fixture::{Node, assert_matches, at, create, files, name, new_log, small_engine};

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert!(!error.may_be_present());
}

#[test]
fn a_malformed_batch_never_becomes_one() {
    let good = batch(2, 8).bytes().to_vec();
    let parse = |bytes: &[u8]| Batch::parse(bytes.to_vec().into());
    let changed = |position: usize| {
        let mut bytes = good.clone();
        bytes[position] ^= 2;
        parse(&bytes)
    };
    assert_matches!(parse(&[]), Err(BatchError::Truncated { .. }));
    assert_matches!(parse(&good[..70]), Err(BatchError::Truncated { .. }));
    assert_matches!(
        parse(&good.repeat(2)),
        Err(BatchError::TrailingBytes { .. })
    );
    assert_matches!(changed(16), Err(BatchError::BadMagic { magic: 0 }));
    assert_matches!(changed(70), Err(BatchError::BadCrc { .. }));
    assert_matches!(Batch::builder().build(), Err(BatchError::Empty));
}

#[test]
fn an_oversized_batch_takes_no_offset() {
    let node = Node::new();
    let engine = node.open();
    let (small, usual) = (
        create(&engine, "a-0"),
        wait(engine.create_log(name("a-1"))).unwrap(),
    );
    let before = files::fingerprint(node.dir());
    assert_refused(small.append(batch(1, 5000)), "a whole segment of 4096");
    assert_refused(usual.append(batch(1, 1_048_588)), "the limit of 1048588");
    assert_matches!(
        small.try_submit(&batch(1, 5000)),
        Err(error) if error.kafka_code() == 18
    );
    assert_eq!(files::fingerprint(node.dir()), before);
    assert_eq!(small.append(batch(1, 8)).unwrap().base_offset, at(0));
}

#[test]
fn a_bad_name_never_becomes_a_path() {
    for topic in ["", ".", "..", "../a", "a/b", "a\0", &"a".repeat(250)] {
        let error = Error::from(PartitionName::new(topic, 0).unwrap_err());
        assert_eq!(error.kafka_code(), 17);
        assert_refused::<()>(Err(error), "a topic");
    }
}

#[test]
fn the_longest_name_is_usable() {
    let node = Node::new();
    let engine = node.open();
    let expected = fill(&create(&engine, &format!("{}-99999", "a".repeat(249))), 50);
    engine.close().unwrap();
    assert_eq!(contents(&node.open().logs()[0]), expected);
}

#[test]
fn an_offset_out_of_range_is_told_the_range() {
    let node = Node::new();
    let engine = node.open();
    let log = create(&engine, "a-0");
    let expected = fill(&log, 9).split_off(6);
    wait(log.delete_before(at(6))).unwrap();
    for offset in [5, 19, u64::MAX] {
        assert_refused(log.read(at(offset), 1), "outside the range 6 to 18");
    }
    assert_refused(wait(log.delete_before(at(19))), "outside the range 6 to 18");
    assert_refused(wait(log.reset_to(at(u64::MAX))), "the log's start");
    assert_refused(log.begin_epoch(Epoch::new(u32::MAX)), "epoch is 4294967295");
    assert_eq!(contents(&log), expected);
}

#[test]
fn a_refused_log_leaves_no_directory() {
    let node = Node::new();
    let (engine, _) = node.builder().max_logs(2).open().unwrap();
    let first = create(&engine, "a-0");
    let expected = fill(&first, 3);
    let refused = |new: NewLog, cause| assert_refused(wait(engine.create_log(new)), cause);
    refused(new_log("a-0"), "already exists");
    refused(new_log("b-0").id(first.id()), "already has the id");
    refused(
        new_log("b-0").config(LogConfig::default().segment_bytes(1)),
        "segment_bytes is 1",
    );
    create(&engine, "a-1");
    refused(new_log("b-0"), "limit of 2 logs");
    assert!(!node.path("b-0").exists());
    assert_eq!(contents(&first), expected);
}

#[test]
fn a_new_log_does_not_take_over_a_strangers_segments() {
    let node = Node::new();
    let engine = node.open();
    let segment = node.path("a-0/00000000000000000000.log");
    fs::create_dir(node.path("a-0")).unwrap();
    fs::write(&segment, batch(1, 8).bytes()).unwrap();
    let before = files::fingerprint(&node.path("a-0"));
    assert_refused(wait(engine.create_log(name("a-0"))), "already exists");
    assert_eq!(files::fingerprint(&node.path("a-0")), before);
}

#[test]
fn a_bad_setting_creates_nothing() {
    let node = Node::new();
    let builder = || small_engine(&node.path("data"));
    assert_refused(builder().journal_bytes(1).open(), "journal_bytes is 1");
    assert_refused(
        builder().max_queued_bytes(0).open(),
        "max_queued_bytes is 0",
    );
    assert_refused(builder().max_open_files(0).open(), "max_open_files is 0");
    assert!(!node.path("data").exists());
}

#[test]
fn a_directory_in_use_is_refused_until_it_is_closed() {
    let node = Node::new();
    let engine = node.open();
    let expected = fill(&create(&engine, "a-0"), 3);
    let before = files::fingerprint(node.dir());
    assert_refused(
        node.builder().open(),
        &format!("{} is in use", node.dir().display()),
    );
    assert_eq!(files::fingerprint(node.dir()), before);
    engine.close().unwrap();
    assert_eq!(contents(&node.open().logs()[0]), expected);
}

#[test]
fn a_missing_directory_is_created_but_a_file_in_its_place_is_kept() {
    let node = Node::new();
    small_engine(&node.path("some/new/levels")).open().unwrap();
    fs::write(node.path("file"), "precious").unwrap();
    assert_refused(
        small_engine(&node.path("file")).open(),
        "file: Not a directory",
    );
    assert_eq!(fs::read_to_string(node.path("file")).unwrap(), "precious");
}
