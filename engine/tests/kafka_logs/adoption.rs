//! Directories as a Kafka broker leaves them, built here byte by byte.

use std::fs;
use std::path::PathBuf;

use strandline_engine::inspect::{Inspector, NoteKind};
use strandline_engine::{Engine, Error, Finding, Log, Loss, Offset, Report};

use crate::directories::{batch, builder, files};
use crate::summary::{batches, epochs};

const HIGH_WATERMARKS: &str = "replication-offset-checkpoint";
const RECOVERY_POINTS: &str = "recovery-point-offset-checkpoint";
const LOG_STARTS: &str = "log-start-offset-checkpoint";
const EPOCHS: &str = "t-0/leader-epoch-checkpoint";
const FIRST: &str = "t-0/00000000000000000000.log";
const LAST: &str = "t-0/00000000000000000004.log";

/// A batch of two records.
fn stored(base: u64, epoch: u32) -> Vec<u8> {
    let mut bytes = batch(&["left", "right"]).bytes().to_vec();
    bytes[..8].copy_from_slice(&base.to_be_bytes());
    bytes[12..16].copy_from_slice(&epoch.to_be_bytes());
    bytes
}

fn batch_len() -> usize {
    stored(0, 0).len()
}

/// One partition with the offsets up to 8, in two segments of two batches.
struct KafkaDir(tempfile::TempDir);

impl KafkaDir {
    fn new() -> Self {
        let dir = Self(tempfile::tempdir().unwrap());
        fs::create_dir(dir.path("t-0")).unwrap();
        dir.write(FIRST, [stored(0, 1), stored(2, 1)].concat());
        dir.write(LAST, [stored(4, 1), stored(6, 3)].concat());
        dir.write(".kafka_cleanshutdown", "");
        dir
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(name)).unwrap();
        edit(&mut bytes);
        self.write(name, bytes);
    }

    fn checkpoint(&self, name: &str, offset: u64) {
        self.write(name, format!("0\n2\nother 0 99\nt 0 {offset}\n"));
    }

    fn open(&self) -> (Engine, Log, Report) {
        let (engine, report) = builder(self.0.path()).open().unwrap();
        let log = engine.log(&"t-0".parse().unwrap()).unwrap();
        (engine, log, report)
    }

    /// The kind, file and position of each note of an inspection, which changes nothing.
    fn notes(&self) -> Vec<(NoteKind, PathBuf, Option<u64>)> {
        let before = files(self.0.path());
        let inspection = Inspector::new().verify(self.0.path()).unwrap();
        assert_eq!(files(self.0.path()), before);
        let notes = inspection.notes().cloned();
        notes
            .map(|note| (note.kind, note.path, note.position))
            .collect()
    }

    /// The log serves the batches at `bases`, and goes on from `end`, before and after a restart.
    fn assert_carries_on(&self, (engine, log): (Engine, Log), bases: &[u64], end: u64) {
        assert_eq!(bases_of(&log), bases);
        let appended = log.append(batch(&["next"])).unwrap();
        assert_eq!(appended.base_offset.get(), end);
        let before = (log.bounds(), epochs(&log), batches(&log));
        engine.close().unwrap();
        let (_engine, log, _) = self.open();
        assert_eq!(bases_of(&log), [bases, &[end]].concat());
        assert_eq!((log.bounds(), epochs(&log), batches(&log)), before);
    }
}

fn bases_of(log: &Log) -> Vec<u64> {
    let batches = batches(log).into_iter();
    batches
        .map(|batch| batch.header().base_offset().get())
        .collect()
}

#[test]
fn a_torn_or_zero_filled_tail_is_dropped_and_reported() {
    let next = stored(8, 3);
    let half_written = [&next[..70], &vec![0; next.len() - 70]].concat();
    for tail in [&next[..5], &next[..70], &half_written, &[0; 4096]] {
        let dir = KafkaDir::new();
        dir.checkpoint(RECOVERY_POINTS, 8);
        dir.edit(LAST, |bytes| bytes.extend(tail));
        let end = 2 * batch_len() as u64;
        assert_eq!(dir.notes(), [(NoteKind::Torn, dir.path(LAST), Some(end))]);

        let (engine, log, report) = dir.open();
        let torn = report.findings().iter().find_map(|finding| match finding {
            Finding::TornTail {
                at, dropped_bytes, ..
            } => Some((at.position, *dropped_bytes)),
            _ => None,
        });
        assert_eq!(torn, Some((end, tail.len() as u64)));
        assert_eq!(log.health().loss, Some(Loss::Torn));
        assert_eq!(dir.path(LAST).metadata().unwrap().len(), end);
        dir.assert_carries_on((engine, log), &[0, 2, 4, 6], 8);
    }
}

