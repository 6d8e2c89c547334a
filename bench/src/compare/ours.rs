//! Our side of each row. The engine has its default settings, but for those that bring checkpoints
//! and rolls into a trial of a few seconds. All is read back and checked.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use strandline_engine::{
    Batch, Durability, Engine, EngineBuilder, Log, LogConfig, NewLog, Offset, PartitionName,
};

use super::cached::{CachedLog, READ_BYTES};
use super::pipeline::Pipeline;
use super::suite::Sample;
use super::trial::Trial;
use super::writers::{Writers, Written};
use crate::device::WRITE_BYTES;
use crate::payload::{BATCH_BYTES, BATCH_RECORDS, Digest, RECORD_BYTES, Values};
use crate::stopwatch::Stopwatch;

const TOPIC: &str = "bench";
/// More than a record's framing, or a batch's header, takes.
const FRAMING_BYTES: usize = 64;
/// The engine's default.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

pub fn blocking_writers(trial: &Trial, writers: Writers) -> Result<Sample> {
    with_writers(trial, writers, |logs| {
        writers.run(trial, |_, partition, value| {
            logs[partition].append(single(value)?)?;
            Ok(())
        })
    })
}

pub fn async_writers(trial: &Trial, writers: Writers) -> Result<Sample> {
    with_writers(trial, writers, |logs| {
        writers.run_as_tasks(trial, async |partition, batch| {
            logs[partition].submit(batch).await?.await?;
            Ok(())
        })
    })
}

pub fn single(value: &[u8]) -> Result<Batch> {
    let batch = Batch::builder().capacity(value.len() + 2 * FRAMING_BYTES);
    Ok(batch.record(None, Some(value)).build()?)
}

fn with_writers(
    trial: &Trial,
    writers: Writers,
    run: impl FnOnce(&[Log]) -> Result<(Sample, Written)>,
) -> Result<Sample> {
    let bytes_per_roll = if writers.count == 1 {
        8 << 20
    } else {
        64 << 20
    };
    let segment_bytes = bytes_per_roll.min(trial.segment_bytes()) / writers.partitions as u32;
    let configs = first_rolls(
        writers.partitions,
        segment_bytes.max(4 * RECORD_BYTES as u32),
    );
    let (engine, logs) = open(builder(trial, Durability::Fsync), &configs)?;
    let (sample, appends) = run(&logs)?;
    let sample = describe(&engine, sample)?;
    let mut written = vec![Digest::default(); logs.len()];
    appends.replay(|_, partition, value| written[partition].add(value));
    check(trial, &engine, &written).map(|()| sample)
}

pub fn bulk(trial: &Trial) -> Result<Sample> {
    let builder = builder(trial, Durability::Fsync);
    pipelined(trial, builder, Pipeline::BULK, bulk_segment_bytes(trial))
}

pub fn bulk_segment_bytes(trial: &Trial) -> u32 {
    trial.segment_bytes().max(WRITE_BYTES as u32)
}

pub fn many_logs(trial: &Trial) -> Result<Sample> {
    let pipeline = Pipeline::MANY_LOGS;
    // By default the engine would hold the producer to less than its window.
    let builder = builder(trial, Durability::Fsync).max_queued_bytes(pipeline.window_bytes);
    let segment_bytes = (trial.segment_bytes() / pipeline.logs as u32).max(2 * BATCH_BYTES as u32);
    pipelined(trial, builder, pipeline, segment_bytes)
}

fn pipelined(
    trial: &Trial,
    builder: EngineBuilder,
    pipeline: Pipeline,
    segment_bytes: u32,
) -> Result<Sample> {
    let (engine, logs) = open(builder, &first_rolls(pipeline.logs, segment_bytes))?;
    let producer = pipeline.producer()?;
    trial.settle()?;
    let stopwatch = Stopwatch::start();
    let produced = producer.run(&logs, |bytes| trial.goes_on(stopwatch.started(), bytes))?;
    let sample = Sample::throughput(produced.bytes, stopwatch.spent(), &produced.latencies);
    let sample = describe(&engine, sample)?;
    check(trial, &engine, &produced.digests).map(|()| sample)
}

/// Many logs that fill evenly would all roll at once, or none. So the first has small segments,
/// and rolls as often as all of them would in the long run.
fn first_rolls(logs: usize, segment_bytes: u32) -> Vec<LogConfig> {
    let mut configs = vec![LogConfig::default(); logs];
    configs[0] = configs[0].segment_bytes(segment_bytes);
    configs
}

