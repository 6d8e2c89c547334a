//! Timestamps that have misled searches and blocked retention, and time indexes gone bad.

use std::path::Path;
use std::time::Duration;

use strandline_engine::inspect::{Inspector, NoteKind};
use strandline_engine::sim::SimDisk;
use strandline_engine::{Codec, Error, Isolation, LogConfig};

use crate::fixture::timed::{CODECS, NOW, Timed, dated};
use crate::fixture::{assert_matches, at, small_segments};

const YEAR_2200: i64 = 7_258_118_400_000;
const WILD: [i64; 4] = [YEAR_2200, -1, i64::MIN, i64::MAX];
const SECOND: Duration = Duration::from_secs(1);

fn after_a_wild_record(config: LogConfig, wild: i64) -> Timed {
    let mut timed = Timed::new(config);
    timed.append([wild]);
    timed.append([NOW; 99]);
    timed.check_searches([i64::MIN, 0, NOW + 1, i64::MAX]);
    timed
}

#[test]
fn a_wild_timestamp_does_not_block_retention() {
    for wild in WILD {
        let timed = after_a_wild_record(small_segments().retention_time(Some(SECOND)), wild);
        timed.maintain_after(1000);
        assert_eq!(timed.span(), (0, 100));
        timed.maintain_after(1);
        assert_eq!(timed.span(), (100, 100));

        let timed = after_a_wild_record(small_segments().retention_bytes(Some(1)), wild);
        timed.maintain_after(0);
        assert_eq!(timed.segments().len(), 1);
    }
}

#[test]
fn a_skew_limit_refuses_a_wild_timestamp() {
    for limit in [SECOND, Duration::from_secs(1 << 32)] {
        let config = small_segments().timestamp_after_max(Some(limit));
        let mut timed = Timed::new(config.timestamp_before_max(Some(limit)));
        let codes = WILD.map(|wild| {
            let placed = timed.place(&dated(Codec::None, &[wild]));
            placed.err().map(|error| error.kafka_code())
        });
        assert_eq!(codes, [Some(32), None, Some(32), Some(32)]);
    }
}

fn offset_at(timed: &Timed, millis: i64) -> Option<u64> {
    let found = timed.log.offset_at_time(millis, Isolation::default());
    found.unwrap().map(|found| found.offset.get())
}

#[test]
fn a_search_finds_the_record_and_not_its_batch() {
    for codec in CODECS {
        let mut timed = Timed::new(small_segments().retention_time(Some(SECOND)));
        timed.place(&dated(codec, &[10, 30, 20, 40])).unwrap();
        timed.settle();
        assert_eq!(
            (offset_at(&timed, 25), offset_at(&timed, 41)),
            (Some(1), None)
        );
        timed.wait(timed.log.delete_before(at(2)));
        assert_eq!(offset_at(&timed, 5), Some(2));
        timed.maintain_after(0);
        assert_eq!((timed.span(), offset_at(&timed, 5)), ((4, 4), None));
    }
}

/// A sealed and an active segment, each with several time entries.
fn closed() -> Timed {
    let mut timed = Timed::new(
        small_segments()
            .segment_bytes(1200)
            .index_interval_bytes(200),
    );
    timed.append((0..21).map(|index| index * 10 + index * 7 % 30));
    timed.engine.close().unwrap();
    assert_eq!(timed.segments().len(), 2);
    timed
}

#[test]
fn a_damaged_time_index_is_rebuilt_and_misleads_no_search() {
    let harms: [fn(&SimDisk, &Path, u64); 5] = [
        |disk, path, _| disk.remove(path).unwrap(),
        |disk, path, _| disk.truncate(path, 0).unwrap(),
        |disk, path, len| disk.truncate(path, len - 3).unwrap(),
        |disk, path, len| disk.overwrite(path, len, &[0; 1200]).unwrap(),
        |disk, path, _| disk.flip_bit(path, 11, 2).unwrap(),
    ];
    let mut whole = closed();
    for _ in ["after a clean stop", "after a crash"] {
        for (harm, index) in harms.iter().flat_map(|harm| [(harm, 0), (harm, 1)]) {
            let (disk, path) = (whole.disk.fork(), &whole.files("timeindex")[index]);
            let len = disk.read(path).unwrap().len() as u64;
            assert!(len >= 24);
            harm(&disk, path, len);
            let timed = whole.on(disk);
            timed.check_every_search();
            timed.close_and_check_files();
        }
        whole.lose_power();
        whole.append([500]);
        whole.disk.crash_process();
    }
}

#[test]
fn a_flipped_bit_in_a_time_index_is_noted_and_harmless() {
    let whole = closed();
    let path = &whole.files("timeindex")[0];
    for byte in 0..whole.disk.read(path).unwrap().len() as u64 {
        let disk = whole.disk.fork();
        disk.flip_bit(path, byte, byte as u8 % 8).unwrap();
        let inspection = Inspector::simulated(&disk).verify("/data").unwrap();
        let notes: Vec<_> = inspection
            .notes()
            .map(|note| (note.kind, &note.path))
            .collect();
        assert_eq!(notes, [(NoteKind::Rebuildable, path)]);
        whole.on(disk).check_searches([0, 45, 75, 105]);
    }
}

/// A search steps over batches by their max timestamps, and a rebuild indexes them.
#[test]
fn a_flipped_timestamp_is_damage_and_not_a_wrong_answer() {
    let whole = closed();
    for loses_index in [false, true] {
        let disk = whole.disk.fork();
        // The second batch's 17 reads 1.
        let position = dated(Codec::None, &[0]).bytes().len() as u64 + 42;
        disk.flip_bit(&whole.files("log")[0], position, 4).unwrap();
        if loses_index {
            disk.remove(&whole.files("timeindex")[0]).unwrap();
        }
        let timed = whole.on(disk);
        assert_matches!(
            timed.log.offset_at_time(15, Isolation::default()),
            Err(Error::Damaged(_))
        );
    }
}

/// Whether it is sealed segments that fill the disk, or the active one alone.
#[test]
fn retention_frees_a_full_disk() {
    for segment_bytes in [64 << 10, 1 << 30] {
        let config = LogConfig::default().segment_bytes(segment_bytes);
        let mut timed = Timed::new(config.retention_time(Some(SECOND)));
        let batch = dated(Codec::None, &[NOW; 100]);
        for _ in 0..40 {
            timed.place(&batch).unwrap();
            timed.settle();
        }
        timed.restart();
        timed.disk.set_capacity(Some(timed.disk.used_bytes()));
        assert_matches!(timed.place(&batch), Err(Error::NoSpace { .. }));

        timed.maintain_after(1001);
        assert_eq!((timed.span(), timed.segments()), ((4000, 4000), vec![4000]));
        timed.place(&batch).unwrap();
        timed.settle();
        timed.lose_power();
        assert_eq!(timed.span(), (4000, 4100));
    }
}