#[test]
fn rot_before_the_recovery_point_or_in_a_sealed_segment_is_not_taken_for_a_tail() {
    for (segment, recovery_point) in [(LAST, 8), (FIRST, 8), (FIRST, 0)] {
        let dir = KafkaDir::new();
        dir.checkpoint(RECOVERY_POINTS, recovery_point);
        dir.edit(segment, |bytes| *bytes.last_mut().unwrap() ^= 1);
        fs::create_dir(dir.path("sound-0")).unwrap();
        dir.write("sound-0/00000000000000000000.log", stored(0, 0));
        let (before, position) = (files(&dir.path("t-0")), batch_len() as u64);

        // The second open has a state, and must remember.
        for _ in 0..2 {
            assert_eq!(
                dir.notes(),
                [(NoteKind::Damaged, dir.path(segment), Some(position))]
            );
            let (engine, log, report) = dir.open();
            let [(_, Error::Damaged(damage))] = Vec::from_iter(report.offline())[..] else {
                panic!("{report:?}");
            };
            assert_eq!(
                (&damage.path, damage.position),
                (&dir.path(segment), position)
            );
            assert!(log.append(batch(&["refused"])).is_err());
            assert_eq!(
                bases_of(&engine.log(&"sound-0".parse().unwrap()).unwrap()),
                [0]
            );
            engine.close().unwrap();
            assert_eq!(files(&dir.path("t-0")), before);
        }
    }
}

#[test]
fn an_inspection_goes_on_with_the_segment_after_a_damaged_one() {
    let dir = KafkaDir::new();
    dir.edit(FIRST, |bytes| bytes[70] ^= 1);
    dir.edit(LAST, |bytes| bytes[batch_len() + 70] ^= 1);
    let damaged = |name, position| (NoteKind::Damaged, dir.path(name), Some(position));
    assert_eq!(
        dir.notes(),
        [damaged(FIRST, 0), damaged(LAST, batch_len() as u64)]
    );
}

#[test]
fn a_wrong_index_is_not_believed() {
    let dir = KafkaDir::new();
    let index = "t-0/00000000000000000000.index";
    dir.write(
        index,
        [3, batch_len() as u32].map(u32::to_be_bytes).concat(),
    );
    assert_eq!(dir.notes(), []);
    dir.write(
        index,
        [1, batch_len() as u32].map(u32::to_be_bytes).concat(),
    );
    assert_eq!(
        dir.notes(),
        [(NoteKind::Rebuildable, dir.path(index), Some(0))]
    );

    let (_engine, log, _) = dir.open();
    assert_eq!(log.read(Offset::new(1), 1).unwrap().bytes(), &stored(0, 1));
}

#[test]
fn checkpoints_may_have_either_line_end() {
    for line_end in ["\n", "\r\n"] {
        let dir = KafkaDir::new();
        dir.write(EPOCHS, "0\n3\n1 0\n3 6\n5 8\n".replace('\n', line_end));
        dir.write(LOG_STARTS, "0\n1\nt 0 2\n".replace('\n', line_end));
        assert_eq!(dir.notes(), []);
        let (engine, log, _) = dir.open();
        assert_eq!(epochs(&log), [(1, 2), (3, 6), (5, 8)]);
        dir.assert_carries_on((engine, log), &[2, 4, 6], 8);
    }
}

