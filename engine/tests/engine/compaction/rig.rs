//! One compacted log in a simulated engine, with a clock that the test moves.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use strandline_engine::inspect::Inspector;
use strandline_engine::sim::SimDisk;
use strandline_engine::{
    Batch, BatchBuilder, BatchHeader, Claim, Cleanup, Engine, EngineBuilder, Error, Isolation, Log,
    LogConfig, Marker, NewLog, Record, ReplicaLog, Shedding, StoredBatch, Ticket, Tombstones,
};

use crate::fixture::name;

pub const HOUR: Duration = Duration::from_secs(3600);
const ORIGIN: u64 = 1 << 40;
pub const DIR: &str = "/data/a-0";

/// Each record's key and value, by its offset.
pub type Table = BTreeMap<u64, (String, Option<String>)>;

/// Anything dirty is due. Tombstones stay for an hour, and producers for two.
pub fn config() -> LogConfig {
    let config = LogConfig::default().cleanup(Cleanup::Compact);
    let config = config.segment_bytes(1024).index_interval_bytes(128);
    let config = config.min_dirty_ratio(0.0).tombstone_retention(HOUR);
    config.producer_expiry(2 * HOUR)
}

pub fn builder() -> EngineBuilder {
    Engine::builder("/data").journal_bytes(64 << 10)
}

pub struct Rig {
    pub disk: SimDisk,
    pub engine: Engine,
    pub log: ReplicaLog,
    _claim: Claim,
    builder: EngineBuilder,
    millis: Arc<AtomicU64>,
}

impl Rig {
    pub fn new(config: LogConfig) -> Self {
        Self::with(builder(), NewLog::new(name("a-0")).config(config))
    }

    pub fn with(builder: EngineBuilder, new: NewLog) -> Self {
        let create = |engine: &Engine, _: &Claim| drop(engine.create_log(new));
        Self::start(SimDisk::new(1), builder, ORIGIN, create)
    }

    pub fn replica(config: LogConfig) -> Self {
        let new = NewLog::new(name("a-0")).config(config);
        let create = |_: &Engine, claim: &Claim| drop(claim.create_log(new, None));
        Self::start(SimDisk::new(1), builder(), ORIGIN, create)
    }

    /// Another engine like this one, at the same time of day, on `disk`.
    pub fn open_on(&self, disk: SimDisk) -> Self {
        let now = self.millis.load(Relaxed);
        Self::start(disk, self.builder.clone(), now, |_, _| ())
    }

    fn start(
        disk: SimDisk,
        builder: EngineBuilder,
        now: u64,
        create: impl FnOnce(&Engine, &Claim),
    ) -> Self {
        let millis = Arc::new(AtomicU64::new(now));
        let engine = open(&disk, &builder, &millis);
        let claim = engine.claim_for_repair().unwrap();
        create(&engine, &claim);
        while engine.logs().is_empty() && step(&engine) {}
        Self {
            disk,
            engine,
            log: claim.log(&name("a-0")).unwrap(),
            _claim: claim,
            builder,
            millis,
        }
    }

    pub fn after_power_loss(&self) -> Self {
        let disk = self.disk.fork();
        disk.lose_power();
        self.open_on(disk)
    }

    pub fn pass_time(&self, span: Duration) {
        self.millis.fetch_add(span.as_millis() as u64, Relaxed);
    }

    pub fn wait<T>(&self, mut ticket: Ticket<T>) -> Result<T, Error> {
        while step(&self.engine) {}
        ticket
            .try_take()
            .expect("the engine rests, so it has answered")
    }

    pub fn batch(&self, records: &[(&str, Option<&str>)]) -> BatchBuilder {
        let mut builder = Batch::builder().timestamp(self.engine.unix_millis());
        for (key, value) in records {
            builder.push(Some(key.as_bytes()), value.map(str::as_bytes));
        }
        builder
    }

    /// Returns the batch's first offset.
    pub fn append(&self, batch: BatchBuilder) -> u64 {
        self.submit(batch.build().unwrap())
    }

    pub fn put(&self, key: &str, value: &str) -> u64 {
        self.append(self.batch(&[(key, Some(value))]))
    }

    pub fn end_transaction(&self, producer: i64, commits: bool) -> u64 {
        self.submit(Batch::marker(match commits {
            true => Marker::commit(producer, 0, 0),
            false => Marker::abort(producer, 0, 0),
        }))
    }

