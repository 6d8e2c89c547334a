//! The manifest's bytes. The broker's tests hold whole directories of version 1.

use std::time::Duration;

use super::Ownership;
use super::changes::{LOG_REMOVED, ManifestImage, UnknownFields, push_change, push_volume};
use super::delta::RecordedLog;
use crate::config::Durability;
use crate::format::schema;
use crate::ids::{Epoch, LogId, Offset};
use crate::log::meta::{Aside, LogMeta, Loss, Quarantine, Swapping};
use crate::log::producer::CommittedProducers;
use crate::owner::Owner;

const ID: LogId = LogId::new(7);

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

fn encode(image: &ManifestImage) -> Vec<u8> {
    let mut body = Vec::new();
    push_volume(&mut body, &image.volume);
    for (id, meta) in &image.logs {
        RecordedLog::new(image.unknown[id].clone()).update(meta, &mut body);
    }
    body
}

/// Each change, with its kind.
fn split(mut body: &[u8]) -> Vec<&[u8]> {
    let mut changes = Vec::new();
    while !body.is_empty() {
        let mut decoder = minicbor::Decoder::new(&body[1..]);
        decoder.skip().unwrap();
        changes.push(body.split_off(..1 + decoder.position()).unwrap());
    }
    changes
}

/// Producers with these ids, last seen at these times.
fn producers(seen: impl IntoIterator<Item = (i64, i64)>) -> CommittedProducers {
    let end = Offset::new(1);
    let producer = |(id, last_seen)| schema::Producer {
        id,
        epoch: 0,
        saw_epoch_begin: false,
        batches: Vec::new(),
        coordinator_epoch: None,
        transaction_start: None,
        end,
        last_seen,
        later_timestamp: None,
    };
    let table = schema::Producers {
        producers: seen.into_iter().map(producer).collect(),
        end,
        has_forgotten: false,
    };
    CommittedProducers::load(table, None)
}

/// Adds a batch of one record, in a new segment if it `rolls`.
fn append(meta: &mut LogMeta, rolls: bool) {
    let (base, epoch) = (meta.offsets.end, meta.offsets.last_epoch);
    if rolls && meta.active.len > 0 {
        meta.roll(base);
    }
    meta.offsets.push(base, Offset::new(base.get() + 1), epoch);
    meta.active.len += 100;
}

/// A manifest's body with one log, which is checked after each change.
struct Body {
    bytes: Vec<u8>,
    recorded: RecordedLog,
}

impl Body {
    fn new(meta: &LogMeta) -> Self {
        let (bytes, recorded) = (Vec::new(), RecordedLog::new(UnknownFields::default()));
        let mut body = Self { bytes, recorded };
        push_volume(&mut body.bytes, &sample().volume);
        body.stage(meta);
        body
    }

    /// Returns the kinds of the changes that it took.
    fn stage(&mut self, meta: &LogMeta) -> Vec<u8> {
        let start = self.bytes.len();
        self.recorded.update(meta, &mut self.bytes);
        assert_eq!(ManifestImage::decode(&self.bytes).unwrap().logs[&ID], *meta);

        let (mut snapshot, mut afresh) = (Vec::new(), Vec::new());
        self.recorded.snapshot(&mut snapshot);
        RecordedLog::new(UnknownFields::default()).update(meta, &mut afresh);
        assert_eq!(snapshot, afresh);
        assert_eq!(self.recorded.snapshot_bytes(), snapshot.len() as u64);
        split(&self.bytes[start..]).iter().map(|it| it[0]).collect()
    }
}

#[test]
fn every_field_of_version_1_is_read() {
    let (ManifestImage { volume, logs, .. }, at) = (sample(), Offset::new);
    assert_eq!(volume.running, Some(Durability::PageCache));
    let journal = (volume.journal_sectors, volume.journal_tail);
    assert_eq!((journal, volume.last_generation), ((3, 4), 5));
    assert_eq!(volume.pending_deletes, ["b-0".parse().unwrap()]);
    assert_eq!(volume.ownership, Ownership::default());

    let log = &logs[&ID];
    let ends = [log.offsets.start, log.high_watermark, log.offsets.end];
    assert_eq!(ends, [10, 80, 90].map(at));
    assert_eq!(log.offsets.skip_gap(at(20)), at(22));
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
    let notes = (log.is_truncating, log.loss, log.saved_entries);
    assert_eq!(notes, (true, Some(Loss::Torn), Some(11)));
}

#[test]
fn version_2_holds_all_of_it_under_fixed_numbers() {
    let mut image = sample();
    image.volume.ownership = Ownership {
        set: None,
        owner: Some(Owner::new(1 << 100, 3)),
        memo: "memo".into(),
    };
    image.logs.get_mut(&ID).unwrap().aside = Aside {
        pending_from: Some(Offset::new(8)),
        files: vec![(
            "strandline.aside-1-2-3".into(),
            Some(Duration::from_millis(4)),
        )],
    };
    let body = encode(&image);
    assert_eq!(ManifestImage::decode(&body).as_ref(), Some(&image));
    let hex: String = body.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, include_str!("sample.hex").replace('\n', ""));

    let mut removed = body;
    push_change(&mut removed, LOG_REMOVED, &ID, None);
    assert!(ManifestImage::decode(&removed).unwrap().logs.is_empty());
}

