//! The latency of a small and a bulk writer, with and without housekeeping on other logs.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use strandline_engine::{Batch, Cleanup, Durability, Engine, Log, LogConfig, Ticket};

use super::ours;
use super::pipeline::{Pipeline, Produced};
use super::suite::{Measured, Sample, Side};
use super::trial::Trial;
use crate::latency::Latencies;
use crate::page_cache::drop_cache;
use crate::payload::{BATCH_BYTES, BATCH_RECORDS, Digest, RECORD_BYTES, Values};
use crate::stopwatch::{Spent, Stopwatch};
use crate::threads::joined;

/// The logs, by their partitions. The one that is deleted comes last, so the others keep their places.
const BULK: usize = 0;
const SMALL: usize = 1;
const COMPACTED: [usize; 2] = [2, 3];
const REPAIRED: [usize; 2] = [4, 5];
const DELETED: usize = 6;

const DELETED_SEGMENTS: u64 = 200;
/// Of each log that is compacted or repaired.
const SEGMENTS: u64 = 8;
/// A segment of any of them holds this share of the trial's bytes.
const SEGMENTS_PER_TRIAL: u64 = 1024;
/// Reached by default. A larger trial gives the writers more time for the same housekeeping.
const SEGMENT_BYTES_MAX: u64 = 4 << 20;

const SMALL_P99: &str = "small_p99_us";
const BULK_P99: &str = "bulk_p99_us";
/// The share of the housekeeping's time for which the writers ran.
pub const OVERLAP: &str = "share_of_housekeeping_measured";

/// The writers start with the housekeeping and stop at its end, so no quiet time dilutes their p99.
pub fn disturbed(trial: &Trial) -> Result<Sample> {
    let (engine, logs, digests) = prepare(trial)?;
    let is_done = AtomicBool::new(false);
    let (written, took) = thread::scope(|scope| {
        let housekeeping = scope.spawn(|| {
            let took = keep_house(&engine, &logs);
            is_done.store(true, Relaxed);
            took
        });
        let written = write(trial, &logs, &is_done);
        let took = housekeeping.join();
        anyhow::Ok((written?, joined(took)?))
    })?;
    let overlap = written.spent.elapsed.div_duration_f64(took).min(1.0);
    let sample = written.check(trial, &engine, digests)?;
    Ok((sample.with("housekeeping_seconds", took.as_secs_f64())).with(OVERLAP, overlap))
}

/// The same engine and logs, but the housekeeping waits until the writers have stopped.
pub fn undisturbed(trial: &Trial) -> Result<Sample> {
    let (engine, logs, digests) = prepare(trial)?;
    let written = write(trial, &logs, &AtomicBool::new(false))?;
    let took = keep_house(&engine, &logs)?;
    let sample = written.check(trial, &engine, digests)?;
    Ok(sample.with("housekeeping_seconds", took.as_secs_f64()))
}

/// Judges the trials by the writer whose median p99 suffers more.
pub fn by_worse_writer(mut measured: Measured) -> Result<Measured> {
    let ratio = |figure| {
        let Measured { ours, peers, .. } = measured.clone().by_figure(figure)?;
        let median = |side: Option<&Side>| Some(side?.median()?.value);
        let medians = median(peers.first()).zip(median(Some(&ours)));
        let (undisturbed, disturbed) = medians.context("a side had no trial")?;
        anyhow::Ok(undisturbed / disturbed)
    };
    let (small, bulk) = (ratio(SMALL_P99)?, ratio(BULK_P99)?);
    let worse = if small < bulk { SMALL_P99 } else { BULK_P99 };
    let sides = measured.peers.iter_mut().chain([&mut measured.ours]);
    for sample in sides.flat_map(|side| &mut side.samples) {
        sample.value = sample.figures[worse];
        sample.p99_us = Some(sample.value as u64);
    }
    (measured.figures).extend([("small_ratio", small), ("bulk_ratio", bulk)]);
    Ok(measured)
}

/// Returns an engine whose old segments are all cold, and what each log should hold after the
/// housekeeping.
fn prepare(trial: &Trial) -> Result<(Engine, Vec<Log>, Vec<Digest>)> {
    let builder = ours::builder(trial, Durability::Fsync).maintenance_interval(Duration::MAX);
    let mut configs = [LogConfig::default(); DELETED + 1];
    configs[BULK] = configs[BULK].segment_bytes(ours::bulk_segment_bytes(trial));
    for index in COMPACTED {
        configs[index] = configs[index].cleanup(Cleanup::Compact);
    }
    let (engine, logs) = ours::open(builder.clone(), &configs)?;
    let segment_bytes = (trial.max_bytes / SEGMENTS_PER_TRIAL).min(SEGMENT_BYTES_MAX);
    let batches = segment_bytes.div_ceil(BATCH_BYTES);
    let mut digests = vec![Digest::default(); DELETED];
    fill(&logs[DELETED], DELETED_SEGMENTS, batches)?;
    for index in COMPACTED {
        digests[index] = fill(&logs[index], SEGMENTS, batches)?.newest;
        logs[index].roll().blocking()?;
    }
    for index in REPAIRED {
        digests[index] = fill(&logs[index], SEGMENTS, batches)?.all;
        let to_spoil = Batch::builder().record(None, Some(&[0; RECORD_BYTES]));
        logs[index].append(to_spoil.build()?)?;
        logs[index].roll().blocking()?;
    }
    engine.close()?;
    drop((engine, logs));
    for index in REPAIRED {
        spoil_last_batch(&ours::log_dir(trial.dir(), index))?;
    }
    drop_cache(trial.dir())?;
    let (engine, logs) = ours::open(builder, &[])?;
    trial.settle()?;
    Ok((engine, logs, digests))
}

