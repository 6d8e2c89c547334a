//! A checkpoint that is empty, zeroed, cut short or absurd costs no record.

use std::fs;
use std::path::Path;

use strandline_engine::{Epoch, Finding};

use crate::all_contents;
use crate::fixture::records::{Contents, contents_from, fill};
use crate::fixture::waiting::wait;
use crate::fixture::{Node, STATE_COPIES, at, create_replica, files, findings};

const HIGH_WATERMARKS: &str = "replication-offset-checkpoint";
const RECOVERY_POINTS: &str = "recovery-point-offset-checkpoint";
const LOG_STARTS: &str = "log-start-offset-checkpoint";
const EPOCHS: &str = "a-0/leader-epoch-checkpoint";
const START: u64 = 6;
const HIGH_WATERMARK: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    Empty,
    Zeros,
    Half,
    PastTheEnd,
}

impl Harm {
    const ALL: [Self; 4] = [Self::Empty, Self::Zeros, Self::Half, Self::PastTheEnd];

    fn inflict(self, path: &Path) {
        println!("{self:?}: {}", path.display());
        let mut bytes = fs::read(path).unwrap();
        match self {
            Self::Empty => bytes.clear(),
            Self::Zeros => bytes.fill(0),
            Self::Half => bytes.truncate(bytes.len() / 2),
            // In a text checkpoint, this lengthens the last offset.
            Self::PastTheEnd => drop(bytes.splice(bytes.len() - 1.., *b"000\n")),
        }
        fs::write(path, bytes).unwrap();
    }
}

/// Two closed replicas, each with two epochs, a raised start and uncommitted records.
fn replicas() -> (Node, Vec<Contents>) {
    let node = Node::new();
    let engine = node.open();
    for log in ["a-0", "a-1"].map(|name| create_replica(&engine, name)) {
        for epoch in [1, 2] {
            log.begin_epoch(Epoch::new(epoch)).unwrap();
            fill(&log, 99);
        }
        log.raise_high_watermark(at(HIGH_WATERMARK));
        wait(log.delete_before(at(START))).unwrap();
    }
    let expected = all_contents(&engine);
    engine.close().unwrap();
    (node, expected)
}

#[test]
fn a_bad_checkpoint_changes_nothing_and_is_written_again() {
    let (whole, expected) = replicas();
    let texts = [HIGH_WATERMARKS, RECOVERY_POINTS, LOG_STARTS, EPOCHS];
    for file in texts.into_iter().chain(STATE_COPIES) {
        for harm in Harm::ALL {
            let node = whole.copy();
            harm.inflict(&node.path(file));
            let engine = node.open();
            assert_eq!(all_contents(&engine), expected);
            for log in engine.logs() {
                assert_eq!(log.bounds().high_watermark, at(HIGH_WATERMARK));
            }
            engine.close().unwrap();
            for text in texts {
                let read = |node: &Node| fs::read_to_string(node.path(text)).unwrap();
                assert_eq!(read(&node), read(&whole));
            }
        }
    }
}

/// Harms one checkpoint of a directory that has only Kafka's files, and adopts it.
fn adopt_with(whole: &Node, expected: &[Contents], file: &str, harm: Harm) -> Vec<Finding> {
    let node = whole.copy();
    for ours in files::with_prefix(node.dir(), "strandline.") {
        fs::remove_file(ours).unwrap();
    }
    harm.inflict(&node.path(file));
    let (engine, report) = node.builder().adopt_as_replicas().open().unwrap();
    for (log, expected) in engine.logs().iter().zip(expected) {
        let bounds = log.bounds();
        assert_eq!(&contents_from(log, at(START)), expected);
        assert_eq!(
            log.end_of_epoch(Epoch::new(1)),
            Some((Epoch::new(1), at(198)))
        );
        // A crash leaves Kafka's high watermark past the end too, when all that is left is committed.
        let is_clamped = (file, harm) == (HIGH_WATERMARKS, Harm::PastTheEnd);
        let limit = if is_clamped {
            bounds.end
        } else {
            at(HIGH_WATERMARK)
        };
        assert!(bounds.high_watermark <= limit);
    }
    findings(&report)
}

#[test]
fn a_bad_checkpoint_of_kafkas_costs_no_record() {
    let (whole, expected) = replicas();
    for file in [HIGH_WATERMARKS, RECOVERY_POINTS, EPOCHS] {
        for harm in Harm::ALL {
            adopt_with(&whole, &expected, file, harm);
        }
    }
}

#[test]
fn lost_log_starts_are_reported_since_deleted_records_may_return() {
    let (whole, expected) = replicas();
    for harm in Harm::ALL {
        let findings = adopt_with(&whole, &expected, LOG_STARTS, harm);
        let is_reported = findings.iter().any(
            |finding| matches!(finding, Finding::CheckpointIgnored { path } if path.ends_with(LOG_STARTS)),
        );
        assert!(is_reported, "{findings:?}");
    }
}
