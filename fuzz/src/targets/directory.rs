//! Small data directories on the simulated disk, and what any directory must do once opened.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::sim::{SimDisk, Unsynced};
use strandline_engine::{
    Batch, Batches, Claim, Codec, DiskId, Engine, EngineBuilder, Epoch, Error, Log, LogConfig,
    Marker, NewLog, Offset, ReplicaLog, Report, StoredBatch, Ticket,
};

pub(super) const ROOT: &str = "/data";
/// The base of the last batch before the mark, in a directory that crashed.
pub(super) const AFTER_GAP: Offset = Offset::new(30);
pub(super) const PRODUCERS: [i64; 2] = [7, 9];
const LOG_START: Offset = Offset::new(2);

/// How a sample directory was left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    Closed,
    /// All is committed, and it ends with transactions: most aborted, and one open.
    ClosedInTransaction,
    /// Its last batches are only in the journal.
    CrashedJournalled,
    /// Its last batches are synced in the segments, past the mark.
    CrashedDirect,
    /// It has no file of ours, as if Kafka had written it.
    Foreign,
}

/// A directory with one replica of several segments, two epochs, a gap and a raised start.
pub(super) struct Sample {
    pub disk: SimDisk,
    pub disk_id: DiskId,
    /// All that the log serves.
    pub batches: Vec<StoredBatch>,
}

/// What reading a whole log gave.
#[derive(Debug, PartialEq)]
pub(super) struct Served {
    pub batches: Vec<StoredBatch>,
    /// Whether the log is offline, or the reading ended at damage.
    pub is_damaged: bool,
}

fn config() -> LogConfig {
    LogConfig::default()
        .segment_bytes(600)
        .index_interval_bytes(0)
}

fn builder() -> EngineBuilder {
    let builder = Engine::builder(ROOT).journal_bytes(32 << 10);
    builder.adopted_config(config()).adopt_as_replicas()
}

pub(super) fn open(disk: &SimDisk, seed: u64) -> Result<(Engine, Report), Error> {
    builder().open_simulated(disk, seed)
}

/// The engine's first log, and the claim by which it can be changed.
pub(super) fn claim_log(engine: &Engine) -> (Claim, ReplicaLog) {
    let claim = engine.claim_for_repair().unwrap();
    let log = claim.log(engine.logs()[0].name()).unwrap();
    (claim, log)
}

pub(super) fn settle(engine: &Engine) {
    while engine.step_commit() || engine.step_upkeep(Duration::ZERO) {}
}

pub(super) fn drive<T>(engine: &Engine, mut ticket: Ticket<T>) -> Result<T, Error> {
    settle(engine);
    ticket
        .try_take()
        .expect("an idle engine has answered everyone")
}

fn batch(number: u8) -> Batch {
    let codec = if number % 4 == 3 {
        Codec::Lz4
    } else {
        Codec::None
    };
    let builder = Batch::builder()
        .codec(codec)
        .timestamp(i64::from(number ^ 1))
        .record(None, Some(&[number; 20]));
    builder.record(Some(&[number]), None).build().unwrap()
}

fn append_transactions(log: &ReplicaLog) {
    let append = |batch: Batch| _ = log.try_append(&batch).unwrap();
    let data = |id, sequence| {
        let builder = Batch::builder()
            .producer(id, 0, sequence)
            .transactional(true);
        builder.record(None, Some(b"t")).build().unwrap()
    };
    for sequence in 0..3 {
        PRODUCERS
            .into_iter()
            .for_each(|id| append(data(id, sequence)));
        let second = if sequence == 1 {
            Marker::commit
        } else {
            Marker::abort
        };
        append(Batch::marker(Marker::abort(PRODUCERS[0], 0, 1)));
        append(Batch::marker(second(PRODUCERS[1], 0, 1)));
    }
    append(data(PRODUCERS[0], 3));
    log.raise_high_watermark(log.bounds().end);
}

