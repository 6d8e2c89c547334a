//! Power loss at every disk operation of one fixed workload.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;

use strandline_engine::sim::{SimDisk, Unsynced};
use strandline_engine::{
    Batch, Engine, EngineBuilder, Log, LogConfig, Metrics, NewLog, Offset, PartitionName, Ticket,
};

const JOURNAL_BYTES: u64 = 16 << 10;
const ROUND_BYTES_MIN: u64 = 4096;

/// The value of each record that was acknowledged, and that nobody has asked to remove since.
type Promised = BTreeMap<(u32, Offset), Vec<u8>>;
type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn builder() -> EngineBuilder {
    Engine::builder("/data")
        .journal_bytes(JOURNAL_BYTES)
        .direct_sync_bytes(1000)
}

fn name(index: u32) -> PartitionName {
    PartitionName::new("a", index).unwrap()
}

struct Workload<'a> {
    engine: Engine,
    promised: &'a mut Promised,
    serial: u8,
}

impl Workload<'_> {
    fn wait<T>(&self, mut ticket: Ticket<T>) -> Outcome<T> {
        // Stops at the answer, so that checkpoints are still under way when the next call comes.
        loop {
            let stepped = self.engine.step_commit() | self.engine.step_upkeep(Duration::ZERO);
            match ticket.try_take() {
                Some(answer) => return Ok(answer?),
                None => assert!(stepped, "the engine rests, and has not answered"),
            }
        }
    }

    fn create(&self, index: u32) -> Outcome<Log> {
        let config = LogConfig::default().segment_bytes(1500);
        let new = NewLog::new(name(index)).config(config.index_interval_bytes(100));
        self.wait(self.engine.create_log(new))
    }

    /// Two small batches, for the journal, and a large one, for a direct sync.
    fn append(&mut self, log: &Log) -> Outcome {
        for len in [300, 300, 1100] {
            self.serial += 1;
            let value = vec![self.serial; len];
            let batch = Batch::builder().record(None, Some(&value)).build()?;
            let offset = self.wait(log.try_submit(&batch)?)?.base_offset;
            self.promised.insert((log.name().index(), offset), value);
        }
        Ok(())
    }

    fn give_up(&mut self, log: &Log, goes: impl Fn(u64) -> bool) {
        let index = log.name().index();
        (self.promised).retain(|&(of, offset), _| of != index || !goes(offset.get()));
    }

    fn run(&mut self) -> Outcome<Metrics> {
        let (kept, doomed) = (self.create(0)?, self.create(1)?);
        for log in [&kept, &doomed, &kept] {
            self.append(log)?;
        }
        self.give_up(&kept, |offset| offset >= 4);
        self.wait(kept.truncate_to(Offset::new(4)))?;
        self.append(&kept)?;
        self.give_up(&kept, |offset| offset < 3);
        self.wait(kept.delete_before(Offset::new(3)))?;
        self.give_up(&doomed, |_| true);
        self.wait(doomed.delete())?;
        self.append(&self.create(1)?)?;
        self.engine.close()?;
        Ok(self.engine.metrics())
    }
}

fn run(disk: &SimDisk, promised: &mut Promised) -> Outcome<Metrics> {
    let (engine, _) = builder().open_simulated(disk, 1)?;
    let mut workload = Workload {
        engine,
        promised,
        serial: 0,
    };
    workload.run()
}

fn check(disk: &SimDisk, promised: &Promised) -> Outcome<Engine> {
    let (engine, report) = builder().open_simulated(disk, 2)?;
    if let Some((name, reason)) = report.offline().next() {
        return Err(format!("{name} is offline: {reason}").into());
    }
    for (&(index, offset), value) in promised {
        let log = engine.log(&name(index)).ok_or("a log is gone")?;
        let batch = log.read(offset, 1)?.batches().next().ok_or("no batch")??;
        let record = batch.records().next().ok_or("no record")??;
        if record.offset() != offset || record.value().map(|value| &value[..]) != Some(value) {
            return Err(format!("a-{index} has another record at {offset}").into());
        }
    }
    Ok(engine)
}

#[test]
fn the_workload_rolls_wraps_the_journal_truncates_and_deletes() {
    let (disk, mut promised) = (SimDisk::new(0), Promised::new());
    let metrics = run(&disk, &mut promised).unwrap();
    assert!(metrics.journal_writes * ROUND_BYTES_MIN > 2 * JOURNAL_BYTES);
    assert!(metrics.direct_syncs > 0);

    let mut segments = disk.files();
    segments
        .retain(|path| path.starts_with("/data/a-0") && path.extension() == Some("log".as_ref()));
    assert!(segments.len() > 1, "it rolled: {segments:?}");
    assert!(!segments[0].ends_with("00000000000000000000.log"));
    let engine = check(&disk, &promised).unwrap();
    let span = |index| {
        let bounds = engine.log(&name(index)).unwrap().bounds();
        bounds.start.get()..bounds.end.get()
    };
    assert_eq!(span(0), 3..7, "two of its nine records were truncated");
    assert_eq!(span(1), 0..3, "it was deleted between its six records");
}

#[test]
fn power_loss_at_any_operation_loses_no_acknowledged_record() {
    let whole = SimDisk::new(0);
    run(&whole, &mut Promised::new()).unwrap();
    for operation in 1..=whole.operations() {
        let (disk, mut promised) = (SimDisk::new(operation), Promised::new());
        disk.crash_after(operation);
        let outcome = run(&disk, &mut promised);
        assert!(disk.has_crashed(), "operation {operation}: {outcome:?}");
        for unsynced in [
            Unsynced::Lost,
            Unsynced::Kept,
            Unsynced::Torn,
            Unsynced::Torn,
        ] {
            let disk = disk.fork();
            disk.lose_power_with(unsynced);
            if let Err(error) = check(&disk, &promised) {
                panic!("operation {operation}, {unsynced:?}: {error}");
            }
        }
    }
}