#[test]
fn a_body_that_ends_within_a_change_or_has_a_stray_one_is_refused() {
    let body = encode(&sample());
    let changes = split(&body);
    let mut start = 0;
    for change in &changes {
        let mut ends = start + 1..start + change.len();
        assert!(ends.all(|end| ManifestImage::decode(&body[..end]).is_none()));
        start += change.len();
    }
    let [volume, log, epochs, segment, ..] = changes[..] else {
        panic!("too few changes");
    };
    let (unknown_kind, absent_segment): (&[u8], &[u8]) = (&[8, 0], &[5, 1]);
    for bad in [
        [volume, segment].concat(),
        [volume, log, segment].concat(),
        [volume, log, epochs].concat(),
        [&body, unknown_kind].concat(),
        [&body, absent_segment].concat(),
    ] {
        assert_eq!(ManifestImage::decode(&bad), None);
    }
}

#[test]
fn a_change_writes_only_the_parts_that_it_touches() {
    let mut meta = sample().logs[&ID].clone();
    (0..300).for_each(|_| append(&mut meta, true));
    meta.producers = producers((0..300).map(|id| (id, 0)));
    let mut body = Body::new(&meta);
    assert_eq!(body.stage(&meta), []);

    append(&mut meta, false);
    assert_eq!(body.stage(&meta), [1, 4]);
    meta.sealed[100].last_written = Some(5);
    assert_eq!(body.stage(&meta), [1, 4]);
    meta.producers = producers((1..300).map(|id| (id, i64::from(id == 9))));
    assert_eq!(body.stage(&meta), [1, 6, 7]);
    meta.raise_start(Offset::new(50), Offset::new(50));
    assert_eq!(body.stage(&meta), [1, 3, 5]);
    // This changes the table in place.
    meta.producers.read_again(Offset::ZERO);
    assert_eq!(body.stage(&meta)[1..], [7; 299]);
}

#[test]
fn any_run_of_changes_adds_up_to_the_last() {
    let (mut meta, mut rng) = (sample().logs[&ID].clone(), fastrand::Rng::with_seed(1));
    let mut body = Body::new(&meta);
    for _ in 0..200 {
        let (start, end) = (meta.offsets.start.get(), meta.offsets.end.get());
        let within = Offset::new(rng.u64(start..=end));
        match rng.u8(..10) {
            0 => meta.reset(within),
            1 => drop(meta.raise_start(within, within)),
            2 => {
                let segment = meta.segment_of(within).base;
                meta.truncate(segment, segment, 0);
            }
            3 => {
                let (base, epoch) = (end + rng.u64(..3), Epoch::new(end as u32));
                let [base, end] = [base, base + 1].map(Offset::new);
                meta.offsets.push(base, end, Some(epoch));
            }
            4 | 5 => {
                let seen = (0..8).map(|id| (id, rng.i64(0..4)));
                let seen = seen.filter(|&(_, time)| time < 2);
                meta.producers = producers(seen);
            }
            _ => append(&mut meta, rng.bool()),
        }
        body.stage(&meta);
    }
}

#[test]
fn the_fields_of_a_later_release_survive_a_rewrite() {
    const FIELD_99: &[u8] = b"\x18\x63\x63new";
    // A change is its kind, and then the head of a map, which counts the fields.
    let grown = |image: &ManifestImage| -> Vec<u8> {
        let grow = |change: &[u8]| [&[change[0], change[1] + 1], &change[2..], FIELD_99].concat();
        split(&encode(image)).into_iter().flat_map(grow).collect()
    };
    let change = |mut image: ManifestImage| {
        image.volume.journal_tail += 1;
        let meta = image.logs.get_mut(&ID).unwrap();
        append(meta, false);
        meta.raise_start(Offset::new(50), Offset::new(50));
        meta.producers = producers([(9, 1)]);
        image
    };
    let read = ManifestImage::decode(&grown(&sample())).unwrap();
    let (changed, expected) = (change(read.clone()), grown(&change(sample())));
    assert_eq!(encode(&changed), expected);

    // They survive a delta, and the snapshot after it.
    let (mut recorded, mut body) = (RecordedLog::new(read.unknown[&ID].clone()), Vec::new());
    push_volume(&mut body, &changed.volume);
    let mut snapshot = body.clone();
    recorded.update(&read.logs[&ID], &mut body);
    recorded.update(&changed.logs[&ID], &mut body);
    recorded.snapshot(&mut snapshot);
    assert_eq!(encode(&ManifestImage::decode(&body).unwrap()), expected);
    assert_eq!(snapshot, expected);
}
