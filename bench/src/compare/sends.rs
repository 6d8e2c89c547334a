//! `send`, against one batch for each record, on three replicas in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use parking_lot::Mutex;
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

/// Only one task in this many reads the clock and notes latencies, so that the harness costs little.
const TASKS_PER_PROBE: u64 = 20;
const ON_ONE_THREAD: &str = "send-1000";
const ON_TOKIO: &str = "send-1000-tokio";

type Value = [u8; RECORD_BYTES];

pub struct Sends;

impl Suite for Sends {
    fn rows(&self) -> Vec<Row> {
        Vec::from(
            [ON_ONE_THREAD, ON_TOKIO].map(|name| Row::new(name, "records/s").target(4.0, 4.0)),
        )
    }

    fn lacks(&self, _: &Row) -> Option<String> {
        None
    }

    fn measure(&mut self, row: &Row, settings: &Settings) -> Result<Measured> {
        settings.interleave(row, &["a batch for each record"], |index| {
            let max_bytes = settings.max_bytes / u64::from(REPLICAS);
            let trial = Trial::new(settings.dir, settings.duration, max_bytes, settings.io)?;
            let sample = run(&trial, row, index == 0)?;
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

/// What the tasks of one trial share.
struct Load {
    log: Partition,
    uses_send: bool,
    deadline: Instant,
    is_over: AtomicBool,
    records_per_task_max: u64,
    latencies: Mutex<Latencies>,
}

impl Load {
    /// Waits for one record at a time, and returns how many it has written.
    async fn task(self: Arc<Self>, task: u64) -> Result<u64> {
        let mut count = 0;
        while !self.is_over.load(Ordering::Relaxed) && count < self.records_per_task_max {
            let sent = task.is_multiple_of(TASKS_PER_PROBE).then(Instant::now);
            self.write(&value(task, count)).await?;
            if let Some(sent) = sent {
                let now = Instant::now();
                self.latencies.lock().record(now - sent, 1);
                if now >= self.deadline {
                    self.is_over.store(true, Ordering::Relaxed);
                }
            }
            count += 1;
        }
        Ok(count)
    }

    async fn write(&self, value: &Value) -> Result<()> {
        if self.uses_send {
            self.log.send(value).await?;
        } else {
            let batch = Batch::builder().record(None, Some(value)).build()?;
            self.log.submit(batch, Acks::All).await?.await?;
        }
        Ok(())
    }
}

fn sum(counts: impl Iterator<Item = impl Future<Output = Result<u64>>>) -> Result<u64> {
    let counts = FuturesUnordered::from_iter(counts).try_collect::<Vec<_>>();
    Ok(futures_executor::block_on(counts)?.into_iter().sum())
}

/// The tasks run on the leader.
fn run(trial: &Trial, row: &Row, uses_send: bool) -> Result<Sample> {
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

    let runtime =
        (row.name == ON_TOKIO).then(|| tokio::runtime::Builder::new_multi_thread().build());
    let runtime = runtime.transpose()?;
    let stopwatch = Stopwatch::start();
    let load = Arc::new(Load {
        log: log.clone(),
        uses_send,
        deadline: stopwatch.started() + trial.duration,
        is_over: AtomicBool::new(false),
        records_per_task_max: trial.max_bytes.div_ceil(TASKS * RECORD_BYTES as u64),
        latencies: Mutex::default(),
    });
    let tasks = (0..TASKS).map(|task| load.clone().task(task));
    let records = match &runtime {
        Some(runtime) => sum(tasks
            .map(|task| runtime.spawn(task))
            .map(async |it| it.await?)),
        None => sum(tasks),
    }?;
    let (spent, latencies) = (stopwatch.spent(), load.latencies.lock().percentiles());

    let stored_bytes = check(&log, records)?;
    cluster.shutdown()?;
    Ok(Sample::new(records as f64 / spent.elapsed.as_secs_f64())
        .cpu(spent, records * RECORD_BYTES as u64)
        .p99(latencies.p99)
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
