//! Two small directories, with several segments and epochs, gaps, a compacted segment, producers,
//! and stored indexes of each kind.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::inspect::Inspector;
use strandline_engine::sim::{SimDisk, Unsynced};
use strandline_engine::{
    Batch, BatchBuilder, Bounds, Cleanup, Engine, Epoch, Epochs, Log, LogConfig, Marker, NewLog,
    Offset, ProducerStatus, Report,
};

pub const ROOT: &str = "/d";
const DIRECT_SYNC_BYTES: usize = 120;
const PRODUCER: i64 = 7;
/// The one aborted transaction, from its only batch to its marker.
pub const ABORTED: (i64, Offset, Offset) = (PRODUCER, Offset::new(7), Offset::new(8));

/// A directory, and what its one log held when it was left.
pub struct Specimen {
    pub disk: SimDisk,
    pub bounds: Bounds,
    pub epochs: Epochs,
    pub producers: Vec<ProducerStatus>,
    /// Each batch as it was given to the log or left by compaction, with its end offset.
    pub batches: Vec<(Offset, Bytes)>,
    /// The batch past the mark that is in no journal.
    pub directly_synced: Option<Bytes>,
}

pub fn open(disk: &SimDisk, seed: u64) -> (Engine, Report) {
    let builder = Engine::builder(ROOT).journal_bytes(16 << 10);
    let builder = builder.direct_sync_bytes(DIRECT_SYNC_BYTES);
    builder.open_simulated(disk, seed).unwrap()
}

/// Each value is its own key. The batch is dated by its base offset.
fn records(base: u64, values: &[&str]) -> BatchBuilder {
    let builder = Batch::builder().timestamp(base as i64);
    values.iter().fold(builder, |builder, value| {
        builder.record(Some(&value.as_bytes()[..1]), Some(value.as_bytes()))
    })
}

struct Writer {
    disk: SimDisk,
    engine: Engine,
    log: Log,
    batches: Vec<(Offset, Bytes)>,
}

impl Writer {
    /// Leaves a closed directory.
    fn with_history() -> Self {
        let disk = SimDisk::new(1);
        let (engine, _) = open(&disk, 1);
        let config = LogConfig::default()
            .cleanup(Cleanup::Compact)
            .segment_bytes(300)
            .index_interval_bytes(100);
        let mut created = engine.create_log(NewLog::new("t-0".parse().unwrap()).config(config));
        while engine.step_upkeep(Duration::ZERO) {}
        let mut writer = Self {
            disk,
            engine,
            log: created.try_take().unwrap().unwrap(),
            batches: Vec::new(),
        };
        writer.append(0, 0, &["a"]);
        writer.append(1, 0, &["a", "c"]);
        writer.append(3, 2, &["d"]);
        writer.compact();
        writer.append(6, 2, &["e"]);
        let aborted = records(7, &["f"])
            .producer(PRODUCER, 0, 0)
            .transactional(true);
        writer.append_batch(7, 2, &aborted.build().unwrap());
        writer.append_batch(8, 3, &Batch::marker(Marker::abort(PRODUCER, 0, 1)));
        let idempotent = records(9, &["h"]).producer(PRODUCER, 0, 1);
        writer.append_batch(9, 3, &idempotent.build().unwrap());
        writer.engine.close().unwrap();
        writer
    }

    /// Seals the segment, and has its first batch give way to a filler.
    fn compact(&mut self) {
        for ask in [
            |own: &Self| own.log.roll(),
            |own: &Self| own.engine.maintain(),
        ] {
            let mut ticket = ask(self);
            while self.engine.step_upkeep(Duration::ZERO) || self.engine.step_compaction() {}
            ticket.try_take().unwrap().unwrap();
        }
        let read = self.log.read(Offset::ZERO, 1).unwrap();
        assert!(
            read.batches()
                .all(|batch| batch.unwrap().header().is_filler())
        );
        self.batches[0].1 = Bytes::copy_from_slice(read.bytes());
    }

    fn append(&mut self, base: u64, epoch: u32, values: &[&str]) -> Bytes {
        self.append_batch(base, epoch, &records(base, values).build().unwrap())
    }

    /// Takes only the steps that make the batch durable, so that no checkpoint follows it.
    fn append_batch(&mut self, base: u64, epoch: u32, batch: &Batch) -> Bytes {
        let mut bytes = batch.bytes().to_vec();
        bytes[..8].copy_from_slice(&base.to_be_bytes());
        bytes[12..16].copy_from_slice(&epoch.to_be_bytes());
        let bytes = Bytes::from(bytes);
        let end = self
            .log
            .try_append_copied(self.log.bounds().end, bytes.clone())
            .unwrap();
        while self.log.bounds().durable_end < end {
            assert!(self.engine.step_commit() || self.engine.step_upkeep(Duration::ZERO));
        }
        self.batches.push((end, bytes.clone()));
        bytes
    }

    fn finish(self, directly_synced: Option<Bytes>) -> Specimen {
        let (bounds, epochs) = (self.log.bounds(), self.log.epochs());
        self.disk.lose_power_with(Unsynced::Lost);
        let is_filled = |path: &&PathBuf| !self.disk.read(path).unwrap().is_empty();
        let files = self.disk.files();
        for (extension, least) in [("log", 2), ("index", 2), ("timeindex", 2), ("txnindex", 1)] {
            let of_kind = files
                .iter()
                .filter(|path| path.extension() == Some(extension.as_ref()));
            assert!(of_kind.filter(is_filled).count() >= least, "{files:?}");
        }
        assert!(epochs.latest() >= Some(Epoch::new(3)));
        Specimen {
            disk: self.disk,
            bounds,
            epochs,
            producers: self.log.producers(),
            batches: self.batches,
            directly_synced,
        }
    }
}

impl Specimen {
    pub fn closed() -> Self {
        Writer::with_history().finish(None)
    }

    /// Past the mark lie a journalled batch, a directly synced one, and one after a gap and in a
    /// new epoch that only the journal holds.
    pub fn live() -> Self {
        let mut writer = Writer::with_history();
        writer.engine = open(&writer.disk, 2).0;
        writer.log = writer.engine.logs().remove(0);
        // The first batch that is synced in a new segment would move the recovery point.
        let _widened = writer
            .log
            .reconfigure(writer.log.config().segment_bytes(5000));
        while writer.engine.step_upkeep(Duration::ZERO) {}
        writer.append(10, 3, &["i"]);
        // So would one that reaches no new block.
        let large = writer.append(11, 3, &[&"j".repeat(4096)]);
        writer.append(14, 5, &["k"]);
        let metrics = writer.engine.metrics();
        assert_eq!((metrics.direct_syncs, metrics.checkpoints), (1, 0));

        let specimen = writer.finish(Some(large));
        let inspection = Inspector::simulated(&specimen.disk).verify(ROOT).unwrap();
        assert_eq!(inspection.logs()[0].journal_only_records, 1);
        specimen
    }
}
