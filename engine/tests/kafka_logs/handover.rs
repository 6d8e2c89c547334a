//! Directories that Kafka has used since we did, with its changes made here by hand.

use std::fs;
use std::path::Path;

use strandline_engine::inspect::{InspectError, Inspector};
use strandline_engine::{Error, Finding, LogConfig, Loss, NewLog, PartitionName};

use crate::directories::{batch, builder, copy_of, files, segments};
use crate::summary::batches;

/// What Kafka leaves when it stops cleanly, and when it does not.
const TRACES: [&str; 2] = [".kafka_cleanshutdown", ".lock"];

fn name() -> PartitionName {
    "t-0".parse().unwrap()
}

/// A batch to a segment.
fn config() -> LogConfig {
    LogConfig::default().segment_bytes(1024)
}

/// A closed directory, in which the log has the offsets up to 3.
fn directory_with(is_replicated: bool) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let (engine, _) = builder(root.path()).open().unwrap();
    let claim = engine.claim_for_repair().unwrap();
    let new = NewLog::new(name()).config(config());
    match is_replicated {
        true => drop(claim.create_log(new, None).blocking().unwrap()),
        false => drop(engine.create_log(new).blocking().unwrap()),
    }
    let log = claim.log(&name()).unwrap();
    for _ in 0..3 {
        log.append(batch(&[&"x".repeat(600)])).unwrap();
    }
    engine.close().unwrap();
    root
}

fn remove_segment(root: &Path, base: u64) {
    fs::remove_file(&segments(&root.join("t-0"))[&base]).unwrap();
}

#[test]
fn what_kafka_deleted_is_not_taken_for_damage_and_the_settings_stay() {
    for trace in TRACES {
        let root = directory_with(false);
        // Each turn of Kafka's deletes a segment.
        for start in 1..3 {
            remove_segment(root.path(), start - 1);
            fs::write(root.path().join(trace), "").unwrap();
            let inspection = Inspector::new().verify(root.path()).unwrap();
            assert_eq!(inspection.logs()[0].records, 3 - start);

            let (engine, report) = builder(root.path()).open().unwrap();
            assert_eq!(report.offline().count(), 0, "{report:?}");
            let log = engine.log(&name()).unwrap();
            assert_eq!(log.bounds().start.get(), start);
            assert_eq!(batches(&log).len() as u64, 3 - start);
            assert_eq!((log.config(), log.health().loss), (config(), None));
            engine.close().unwrap();
            assert!(!root.path().join(trace).exists());
        }
    }
}

#[test]
fn a_trace_counts_only_once_even_if_we_crash() {
    for trace in TRACES {
        let root = directory_with(false);
        fs::write(root.path().join(trace), "").unwrap();
        let (engine, _) = builder(root.path()).open().unwrap();
        let id = engine.log(&name()).unwrap().id();

        let crashed = copy_of(root.path());
        let (engine, _) = builder(crashed.path()).open().unwrap();
        assert_eq!(engine.log(&name()).unwrap().id(), id);
    }
}

#[test]
fn a_log_that_kafka_shortened_or_removed_is_reported() {
    let root = directory_with(false);
    remove_segment(root.path(), 2);
    fs::write(root.path().join(TRACES[0]), "").unwrap();
    let (engine, _) = builder(root.path()).open().unwrap();
    assert_eq!(
        engine.log(&name()).unwrap().health().loss,
        Some(Loss::Worse)
    );
    engine.close().unwrap();

    fs::remove_dir_all(root.path().join("t-0")).unwrap();
    fs::write(root.path().join(TRACES[0]), "").unwrap();
    let (engine, report) = builder(root.path()).open().unwrap();
    assert!(engine.logs().is_empty());
    let is_removal = |finding: &Finding| matches!(finding, Finding::RemovedByKafka { .. });
    assert!(report.findings().iter().any(is_removal), "{report:?}");
}

#[test]
fn replicas_and_a_directory_that_was_not_closed_are_refused_with_a_remedy_that_works() {
    let running = directory_with(false);
    let (_engine, _) = builder(running.path()).open().unwrap();
    for (root, obstacle) in [
        (copy_of(running.path()), "had not been closed"),
        (directory_with(true), "replicas"),
    ] {
        fs::write(root.path().join(TRACES[0]), "").unwrap();
        let before = files(root.path());
        let Err(InspectError::Engine(inspected)) = Inspector::new().verify(root.path()) else {
            panic!("the inspection did not refuse it");
        };
        for refusal in [builder(root.path()).open().unwrap_err(), inspected] {
            assert!(matches!(refusal, Error::UsedByKafka { .. }), "{refusal}");
            let message = refusal.to_string();
            assert!(message.contains(obstacle), "{message}");
            assert!(message.contains("strandline.*"), "{message}");
        }
        assert_eq!(files(root.path()), before);

        let is_ours =
            |path: &&std::path::PathBuf| path.to_string_lossy().starts_with("strandline.");
        for path in before.keys().filter(is_ours) {
            fs::remove_file(root.path().join(path)).unwrap();
        }
        let (engine, _) = builder(root.path()).open().unwrap();
        assert_eq!(batches(&engine.log(&name()).unwrap()).len(), 3);
    }
}