    fn submit(&self, batch: Batch) -> u64 {
        let appended = self.wait(self.log.try_submit(&batch).unwrap());
        appended.unwrap().base_offset.get()
    }

    pub fn roll(&self) {
        self.wait(self.log.roll()).unwrap();
    }

    pub fn maintain(&self) {
        self.log
            .allow_shedding(Shedding::Retention, Tombstones::Expire);
        self.wait(self.engine.maintain()).unwrap();
    }

    /// Has a pass reach all that is committed.
    pub fn compact(&self) {
        self.roll();
        self.maintain();
    }

    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let mut files = self.disk.files();
        files.retain(|path| path.extension().is_some_and(|own| own == extension));
        files
    }

    /// The files are sound, the indexes too, and no draft or misuse of a mapping is left.
    pub fn check_files(&self) {
        let inspection = Inspector::simulated(&self.disk).verify("/data").unwrap();
        let mut notes = inspection.notes();
        let bad = notes.find(|note| {
            note.is_failure() || (note.position.is_some() && note.path.starts_with(DIR))
        });
        assert_eq!(bad, None);
        assert_eq!(self.files("log").len(), inspection.logs()[0].segments.len());
        assert_eq!(self.files("cleaned"), [] as [PathBuf; 0]);
        assert!(self.disk.violations().is_empty());
    }
}

fn open(disk: &SimDisk, builder: &EngineBuilder, millis: &Arc<AtomicU64>) -> Engine {
    let millis = Arc::clone(millis);
    let clock = move || UNIX_EPOCH + Duration::from_millis(millis.load(Relaxed));
    let opened = (builder.clone().clock(clock)).open_simulated(disk, disk.operations());
    opened.unwrap().0
}

pub fn step(engine: &Engine) -> bool {
    engine.step_commit() | engine.step_upkeep(Duration::ZERO) | engine.step_compaction()
}

pub fn entry(record: &Record) -> (u64, (String, Option<String>)) {
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let key = record.key().map_or_else(String::new, |key| text(key));
    (
        record.offset().get(),
        (key, record.value().map(|value| text(value))),
    )
}

/// What a consumer of committed records sees.
pub fn table(log: &Log) -> Table {
    let (mut table, mut next) = (Table::new(), log.bounds().start);
    loop {
        let records = log
            .read_isolated(next, 300, Isolation::ReadCommitted)
            .unwrap();
        if records.is_empty() {
            return table;
        }
        table.extend(records.data().map(|record| entry(&record.unwrap())));
        next = records.next_offset();
    }
}

pub fn offsets(log: &Log) -> Vec<u64> {
    table(log).into_keys().collect()
}

/// What a compaction up to `end` leaves of `table`, before any tombstone goes.
pub fn compacted(table: &Table, end: u64) -> Table {
    let is_newest = |offset: u64, key: &String| {
        let mut later = table
            .range(offset + 1..)
            .take_while(|&(&later, _)| later < end);
        later.all(|(_, (other, _))| other != key)
    };
    let mut kept = table.clone();
    kept.retain(|&offset, (key, _)| is_newest(offset, key));
    kept
}

/// Every batch up to the log's end. They leave no offset out.
pub fn batches(log: &Log) -> Vec<StoredBatch> {
    let (mut batches, mut next) = (Vec::new(), log.bounds().start);
    while next < log.bounds().end {
        for batch in log.read_to_end(next, 1 << 20).unwrap().batches() {
            let batch = batch.unwrap();
            assert!(batch.header().base_offset() <= next, "a gap at {next}");
            next = batch.header().end_offset();
            batches.push(batch);
        }
    }
    batches
}

/// The log's batches in short, as in `0..2 filler, 2..4 data(1)`.
pub fn shape(log: &Log) -> String {
    let describe = |header: &BatchHeader| {
        let kind = match header.record_count() {
            _ if header.is_filler() => "filler".to_owned(),
            _ if header.is_control() => "marker".to_owned(),
            0 => "empty".to_owned(),
            count => format!("data({count})"),
        };
        format!("{}..{} {kind}", header.base_offset(), header.end_offset())
    };
    let batches = batches(log);
    let described: Vec<_> = batches
        .iter()
        .map(|batch| describe(batch.header()))
        .collect();
    described.join(", ")
}
