//! Our side of each row. The engine has its default settings, but for those that bring checkpoints
//! and rolls into a trial of a few seconds. All is read back and checked.

use std::collections::VecDeque;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use strandline_engine::{Batch, Durability, Engine, Log, LogConfig, NewLog, Offset, PartitionName};

use super::cached::{CachedLog, READ_BYTES};
use super::suite::Sample;
use super::trial::Trial;
use super::writers::Writers;
use crate::device::WRITE_BYTES;
use crate::payload::{BATCH_RECORDS, Digest, RECORD_BYTES, Values};

/// How many bulk writes may be unacknowledged.
pub const BULK_WINDOW: usize = 48;
/// Distinct batches to cycle through.
const BULK_BATCHES: usize = 8;
/// More than a record's framing, or a batch's header, takes.
const FRAMING_BYTES: usize = 64;
/// The engine's default.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

pub fn blocking_writers(trial: &Trial, writers: Writers) -> Result<Sample> {
    // Many logs that fill evenly would all roll at once, or none. So one log does the rolling for
    // all, as often as they would in the long run with segments of this size.
    let bytes_per_roll = if writers.count == 1 {
        8 << 20
    } else {
        64 << 20
    };
    let segment_bytes = bytes_per_roll.min(trial.segment_bytes()) / writers.partitions as u32;
    let segment_bytes = segment_bytes.max(4 * RECORD_BYTES as u32);
    let (engine, logs) = open(trial, Durability::Fsync, writers.partitions, segment_bytes)?;
    let (sample, appends) = writers.run(trial, |_, partition, value| {
        let batch = Batch::builder().capacity(value.len() + 2 * FRAMING_BYTES);
        logs[partition].append(batch.record(None, Some(value)).build()?)?;
        Ok(())
    })?;
    let sample = describe(&engine, sample)?;
    let mut written = vec![Digest::default(); logs.len()];
    appends.replay(|_, partition, value| written[partition].add(value));
    check(trial, &engine, &written).map(|()| sample)
}

pub fn bulk(trial: &Trial) -> Result<Sample> {
    let segment_bytes = trial.segment_bytes().max(WRITE_BYTES as u32);
    let (engine, logs) = open(trial, Durability::Fsync, 1, segment_bytes)?;
    let mut values = Values::new(RECORD_BYTES, 0);
    let batches = (0..BULK_BATCHES)
        .map(|_| bulk_batch(&mut values))
        .collect::<Result<Vec<_>>>()?;
    let (mut written, mut bytes, mut tickets) = (Digest::default(), 0, VecDeque::new());
    let started = Instant::now();
    for (batch, digest) in batches.iter().cycle() {
        if !trial.goes_on(started, bytes) {
            break;
        }
        // Validated anew each time, as a batch from a producer would be.
        let validated = Batch::parse(batch.bytes().clone())?;
        tickets.push_back(logs[0].submit(validated).blocking()?);
        written.merge(*digest);
        bytes += batch.bytes().len() as u64;
        if tickets.len() >= BULK_WINDOW
            && let Some(oldest) = tickets.pop_front()
        {
            oldest.blocking()?;
        }
    }
    for ticket in tickets {
        ticket.blocking()?;
    }
    let sample = describe(&engine, Sample::megabytes(bytes, started.elapsed()))?;
    check(trial, &engine, &[written]).map(|()| sample)
}

fn bulk_batch(values: &mut Values) -> Result<(Batch, Digest)> {
    let (mut batch, mut digest) = (Batch::builder(), Digest::default());
    while batch.size() + 2 * RECORD_BYTES < WRITE_BYTES {
        let value = values.draw();
        batch.push(None, Some(value));
        digest.add(value);
    }
    Ok((batch.build()?, digest))
}

/// A log in page-cache mode.
pub struct Unsynced {
    engine: Engine,
    log: Log,
}

impl CachedLog for Unsynced {
    fn open(trial: &Trial) -> Result<Self> {
        let (engine, mut logs) = open(trial, Durability::PageCache, 1, trial.segment_bytes())?;
        let log = logs.remove(0);
        Ok(Self { engine, log })
    }

    fn append(&mut self, values: &mut Values) -> Result<()> {
        let mut batch = Batch::builder().capacity(BATCH_RECORDS * (RECORD_BYTES + FRAMING_BYTES));
        (0..BATCH_RECORDS).for_each(|_| batch.push(None, Some(values.draw())));
        self.log.append(batch.build()?)?;
        Ok(())
    }

    fn scan(&self, visit: impl FnMut(&[u8])) -> Result<()> {
        scan(&self.log, visit)
    }

    fn describe(&self, sample: Sample) -> Result<Sample> {
        describe(&self.engine, sample)
    }

    fn close(self) -> Result<()> {
        Ok(self.engine.close()?)
    }
}

/// Creates the logs that are not there yet. Only the first gets `segment_bytes`.
fn open(
    trial: &Trial,
    durability: Durability,
    partitions: usize,
    segment_bytes: u32,
) -> Result<(Engine, Vec<Log>)> {
    let interval = (trial.duration / 2).clamp(Duration::from_millis(1), CHECKPOINT_INTERVAL);
    let builder = Engine::builder(trial.dir()).durability(durability);
    let (engine, _) = builder.checkpoint_interval(interval).open()?;
    let mut tickets = Vec::new();
    for index in engine.logs().len()..partitions {
        let new = NewLog::new(PartitionName::new("bench", index as u32)?);
        tickets.push(engine.create_log(match index {
            0 => new.config(LogConfig::default().segment_bytes(segment_bytes)),
            _ => new,
        }));
    }
    for ticket in tickets {
        ticket.blocking()?;
    }
    let mut logs = engine.logs();
    logs.sort_by(|a, b| a.name().cmp(b.name()));
    Ok((engine, logs))
}

fn describe(engine: &Engine, sample: Sample) -> Result<Sample> {
    let checkpoints = engine.metrics().checkpoints;
    let mut segments = 0_u32;
    for entry in fs::read_dir(engine.dir().join("bench-0"))? {
        segments += u32::from(entry?.path().extension().is_some_and(|it| it == "log"));
    }
    let sample = sample.with("checkpoints", checkpoints as f64);
    Ok(sample.with("rolls", segments.saturating_sub(1).into()))
}

/// Reads back from a reopened engine, so that nothing comes from the tails in memory.
fn check(trial: &Trial, engine: &Engine, written: &[Digest]) -> Result<()> {
    engine.close()?;
    let (engine, logs) = open(trial, Durability::Fsync, 0, 0)?;
    ensure!(logs.len() == written.len(), "a log is gone");
    for (log, written) in logs.iter().zip(written) {
        let (name, mut read) = (log.name(), Digest::default());
        scan(log, |value| read.add(value))?;
        ensure!(
            read == *written,
            "wrote {written:?} to {name}, but read back {read:?}"
        );
    }
    Ok(engine.close()?)
}

fn scan(log: &Log, mut visit: impl FnMut(&[u8])) -> Result<()> {
    let (mut next, end) = (Offset::ZERO, log.bounds().end);
    while next < end {
        let records = log.read(next, READ_BYTES)?;
        ensure!(
            !records.is_empty(),
            "{} serves nothing at {next}",
            log.name()
        );
        for batch in records.batches() {
            let mut records = batch?.records();
            while let Some(record) = records.next_ref() {
                visit(record?.value().unwrap_or_default());
            }
        }
        next = records.next_offset();
    }
    Ok(())
}