/// A log in page-cache mode.
pub struct Unsynced {
    engine: Engine,
    log: Log,
}

impl CachedLog for Unsynced {
    fn open(trial: &Trial) -> Result<Self> {
        let configs = first_rolls(1, trial.segment_bytes());
        let (engine, mut logs) = open(builder(trial, Durability::PageCache), &configs)?;
        let log = logs.remove(0);
        Ok(Self { engine, log })
    }

    fn append(&mut self, values: &mut Values) -> Result<()> {
        let mut batch = Batch::builder().capacity(BATCH_RECORDS * (RECORD_BYTES + FRAMING_BYTES));
        (0..BATCH_RECORDS).for_each(|_| batch.push(None, Some(values.draw())));
        self.log.append(batch.build()?)?;
        Ok(())
    }

    fn end(&self) -> u64 {
        self.log.bounds().end.get()
    }

    fn read(&self, from: u64, visit: &mut impl FnMut(&[u8])) -> Result<u64> {
        read(&self.log, Offset::new(from), visit).map(Offset::get)
    }

    fn describe(&self, sample: Sample) -> Result<Sample> {
        describe(&self.engine, sample)
    }

    fn close(self) -> Result<()> {
        Ok(self.engine.close()?)
    }
}

pub fn builder(trial: &Trial, durability: Durability) -> EngineBuilder {
    let interval = (trial.duration / 2).clamp(Duration::from_millis(1), CHECKPOINT_INTERVAL);
    let builder = Engine::builder(trial.dir()).durability(durability);
    builder.io(trial.io).checkpoint_interval(interval)
}

/// Creates those of the logs that are not there yet, and returns all by their partitions.
pub fn open(builder: EngineBuilder, configs: &[LogConfig]) -> Result<(Engine, Vec<Log>)> {
    let (engine, _) = builder.open()?;
    let mut tickets = Vec::new();
    for (index, config) in (0..).zip(configs).skip(engine.logs().len()) {
        let new = NewLog::new(PartitionName::new(TOPIC, index)?);
        tickets.push(engine.create_log(new.config(*config)));
    }
    for ticket in tickets {
        ticket.blocking()?;
    }
    let mut logs = engine.logs();
    logs.sort_by(|a, b| a.name().cmp(b.name()));
    Ok((engine, logs))
}

pub fn log_dir(engine_dir: &Path, partition: usize) -> PathBuf {
    engine_dir.join(format!("{TOPIC}-{partition}"))
}

/// Oldest first.
pub fn segments(log_dir: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(log_dir)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|it| it == "log"));
    paths.sort();
    Ok(paths)
}

fn describe(engine: &Engine, sample: Sample) -> Result<Sample> {
    let sample = sample.with("checkpoints", engine.metrics().checkpoints as f64);
    let segments = segments(&log_dir(engine.dir(), 0))?;
    Ok(sample.with("rolls", segments.len().saturating_sub(1) as f64))
}

/// Reads back from a reopened engine, so that nothing comes from the tails in memory.
pub fn check(trial: &Trial, engine: &Engine, written: &[Digest]) -> Result<()> {
    engine.close()?;
    let (engine, logs) = open(builder(trial, Durability::Fsync), &[])?;
    let (found, expected) = (logs.len(), written.len());
    ensure!(found == expected, "found {found} logs, and not {expected}");
    for (log, written) in logs.iter().zip(written) {
        let (name, mut found, mut next) = (log.name(), Digest::default(), Offset::ZERO);
        while next < log.bounds().end {
            next = read(log, next, &mut |value| found.add(value))?;
        }
        ensure!(
            found == *written,
            "wrote {written:?} to {name}, but read back {found:?}"
        );
    }
    Ok(engine.close()?)
}

/// Returns where the next read starts.
fn read(log: &Log, from: Offset, visit: &mut impl FnMut(&[u8])) -> Result<Offset> {
    let records = log.read(from, READ_BYTES)?;
    ensure!(
        !records.is_empty(),
        "{} serves nothing at {from}",
        log.name()
    );
    for batch in records.batches() {
        let mut records = batch?.records();
        while let Some(record) = records.next_ref() {
            visit(record?.value().unwrap_or_default());
        }
    }
    Ok(records.next_offset())
}