#[test]
fn a_malformed_checkpoint_is_reported_and_ignored() {
    for name in [EPOCHS, LOG_STARTS, HIGH_WATERMARKS, RECOVERY_POINTS] {
        for text in [
            &b"0\n2\nt 0 4\n"[..],
            b"7\n0\n",
            b"0\n1\nt 0 -4\n",
            b"\0\0\0\0",
            b"\xff",
        ] {
            let dir = KafkaDir::new();
            dir.write(name, text);
            assert_eq!(dir.notes(), [(NoteKind::Rebuildable, dir.path(name), None)]);
            let (_engine, log, report) = dir.open();
            let names_it = |finding: &Finding| matches!(finding, Finding::CheckpointIgnored { path } if path.ends_with(name));
            assert!(report.findings().iter().any(names_it), "{report:?}");
            assert_eq!(epochs(&log), [(1, 0), (3, 6)]);
            assert_eq!(bases_of(&log), [0, 2, 4, 6]);
        }
    }
}

#[test]
fn the_batches_overrule_an_epoch_checkpoint_that_contradicts_them() {
    for text in ["0\n2\n1 0\n3 4\n", "0\n1\n1 0\n", ""] {
        let dir = KafkaDir::new();
        dir.write(EPOCHS, text);
        let (engine, log, _) = dir.open();
        assert_eq!(epochs(&log), [(1, 0), (3, 6)]);
        engine.close().unwrap();
        assert_eq!(
            fs::read_to_string(dir.path(EPOCHS)).unwrap(),
            "0\n2\n1 0\n3 6\n"
        );
    }
}

#[test]
fn the_log_starts_where_its_checkpoint_says() {
    let cases: [(u64, &[u64], u64); 3] = [(3, &[2, 4, 6], 8), (4, &[4, 6], 8), (8, &[], 8)];
    for (start, bases, end) in cases {
        let dir = KafkaDir::new();
        dir.checkpoint(LOG_STARTS, start);
        let inspection = Inspector::new().verify(dir.0.path()).unwrap();
        assert_eq!(inspection.logs()[0].records, end - start);

        let (engine, log, _) = dir.open();
        assert_eq!(log.bounds().start.get(), start);
        let below = log.read(Offset::new(start - 1), 1);
        assert!(matches!(below, Err(Error::OutOfRange { .. })), "{below:?}");
        assert_eq!(dir.path(FIRST).exists(), start < 4);
        dir.assert_carries_on((engine, log), bases, end);
    }
}

#[test]
fn only_replicas_take_kafkas_high_watermark() {
    for (checkpointed, as_replicas, expected) in [(4, true, 4), (50, true, 8), (4, false, 8)] {
        let dir = KafkaDir::new();
        dir.checkpoint(HIGH_WATERMARKS, checkpointed);
        let adopting = match as_replicas {
            true => builder(dir.0.path()).adopt_as_replicas(),
            false => builder(dir.0.path()),
        };
        adopting.open().unwrap().0.close().unwrap();

        let (engine, log, _) = dir.open();
        let claim = engine.claim_for_repair().unwrap();
        let log = claim.log(log.name()).unwrap();
        assert_eq!(log.bounds().high_watermark.get(), expected);
        assert_eq!(bases_of(&log).len() as u64, expected / 2);
        log.append(batch(&["next"])).unwrap();
        let follows_appends = log.bounds().high_watermark.get() == 9;
        assert_eq!(follows_appends, !as_replicas);
    }
}

#[test]
fn kafkas_clean_shutdown_marker_goes_and_strange_files_stay() {
    let dir = KafkaDir::new();
    fs::create_dir(dir.path("lost+found")).unwrap();
    let strange = [
        "server.log",
        "meta.properties",
        "t-0/partition.metadata",
        "lost+found/1",
    ];
    strange.iter().for_each(|name| dir.write(name, name));
    dir.open().0.close().unwrap();
    assert!(!dir.path(".kafka_cleanshutdown").exists());
    for name in strange {
        assert_eq!(fs::read_to_string(dir.path(name)).unwrap(), name);
    }
}

#[test]
fn kafkas_producer_snapshots_go_and_so_does_what_it_was_about_to_delete() {
    let dir = KafkaDir::new();
    let spent = [
        "t-0/00000000000000000004.snapshot",
        "t-0/00000000000000000008.snapshot",
        "t-0/00000000000000000000.log.deleted",
        "t-0/00000000000000000002.timeindex.deleted",
    ];
    spent.iter().for_each(|name| dir.write(name, name));
    let (engine, log, _) = dir.open();
    for name in spent {
        assert!(!dir.path(name).exists(), "{name}");
    }
    dir.assert_carries_on((engine, log), &[0, 2, 4, 6], 8);
}
