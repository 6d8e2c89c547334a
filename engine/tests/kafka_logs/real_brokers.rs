//! Log directories that real Kafka brokers wrote.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use strandline_engine::inspect::{InspectError, Inspector, NoteKind};
use strandline_engine::{Error, Finding};

use crate::directories::{batch, builder, copy_of, files, segments, shared};
use crate::independent_reader::summarise_independently;
use crate::summary::{batches, summarise};

const LEGACY: &str = "legacy-magic";

/// Each directory in the current format, with the summary of its partitions.
fn samples() -> Vec<(PathBuf, Value)> {
    let entries = fs::read_dir(shared("kafka-logs")).unwrap();
    let samples: Vec<_> = (entries.map(|entry| entry.unwrap().path()))
        .filter(|path| path.is_dir() && !path.ends_with(LEGACY))
        .map(|path| {
            let expected = fs::read(path.join("expected.json")).unwrap();
            (path, serde_json::from_slice(&expected).unwrap())
        })
        .collect();
    assert!(samples.len() >= 7, "found only {samples:?}");
    samples
}

fn partitions(expected: &Value) -> impl Iterator<Item = (&String, &Value)> {
    expected.as_object().unwrap().iter()
}

fn check_inspection(root: &Path, expected: &Value) {
    let inspection = Inspector::new().verify(root).unwrap();
    let notes = inspection.notes();
    let notes: Vec<_> = notes
        .filter(|note| note.kind != NoteKind::NotClosed)
        .collect();
    assert!(notes.is_empty(), "{notes:?}");
    assert_eq!(inspection.logs().len(), partitions(expected).count());
    for log in inspection.logs() {
        let expected = &expected[log.dir.file_name().unwrap().to_str().unwrap()];
        assert_eq!(expected["log_end_offset"], log.end.get());
        assert_eq!(expected["batches"], log.batches);
        assert_eq!(expected["data_records"], log.records);
    }
}

fn adopt_append_and_reopen(root: &Path, expected: &Value) {
    check_inspection(root, expected);
    let (engine, report) = builder(root).open().unwrap();
    let is_expected = |finding: &Finding| match finding {
        Finding::Stranger { path } => path.ends_with("expected.json"),
        finding => matches!(finding, Finding::Adopted { .. } | Finding::Fallback { .. }),
    };
    assert!(report.findings().iter().all(is_expected), "{report:?}");
    assert_eq!(summarise(&engine), *expected);

    let mut served = Vec::new();
    for log in engine.logs() {
        let (expected, before) = (&expected[log.name().to_string()], batches(&log));
        assert_eq!(
            expected["segment_base_offsets"][0],
            log.bounds().start.get()
        );
        let appended = log.append(batch(&["one more"])).unwrap();
        assert_eq!(expected["log_end_offset"], appended.base_offset.get());

        let after = batches(&log);
        let (last, earlier) = after.split_last().unwrap();
        assert_eq!(earlier, before);
        assert_eq!(last.header().epoch(), log.epochs().latest());
        let record = last.records().next().unwrap().unwrap();
        assert_eq!(record.value().unwrap(), "one more");
        served.push(after);
    }
    engine.close().unwrap();

    let (engine, _) = builder(root).open().unwrap();
    assert_eq!(Vec::from_iter(engine.logs().iter().map(batches)), served);
    let ours = summarise(&engine);
    engine.close().unwrap();
    assert_eq!(summarise_independently(root), ours);
    check_inspection(root, &ours);
}

#[test]
#[ignore = "needs ../shared, and Python with kafka-python"]
fn every_partition_opens_matches_takes_an_append_and_reopens() {
    for (sample, expected) in samples() {
        println!("{}", sample.display());
        adopt_append_and_reopen(copy_of(&sample).path(), &expected);
    }
}

#[test]
#[ignore = "needs ../shared, and Python with kafka-python"]
fn so_it_does_with_the_preallocated_indexes_of_a_running_broker() {
    for (sample, expected) in samples() {
        println!("{}", sample.display());
        let copy = copy_of(&sample);
        for (name, _) in partitions(&expected) {
            let (_, active) = segments(&copy.path().join(name)).pop_last().unwrap();
            for (extension, len) in [("index", 10_485_760), ("timeindex", 10_485_756)] {
                let mut options = fs::File::options();
                let index = options
                    .create(true)
                    .append(true)
                    .open(active.with_extension(extension));
                index.unwrap().set_len(len).unwrap();
            }
        }
        adopt_append_and_reopen(copy.path(), &expected);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn old_formats_are_refused_by_name_and_left_untouched() {
    for (partition, other, magic) in [("magic0-0", "magic1-0", 0), ("magic1-0", "magic0-0", 1)] {
        let copy = copy_of(&shared("kafka-logs").join(LEGACY));
        fs::remove_dir_all(copy.path().join(other)).unwrap();
        let before = files(copy.path());

        let Err(InspectError::Engine(inspected)) = Inspector::new().verify(copy.path()) else {
            panic!("magic {magic} was not refused");
        };
        for refusal in [builder(copy.path()).open().unwrap_err(), inspected] {
            assert!(
                matches!(refusal, Error::LegacyFormat { position: 0, .. }),
                "{refusal}"
            );
            let message = refusal.to_string();
            assert!(message.contains(&format!("magic {magic}")), "{message}");
            assert!(message.contains(partition), "{message}");
        }
        assert_eq!(files(copy.path()), before);
    }
}