#[derive(Default)]
struct Filled {
    all: Digest,
    /// Of each key's last value.
    newest: Digest,
}

/// Each key comes twice in a row, so that compaction rewrites half of every batch.
fn fill(log: &Log, segments: u64, batches_per_segment: u64) -> Result<Filled> {
    let (mut values, mut filled) = (Values::new(RECORD_BYTES, 0), Filled::default());
    for _ in 0..segments {
        log.roll().blocking()?;
        let mut tickets = Vec::new();
        for _ in 0..batches_per_segment {
            let mut batch = Batch::builder();
            for _ in 0..BATCH_RECORDS {
                let (number, value) = (filled.all.values, values.draw());
                batch.push(Some(&(number / 2).to_be_bytes()), Some(value));
                filled.all.add(value);
                if number % 2 == 1 {
                    filled.newest.add(value);
                }
            }
            tickets.push(log.submit(batch.build()?).blocking()?);
        }
        wait_for_all(tickets)?;
    }
    Ok(filled)
}

/// The repair then has the whole log to check before it comes to the damage.
fn spoil_last_batch(log_dir: &Path) -> Result<()> {
    let segments = ours::segments(log_dir)?;
    let last_sealed = segments.iter().nth_back(1).context("nothing is sealed")?;
    let file = OpenOptions::new().write(true).open(last_sealed)?;
    let position = file.metadata()?.len() - RECORD_BYTES as u64 / 2;
    Ok(file.write_all_at(&[0xff], position)?)
}

/// Asks for all of it at once, and returns how long it took.
fn keep_house(engine: &Engine, logs: &[Log]) -> Result<Duration> {
    let started = Instant::now();
    let mut tickets = vec![logs[DELETED].delete(), engine.maintain()];
    tickets.extend(REPAIRED.map(|index| logs[index].salvage()));
    wait_for_all(tickets)?;
    Ok(started.elapsed())
}

fn wait_for_all<T>(tickets: Vec<Ticket<T>>) -> Result<()> {
    (tickets.into_iter()).try_for_each(|ticket| Ok(ticket.blocking().map(drop)?))
}

struct Written {
    small: Produced,
    bulk: Produced,
    spent: Spent,
}

/// Runs the writers of `durable-1-writer` and `durable-bulk` side by side, until `is_done` or the
/// trial's end.
fn write(trial: &Trial, logs: &[Log], is_done: &AtomicBool) -> Result<Written> {
    let (producer, is_bulk_done) = (Pipeline::BULK.producer()?, AtomicBool::new(false));
    let stopwatch = Stopwatch::start();
    thread::scope(|scope| {
        let small = scope.spawn(|| write_small(&logs[SMALL], &is_bulk_done));
        let bulk = producer.run(&logs[BULK..=BULK], |bytes| {
            !is_done.load(Relaxed) && trial.goes_on(stopwatch.started(), bytes)
        });
        is_bulk_done.store(true, Relaxed);
        Ok(Written {
            small: joined(small.join())?,
            bulk: bulk?,
            spent: stopwatch.spent(),
        })
    })
}

fn write_small(log: &Log, is_done: &AtomicBool) -> Result<Produced> {
    let mut values = Values::new(RECORD_BYTES, 1);
    let (mut digest, mut latencies) = (Digest::default(), Latencies::default());
    while digest.values == 0 || !is_done.load(Relaxed) {
        let (value, sent) = (values.draw(), Instant::now());
        log.append(ours::single(value)?)?;
        latencies.record(sent.elapsed(), 1);
        digest.add(value);
    }
    Ok(Produced {
        bytes: digest.bytes,
        latencies,
        digests: vec![digest],
    })
}

impl Written {
    /// The digests hold only if the compaction and the repair were really done.
    fn check(self, trial: &Trial, engine: &Engine, mut digests: Vec<Digest>) -> Result<Sample> {
        let Self { small, bulk, spent } = self;
        (digests[SMALL], digests[BULK]) = (small.digests[0], bulk.digests[0]);
        let is_deleted = !ours::log_dir(trial.dir(), DELETED).exists();
        ensure!(is_deleted, "the deleted log's folder is still there");
        ours::check(trial, engine, &digests)?;

        let bulk_rate = Sample::megabytes(bulk.bytes, spent.elapsed).value;
        let small_rate = small.latencies.count() as f64 / spent.elapsed.as_secs_f64();
        let bytes = small.bytes + bulk.bytes;
        let [small, bulk] = [small, bulk].map(|writer| writer.latencies.percentiles());
        Ok(Sample::new(small.p99 as f64)
            .cpu(spent, bytes)
            .with(SMALL_P99, small.p99 as f64)
            .with("small_max_us", small.max as f64)
            .with("small_appends_per_second", small_rate.round())
            .with(BULK_P99, bulk.p99 as f64)
            .with("bulk_max_us", bulk.max as f64)
            .with("bulk_megabytes_per_second", bulk_rate.round()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::suite::Figures;

    #[test]
    fn the_writer_that_suffers_more_counts() -> Result<()> {
        let side = |small, bulk| Side {
            name: "side",
            samples: vec![Sample::new(0.0).with(SMALL_P99, small).with(BULK_P99, bulk)],
        };
        for (small, bulk, worse) in [(40.0, 200.0, 40.0), (20.0, 400.0, 400.0)] {
            let judged = by_worse_writer(Measured {
                ours: side(small, bulk),
                peers: vec![side(10.0, 100.0)],
                figures: Figures::new(),
            })?;
            assert_eq!(judged.ours.samples[0].value, worse);
            assert_eq!(judged.peers[0].samples[0].value, worse / 4.0);
        }
        Ok(())
    }
}
