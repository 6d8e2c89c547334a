//! The manifest's bytes. The broker's tests hold whole directories of version 1.

use std::time::Duration;

use super::Ownership;
use super::changes::{ManifestImage, engine_change, log_change, removal};
use crate::config::Durability;
use crate::ids::{LogId, Offset};
use crate::log::meta::{Aside, Loss, Quarantine, Swapping};
use crate::owner::Owner;

/// An engine and a log in version 1, with every field present and unlike its neighbours.
#[rustfmt::skip]
const VERSION_1: &[&[u8]] = &[
    b"\x00\x02\x01\x01\x03\x04\x05\x01\x03b-0",
    b"\x01\x07\x03a-0",
    // Its settings.
    &[0, 0x80, 8, 4, 103, 4, 2, 1, 12, 1, 7, 16, 18, 1, 20, 11, 1, 1, 26, 1, 28, 30],
    // Replicated, generation, start, end, last epoch, epochs, gaps, high watermark.
    &[1, 5, 10, 90, 1, 3, 2, 1, 10, 3, 40, 1, 20, 22, 80],
    // A sealed segment with an abort in its file and one pending, and the active segment.
    &[1, 8, 100, 16, 17, 18, 24, 25, 1, 52, 1, 54, 28, 1, 58, 1, 60, 1, 32, 11, 13, 1, 2, 14, 15, 16],
    &[50, 101, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    // Compaction.
    &[12, 13, 1, 4, 5, 1, 8, 7, 1, 9],
    // A producer with one batch and an open transaction, and the rest of the table.
    &[1, 18, 4, 1, 1, 60, 1, 66, 2, 6, 1, 8, 1, 60, 62, 70, 1, 60, 63, 1, 1, 64],
    // The notes of unfinished work.
    &[1, 1, 0, 1, 2, 9, 10, 1, 11],
];

fn sample() -> ManifestImage {
    ManifestImage::decode_v1(&VERSION_1.concat()).unwrap()
}

fn encode(state: &ManifestImage) -> Vec<u8> {
    let logs = state.logs.values().flat_map(log_change);
    engine_change(&state.engine)
        .into_iter()
        .chain(logs)
        .collect()
}

#[test]
fn every_field_of_version_1_is_read() {
    let (ManifestImage { engine, logs }, at) = (sample(), Offset::new);
    assert_eq!(engine.running, Some(Durability::PageCache));
    let journal = (engine.journal_sectors, engine.journal_tail);
    assert_eq!((journal, engine.last_generation), ((3, 4), 5));
    assert_eq!(engine.doomed, ["b-0".parse().unwrap()]);
    assert_eq!(engine.ownership, Ownership::default());

    let log = &logs[&LogId::new(7)];
    let ends = [log.outline.start, log.high_watermark, log.outline.end];
    assert_eq!(ends, [10, 80, 90].map(at));
    assert_eq!(log.outline.skip_gap(at(20)), at(22));
    let segment = &log.sealed[0];
    let lens = [segment.index.stored(), segment.time_index.stored()].map(|index| index.len());
    assert_eq!((segment.len, lens), (100, [16, 24]));
    assert_eq!(
        (segment.first_written, segment.date(99)),
        (Some(29), Some(27))
    );
    let abort = segment.aborts.seek_pending(at(0)).next().unwrap();
    let transaction = (abort.transaction.first_offset, abort.marker_offset());
    assert_eq!((transaction, abort.last_stable), ((at(14), at(15)), at(16)));
    let (base, crc) = (at(8), 7);
    assert_eq!(log.compacted.swapping, Some(Swapping { base, crc }));
    let producer = log.producers.statuses().next().unwrap();
    assert_eq!((producer.producer_id, producer.epoch), (9, 2));
    assert_eq!((producer.last_sequence, producer.last_seen), (Some(4), 35));
    assert_eq!(log.producers.oldest_open(), Some(at(60)));
    let (segment, position) = (at(9), 10);
    assert_eq!(
        log.quarantine,
        Some(Quarantine::Adoption { segment, position })
    );
    let notes = (log.cutting, log.loss, log.saved_entries);
    assert_eq!(notes, (true, Some(Loss::Torn), Some(11)));
}

#[test]
fn version_2_holds_all_of_it_under_fixed_numbers() {
    let mut state = sample();
    state.engine.ownership = Ownership {
        owner: Some(Owner::new(1 << 100, 3)),
        memo: "memo".into(),
    };
    state.logs.get_mut(&LogId::new(7)).unwrap().aside = Aside {
        pending_from: Some(Offset::new(8)),
        files: vec![(
            "strandline.aside-1-2-3".into(),
            Some(Duration::from_millis(4)),
        )],
    };
    let body = encode(&state);
    assert_eq!(ManifestImage::decode(&body).as_ref(), Some(&state));
    let hex: String = body.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, include_str!("sample.hex").replace('\n', ""));

    assert!(
        (1..body.len())
            .all(|end| ManifestImage::decode(&body[..end]).is_none_or(|s| s.logs.is_empty()))
    );
    let removed = [body, removal(LogId::new(7))].concat();
    assert!(ManifestImage::decode(&removed).unwrap().logs.is_empty());
}

#[test]
fn the_fields_of_a_later_release_survive_a_rewrite() {
    const FIELD_99: &[u8] = b"\x18\x63\x63new";
    let state = sample();
    // A change is its kind, and then the head of a map, which counts the fields.
    let grown = |mut change: Vec<u8>| {
        change[1] += 1;
        [&change, FIELD_99].concat()
    };
    let body = |state: &ManifestImage| {
        let changes = [
            engine_change(&state.engine),
            log_change(&state.logs[&LogId::new(7)]),
        ];
        changes.map(grown).concat()
    };
    let change = |mut state: ManifestImage| {
        state.engine.journal_tail += 1;
        state
            .logs
            .values_mut()
            .for_each(|log| log.reset(Offset::new(99)));
        state
    };
    let rewritten = encode(&change(ManifestImage::decode(&body(&state)).unwrap()));
    assert_eq!(rewritten, body(&change(state)));
}
