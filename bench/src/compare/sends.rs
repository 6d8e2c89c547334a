//! `send`, against one batch for each record, on three replicas in this process.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use strandline_replicator::{
    Acks, Batch, LocalCluster, NodeId, Partition, PartitionName, PartitionSpec, Start,
};

use super::suite::{Measured, Row, Sample, Settings, Suite};
use super::trial::Trial;
use crate::latency::Latencies;
use crate::stopwatch::Stopwatch;

const TASKS: u64 = 1000;
const RECORD_BYTES: usize = 100;
const REPLICAS: u32 = 3;

type Value = [u8; RECORD_BYTES];

pub struct Sends;

impl Suite for Sends {
    fn rows(&self) -> Vec<Row> {
        vec![Row::new("send-1000", "records/s").target(4.0, 4.0)]
    }

    fn lacks(&self, _: &Row) -> Option<String> {
        None
    }

    fn measure(&mut self, row: &Row, settings: &Settings) -> Result<Measured> {
        settings.interleave(row, &["a batch for each record"], |index| {
            let max_bytes = settings.max_bytes / u64::from(REPLICAS);
            let trial = Trial::new(settings.dir, settings.duration, max_bytes, settings.io)?;
            let sample = match index {
                0 => run(&trial, async |log, value| {
                    Ok(log.send(value).await.map(drop)?)
                }),
                _ => run(&trial, async |log, value| {
                    let batch = Batch::builder().record(None, Some(value)).build()?;
                    Ok(log.submit(batch, Acks::All).await?.await.map(drop)?)
                }),
            }?;
            trial.clean_up().map(|()| sample)
        })
    }
}

/// The `count`-th record of a task.
fn value(task: u64, count: u64) -> Value {
    let mut value = [task as u8; RECORD_BYTES];
    value[..8].copy_from_slice(&task.to_le_bytes());
    value[8..16].copy_from_slice(&count.to_le_bytes());
    value
}

/// This thread polls all the tasks, each of which waits for one record at a time on the leader.
fn run(trial: &Trial, write: impl AsyncFn(&Partition, &Value) -> Result<()>) -> Result<Sample> {
    let cluster = LocalCluster::open(trial.dir(), REPLICAS)?;
    let spec = PartitionSpec::new(
        PartitionName::new("sends", 0)?,
        (1..=REPLICAS).map(NodeId::new),
    );
    let log = cluster.node(1).create_partition(spec).blocking()?;
    let is_ready = |status: &strandline_replicator::Status| {
        status.leader == Some(NodeId::new(1))
            && status.followers.iter().all(|it| it.acked.is_some())
            && status.isr.len() == REPLICAS as usize
    };
    log.wait_until(is_ready).blocking()?;
    trial.settle()?;

    let (records, latencies) = (Cell::new(0), RefCell::<Latencies>::default());
    let stopwatch = Stopwatch::start();
    let deadline = stopwatch.started() + trial.duration;
    let task = async |task| {
        let (mut now, mut count) = (Instant::now(), 0);
        while now < deadline && records.get() * (RECORD_BYTES as u64) < trial.max_bytes {
            write(&log, &value(task, count)).await?;
            let sent = std::mem::replace(&mut now, Instant::now());
            latencies.borrow_mut().record(now - sent, 1);
            records.set(records.get() + 1);
            count += 1;
        }
        anyhow::Ok(())
    };
    futures_executor::block_on(
        FuturesUnordered::from_iter((0..TASKS).map(task)).try_collect::<()>(),
    )?;
    let (spent, records) = (stopwatch.spent(), records.get());

    let stored_bytes = check(&log, records)?;
    cluster.shutdown()?;
    Ok(Sample::new(records as f64 / spent.elapsed.as_secs_f64())
        .cpu(spent, records * RECORD_BYTES as u64)
        .p99(latencies.borrow().percentiles().p99)
        .with("stored_bytes_per_record", stored_bytes))
}

/// Each task's records must be there once, in order. Returns what a record takes in the first MiB.
fn check(log: &Partition, records: u64) -> Result<f64> {
    let mut counts = vec![0; TASKS as usize];
    for record in log.reader(Start::Earliest).blocking()? {
        let record = record?;
        let stored = record.value().map_or(&[][..], |value| value);
        let task = stored
            .first_chunk()
            .map_or(0, |task| u64::from_le_bytes(*task))
            % TASKS;
        let count = &mut counts[task as usize];
        ensure!(
            stored == value(task, *count),
            "offset {} has the wrong record",
            record.offset()
        );
        *count += 1;
    }
    let found: u64 = counts.iter().sum();
    ensure!(
        found == records,
        "{records} records were acknowledged, and the log has {found}"
    );
    let first = log.read(log.bounds()?.start, 1 << 20)?;
    Ok(first.bytes().len() as f64 / first.next_offset().get() as f64)
}
