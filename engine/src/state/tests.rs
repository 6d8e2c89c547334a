//! The parts of format 1 that only a failure or a crash in mid-edit writes. The broker's tests
//! hold a whole directory, for the rest. Different bytes here call for a new format version.

use serde::Serialize;

use super::compacted::Compacted;
use super::{EngineRecord, LogRecord, Loss, Quarantine, Swapping};
use crate::config::{Cleanup, Durability, LogConfig, TimestampType};
use crate::ids::{DiskId, LogId, Offset};

fn bytes(value: impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&value).unwrap()
}

#[test]
fn every_choice_keeps_its_number() {
    use Cleanup::{Compact, CompactAndDelete, Delete};
    use TimestampType::{CreateTime, LogAppendTime};

    assert_eq!(bytes((Durability::Fsync, Durability::PageCache)), [0, 1]);
    assert_eq!(bytes((Loss::Torn, Loss::Worse)), [0, 1]);
    assert_eq!(bytes((Delete, Compact, CompactAndDelete)), [0, 1, 2]);
    assert_eq!(bytes((CreateTime, LogAppendTime)), [0, 1]);
    assert_eq!(bytes(Quarantine::Journal(9)), [0, 9]);
    assert_eq!(bytes(Quarantine::StateLost), [1]);
}

#[test]
fn notes_of_unfinished_work_keep_their_places() {
    let engine = EngineRecord {
        disk_id: DiskId::new(2),
        running: Some(Durability::PageCache),
        journal_sectors: 3,
        journal_tail: 4,
        last_generation: 5,
        doomed: vec!["a-0".parse().unwrap()],
    };
    assert_eq!(bytes(engine), *b"\x02\x01\x01\x03\x04\x05\x01\x03a-0");

    let (name, at) = ("a-0".parse().unwrap(), Offset::new);
    let log = LogRecord {
        compacted: Compacted {
            clean_to: at(2),
            goal: at(3),
            last_horizon: Some(2),
            swaps: 5,
            swapping: Some(Swapping {
                base: at(6),
                crc: 7,
            }),
            cut_in_filler: Some(at(8)),
        },
        cutting: true,
        loss: Some(Loss::Torn),
        quarantine: Some(Quarantine::Adoption {
            segment: at(9),
            position: 10,
        }),
        saved_entries: Some(11),
        ..LogRecord::empty(LogId::new(1), name, LogConfig::default(), at(0))
    };
    let compacted = [2, 3, 1, 4, 5, 1, 6, 7, 1, 8];
    let (no_producers, notes) = ([0; 5], [1, 1, 0, 1, 2, 9, 10, 1, 11]);
    assert!(bytes(log).ends_with(&[&compacted[..], &no_producers, &notes].concat()));
}

#[test]
fn settings_in_a_later_layout_are_refused() {
    let mut stored = bytes(LogConfig::default());
    assert_eq!(postcard::from_bytes(&stored), Ok(LogConfig::default()));
    assert_eq!(std::mem::replace(&mut stored[0], 1), 0);
    assert!(postcard::from_bytes::<LogConfig>(&stored).is_err());
}