impl Sample {
    pub fn new(stop: Stop) -> Self {
        let disk = SimDisk::new(1);
        let direct_sync_bytes = if stop == Stop::CrashedDirect {
            1
        } else {
            1 << 20
        };
        let builder = builder().direct_sync_bytes(direct_sync_bytes);
        let (engine, _) = builder.open_simulated(&disk, 1).unwrap();
        let new = NewLog::new("a-0".parse().unwrap()).config(config());
        let claim = engine.claim_for_repair().unwrap();
        let log = drive(&engine, claim.create_log(new, None)).unwrap();
        let append = |numbers: Range<u8>| {
            numbers.for_each(|number| _ = log.try_append(&batch(number)).unwrap());
            settle(&engine);
        };

        log.begin_epoch(Epoch::new(1)).unwrap();
        append(0..8);
        let mut after_gap = batch(8).bytes().to_vec();
        after_gap[..8].copy_from_slice(&AFTER_GAP.get().to_be_bytes());
        after_gap[12..16].copy_from_slice(&3_u32.to_be_bytes());
        log.try_append_copied(log.bounds().end, after_gap.into())
            .unwrap();
        log.raise_high_watermark(Offset::new(10));
        drive(&engine, log.delete_before(LOG_START)).unwrap();
        append(9..12);
        append(12..22);
        if stop == Stop::ClosedInTransaction {
            append_transactions(&log);
        }

        let (batches, disk_id) = (read_all(&log).batches, engine.disk_id());
        if matches!(
            stop,
            Stop::Closed | Stop::ClosedInTransaction | Stop::Foreign
        ) {
            engine.close().unwrap();
        }
        drop(engine);
        disk.lose_power_with(Unsynced::Lost);
        let sample = Self {
            disk,
            disk_id,
            batches,
        };
        if stop == Stop::Foreign {
            sample
                .files("strandline.")
                .iter()
                .for_each(|path| sample.disk.remove(path).unwrap());
        }
        sample
    }

    /// The files that have `part` in their names.
    pub fn files(&self, part: &str) -> Vec<PathBuf> {
        let mut files = self.disk.files();
        files.retain(|path| path.to_string_lossy().contains(part));
        files
    }

    pub fn with_file(&self, path: &Path, bytes: &[u8]) -> SimDisk {
        let disk = self.disk.fork();
        disk.write(path, bytes).unwrap();
        disk
    }
}

/// Whether it was given more offsets than [`batch`] gives, and a CRC to match. Within its segment,
/// only that CRC says where a batch ends, so it may hide or overlap those after it until a salvage.
fn is_stretched(batch: &StoredBatch) -> bool {
    batch.header().end_offset().get() - batch.header().base_offset().get() > 2
}

/// Reads from the start, and checks that what is served is sound, in order and within bounds.
pub(super) fn read_all(log: &Log) -> Served {
    let bounds = log.bounds();
    assert!(
        [bounds.start, bounds.high_watermark, bounds.end].is_sorted(),
        "{bounds:?}"
    );
    let (mut batches, mut next) = (Vec::<StoredBatch>::new(), bounds.start);
    let is_damaged = loop {
        let records = match log.read_to_end(next, 300) {
            Ok(records) if records.is_empty() => {
                assert_eq!(records.next_offset(), bounds.end);
                break false;
            }
            Ok(records) => records,
            Err(Error::Damaged(_)) => break true,
            Err(error) => panic!("only damage explains a failed read: {error}"),
        };
        // Copied, as a view would keep the directory locked.
        for batch in Batches::new(Bytes::copy_from_slice(records.bytes())).map(Result::unwrap) {
            batch.verify().unwrap();
            let previous = batches.last().filter(|batch| !is_stretched(batch));
            let previous_end = previous.map(|batch| batch.header().end_offset());
            assert!(Some(batch.header().base_offset()) >= previous_end);
            assert!(batch.header().end_offset() <= bounds.end);
            batches.push(batch);
        }
        assert!(records.next_offset() > next);
        next = records.next_offset();
    };
    Served {
        batches,
        is_damaged,
    }
}

/// Whatever it was opened from, a log that can be read, or salvaged, must take an append and
/// serve the same again after a power loss.
pub(super) fn check_log_lives_on(disk: &SimDisk, engine: Engine, log: &Log) {
    let (served, reopened) = append_and_lose_power(disk, engine, log);
    assert_eq!(read_all(&reopened.logs()[0]), served);
}

/// Returns what the log served after the append, and the engine as it then opened.
pub(super) fn append_and_lose_power(disk: &SimDisk, engine: Engine, log: &Log) -> (Served, Engine) {
    let served = read_all(log);
    if served.is_damaged || served.batches.iter().any(is_stretched) {
        drive(&engine, log.salvage()).unwrap();
    }
    match log.try_submit(&batch(99)) {
        Ok(ticket) => _ = drive(&engine, ticket).unwrap(),
        Err(_) => assert!(log.bounds().end.get() > Offset::MAX.get() - 2),
    }
    let served = read_all(log);
    assert!(!served.is_damaged);
    drop(engine);
    disk.lose_power_with(Unsynced::Lost);

    let (engine, _) = open(disk, 3).unwrap();
    assert!(disk.violations().is_empty());
    (served, engine)
}

/// Cuts the log shorter and shorter.
pub(super) fn check_cuts(engine: &Engine, log: &Log, batches: &[StoredBatch]) {
    for kept in (0..batches.len()).rev().step_by(5) {
        drive(
            engine,
            log.truncate_to(batches[kept].header().base_offset()),
        )
        .unwrap();
        assert_eq!(read_all(log).batches, batches[..kept]);
    }
}
