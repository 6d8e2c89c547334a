//! The load of writers that each wait for one record at a time, which every contender gets alike.

use std::cell::RefCell;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow};
use futures_util::stream::{FuturesUnordered, TryStreamExt};
use strandline_engine::Batch;

use super::ours;
use super::suite::Sample;
use super::trial::Trial;
use crate::latency::Latencies;
use crate::payload::{RECORD_BYTES, Values};
use crate::stopwatch::{Spent, Stopwatch};

#[derive(Clone, Copy)]
pub struct Writers {
    pub count: usize,
    pub partitions: usize,
}

/// How many appends each writer made. That is enough to tell what they were, so the timed part
/// keeps no accounts.
pub struct Written {
    writers: Writers,
    appends: Vec<u64>,
}

/// One writer's appends, which depend on its number alone.
struct Script {
    values: Values,
    rng: fastrand::Rng,
    partitions: usize,
}

impl Script {
    fn next(&mut self) -> (usize, &[u8]) {
        (self.rng.usize(..self.partitions), self.values.draw())
    }
}

impl Writers {
    /// Has each writer call `append(writer, partition, value)`, which returns once the value is
    /// durable, again and again for random partitions.
    pub fn run(
        self,
        trial: &Trial,
        append: impl Fn(usize, usize, &[u8]) -> Result<()> + Sync,
    ) -> Result<(Sample, Written)> {
        trial.settle()?;
        let (ready, bytes) = (Barrier::new(self.count + 1), AtomicU64::new(0));
        let has_room = || bytes.fetch_add(RECORD_BYTES as u64, Relaxed) < trial.max_bytes;
        let write = |writer: usize| {
            let (mut script, mut latencies) = (self.script(writer), Latencies::default());
            ready.wait();
            let (mut now, mut appends) = (Instant::now(), 0);
            let deadline = now + trial.duration;
            while now < deadline && has_room() {
                let (partition, value) = script.next();
                append(writer, partition, value)?;
                let sent = std::mem::replace(&mut now, Instant::now());
                latencies.record(now - sent, 1);
                appends += 1;
            }
            anyhow::Ok((appends, latencies))
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..self.count)
                .map(|i| scope.spawn(move || write(i)))
                .collect();
            let stopwatch = Stopwatch::start();
            ready.wait();
            let (mut appends, mut latencies) = (Vec::new(), Latencies::default());
            for thread in threads {
                let done = thread.join().map_err(|_| anyhow!("a writer panicked"))??;
                appends.push(done.0);
                latencies.merge(&done.1);
            }
            Ok(self.sum_up(appends, stopwatch.spent(), &latencies))
        })
    }

    /// Like [`run`](Self::run), but each writer is a task, and this thread polls them all.
    pub fn run_as_tasks(
        self,
        trial: &Trial,
        append: impl AsyncFn(usize, Batch) -> Result<()>,
    ) -> Result<(Sample, Written)> {
        trial.settle()?;
        let mut scripts = Vec::from_iter((0..self.count).map(|writer| self.script(writer)));
        let (mut appends, latencies) = (vec![0; self.count], RefCell::<Latencies>::default());
        let stopwatch = Stopwatch::start();
        let deadline = stopwatch.started() + trial.duration;
        let has_room = || latencies.borrow().count() * (RECORD_BYTES as u64) < trial.max_bytes;
        let write = async |script: &mut Script, appends: &mut u64| {
            let mut now = Instant::now();
            while now < deadline && has_room() {
                let (partition, value) = script.next();
                append(partition, ours::single(value)?).await?;
                let sent = std::mem::replace(&mut now, Instant::now());
                latencies.borrow_mut().record(now - sent, 1);
                *appends += 1;
            }
            anyhow::Ok(())
        };
        let tasks = (scripts.iter_mut().zip(&mut appends)).map(|(it, count)| write(it, count));
        futures_executor::block_on(FuturesUnordered::from_iter(tasks).try_collect::<()>())?;
        Ok(self.sum_up(appends, stopwatch.spent(), &latencies.borrow()))
    }

    fn sum_up(self, appends: Vec<u64>, spent: Spent, latencies: &Latencies) -> (Sample, Written) {
        let count: u64 = appends.iter().sum();
        let sample = Sample::new(count as f64 / spent.elapsed.as_secs_f64())
            .cpu(spent, count * RECORD_BYTES as u64)
            .p99(latencies.percentiles().p99);
        let writers = self;
        (sample, Written { writers, appends })
    }

    fn script(self, writer: usize) -> Script {
        Script {
            values: Values::new(RECORD_BYTES, writer as u64),
            rng: fastrand::Rng::with_seed(writer as u64),
            partitions: self.partitions,
        }
    }
}

impl Written {
    /// Goes through every `(writer, partition, value)` again, each writer's in order.
    pub fn replay(&self, mut visit: impl FnMut(usize, usize, &[u8])) {
        for (writer, &appends) in self.appends.iter().enumerate() {
            let mut script = self.writers.script(writer);
            for _ in 0..appends {
                let (partition, value) = script.next();
                visit(writer, partition, value);
            }
        }
    }
}
