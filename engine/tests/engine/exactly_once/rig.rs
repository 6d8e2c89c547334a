//! One replicated log on a simulated disk, with a clock that a test moves.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use strandline_engine::sim::SimDisk;
use strandline_engine::{
    Appended, Batch, Claim, Engine, Error, Isolation, LogConfig, Marker, NewLog, ReplicaLog,
    Report, Shedding, Ticket, Tombstones,
};

use crate::fixture::{at, name};

pub struct Rig {
    pub disk: SimDisk,
    pub engine: Engine,
    pub log: ReplicaLog,
    _claim: Claim,
    pub report: Report,
    hours: Arc<AtomicU64>,
}

/// What a consumer of committed records gets from a log's start on.
#[derive(Debug, Default, PartialEq)]
pub struct Seen {
    pub offsets: Vec<u64>,
    /// Each one's producer, first offset and marker.
    pub aborted: Vec<(i64, u64, u64)>,
}

impl Rig {
    /// A segment holds about seven batches.
    pub fn new(seed: u64) -> Self {
        Self::with(seed, LogConfig::default().segment_bytes(512))
    }

    pub fn with(seed: u64, config: LogConfig) -> Self {
        Self::open(SimDisk::new(seed), Arc::default(), config)
    }

    fn open(disk: SimDisk, hours: Arc<AtomicU64>, config: LogConfig) -> Self {
        let shown = Arc::clone(&hours);
        let clock = move || UNIX_EPOCH + Duration::from_hours(shown.load(Relaxed));
        let builder = Engine::builder("/data")
            .journal_bytes(64 << 10)
            .clock(clock);
        let (engine, report) = builder.open_simulated(&disk, disk.operations()).unwrap();
        let claim = engine.claim_for_repair().unwrap();
        let log = claim.log(&name("a-0")).unwrap_or_else(|| {
            let new = NewLog::new(name("a-0")).config(config);
            drive(&engine, claim.create_log(new, None)).unwrap()
        });
        Self {
            disk,
            engine,
            log,
            _claim: claim,
            report,
            hours,
        }
    }

    /// Opens the engine again after `stop` has ended it.
    pub fn restart(self, stop: impl FnOnce(&Self)) -> Self {
        stop(&self);
        let (disk, hours) = (self.disk.clone(), Arc::clone(&self.hours));
        drop(self);
        Self::open(disk, hours, LogConfig::default())
    }

    pub fn close(&self) {
        self.engine.close().unwrap();
    }

    pub fn lose_power(&self) {
        self.disk.lose_power();
    }

    pub fn wait<T>(&self, ticket: Ticket<T>) -> Result<T, Error> {
        drive(&self.engine, ticket)
    }

    pub fn append(&self, batch: Batch) -> Result<Appended, Error> {
        let ticket = self.log.submit(batch).blocking()?;
        self.wait(ticket)
    }

    /// Appends batches that are neither refused nor retries.
    pub fn write(&self, batches: impl IntoIterator<Item = Batch>) {
        for batch in batches {
            assert!(!self.append(batch).unwrap().is_duplicate);
        }
    }

    /// Kafka's code for the refusal of `batch`, which leaves the log as it was.
    pub fn refusal(&self, batch: Batch) -> i16 {
        let before = (self.log.bounds(), self.log.producers());
        let error = self.append(batch).unwrap_err();
        assert_eq!((self.log.bounds(), self.log.producers()), before);
        error.kafka_code()
    }

    /// Where the first try of `batch` went.
    pub fn retry(&self, batch: Batch) -> u64 {
        let end = self.log.bounds().end;
        let appended = self.append(batch).unwrap();
        assert!(appended.is_duplicate && self.log.bounds().end == end);
        appended.base_offset.get()
    }

    /// Commits and syncs all that the log holds.
    pub fn settle(&self) {
        self.log.raise_high_watermark(self.log.bounds().end);
        self.wait(self.log.flush()).unwrap();
    }

    pub fn last_stable_at(&self, high_watermark: u64) -> u64 {
        self.log.raise_high_watermark(at(high_watermark));
        self.log.bounds().last_stable.get()
    }

    pub fn pass_hours(&self, hours: u64) {
        self.hours.fetch_add(hours, Relaxed);
        self.log
            .allow_shedding(Shedding::Retention, Tombstones::Expire);
        self.wait(self.engine.maintain()).unwrap();
    }

    pub fn producer_ids(&self) -> Vec<i64> {
        let producers = self.log.producers();
        producers.iter().map(|known| known.producer_id).collect()
    }

    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let mut files = self.disk.files();
        files.retain(|path| path.extension().is_some_and(|found| found == extension));
        files
    }

    pub fn consume(&self, max_bytes: usize) -> Seen {
        let (mut seen, mut next) = (Seen::default(), self.log.bounds().start);
        loop {
            let records = self
                .log
                .read_isolated(next, max_bytes, Isolation::ReadCommitted);
            let records = records.unwrap();
            if records.is_empty() {
                seen.aborted.sort_by_key(|&(.., marker)| marker);
                seen.aborted.dedup();
                return seen;
            }
            assert!(records.next_offset() <= records.bounds().last_stable);
            for aborted in records.aborted() {
                let (first, marker) = (aborted.first_offset, aborted.marker_offset);
                assert!(first < records.next_offset() && marker >= next);
                (seen.aborted).push((aborted.producer_id, first.get(), marker.get()));
            }
            (seen.offsets).extend(records.data().map(|record| record.unwrap().offset().get()));
            next = records.next_offset();
        }
    }
}

fn drive<T>(engine: &Engine, mut ticket: Ticket<T>) -> Result<T, Error> {
    while engine.step_commit() | engine.step_upkeep(Duration::ZERO) {}
    let answer = ticket.try_take();
    answer.expect("the engine rests, so it has answered")
}

pub fn plain() -> Batch {
    Batch::builder().record(Some(b"k"), None).build().unwrap()
}

pub fn data(id: i64, epoch: i16, sequence: i32, records: u32, transactional: bool) -> Batch {
    let builder = Batch::builder().producer(id, epoch, sequence);
    let mut builder = builder.transactional(transactional);
    (0..records).for_each(|_| builder.push(Some(b"k"), Some(b"v")));
    builder.build().unwrap()
}

pub fn idempotent(id: i64, sequence: i32) -> Batch {
    data(id, 0, sequence, 1, false)
}

pub fn transactional(id: i64, sequence: i32) -> Batch {
    data(id, 0, sequence, 1, true)
}

pub fn commit(id: i64) -> Batch {
    Batch::marker(Marker::commit(id, 0, 0))
}

pub fn abort(id: i64) -> Batch {
    Batch::marker(Marker::abort(id, 0, 0))
}
