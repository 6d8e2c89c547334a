//! One cluster's turn under the load generator.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use strandline_engine::Offset;
use strandline_replicator::Acks;

use super::ledger::{FETCH_WAIT, Ledger, SILENCE_MAX};
use crate::compare::suite::Sample;
use crate::kafka::{Fetcher, Producer, Shape, Topic};
use crate::latency::Latencies;
use crate::payload::BATCH_BYTES;
use crate::servers::{Cluster, Usage};

/// The name of a flood's figure for the most anonymous memory that all processes held together.
pub const ANONYMOUS_MB: &str = "anonymous_mb";
// The Java producer's `max.in.flight.requests.per.connection` and `buffer.memory`.
const IN_FLIGHT: usize = 5;
const WINDOW: usize = (32 << 20) / BATCH_BYTES as usize;
const MEMORY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Load<'a> {
    pub cluster: &'a Cluster,
    /// Empty at first.
    pub topic: &'a Topic,
    pub connections: usize,
    pub duration: Duration,
    pub max_bytes: u64,
}

impl Load<'_> {
    /// Sends as fast as the cluster acknowledges. Gives MB/s.
    pub fn flood(&self) -> Result<Sample> {
        let (mut producer, mut ledger) = self.connect()?;
        let (servers, generator) = (self.cluster.usage()?, Usage::own()?);
        let started = Instant::now();
        let (mut sent, mut memory_max, mut memory_due) = (0, 0, started);
        loop {
            let now = Instant::now();
            let goes_on = now - started < self.duration;
            while goes_on && sent < self.batches_max() && producer.unacknowledged() < WINDOW {
                producer.submit(
                    sent % self.topic.partitions,
                    ledger.batch(sent).clone(),
                    sent,
                );
                sent += 1;
            }
            if now >= memory_due {
                memory_max = memory_max.max(self.cluster.usage()?.anonymous_bytes);
                memory_due = now + MEMORY_INTERVAL;
            }
            if producer.unacknowledged() == 0 {
                break;
            }
            for ack in producer.poll(None)? {
                ledger.note(ack.partition, ack.offset, ack.note)?;
            }
        }
        let bytes = sent as u64 * BATCH_BYTES;
        let per_gb =
            |now: Usage, then: Usage| (now.cpu - then.cpu).as_secs_f64() * 1e9 / bytes as f64;
        let sample = Sample::megabytes(bytes, started.elapsed())
            .with(ANONYMOUS_MB, memory_max as f64 / 1e6)
            .with("cpu_seconds_per_gb", per_gb(self.cluster.usage()?, servers))
            .with(
                "generator_cpu_seconds_per_gb",
                per_gb(Usage::own()?, generator),
            );
        self.finish(ledger).map(|()| sample)
    }

    /// Sends to one partition at a steady rate, with a consumer waiting. Gives the p99, in
    /// microseconds, from when a batch was due to be sent until the consumer had it.
    pub fn pace(&self, megabytes_per_second: f64) -> Result<Sample> {
        let (mut producer, mut ledger) = self.connect()?;
        let interval = BATCH_BYTES as f64 / 1e6 / megabytes_per_second;
        let count =
            ((self.duration.as_secs_f64() / interval) as usize).clamp(1, self.batches_max());
        let fetcher = Fetcher::connect(self.topic, vec![Offset::ZERO])?;
        let consumer = thread::spawn(move || consume(fetcher, count));
        let started = Instant::now();
        let due = |serial: usize| started + Duration::from_secs_f64(interval * serial as f64);
        let (mut sent, mut placed) = (0, Vec::with_capacity(count));
        while placed.len() < count {
            let now = Instant::now();
            while sent < count && due(sent) <= now && producer.unacknowledged() < WINDOW {
                producer.submit(0, ledger.batch(sent).clone(), sent);
                sent += 1;
            }
            let may_send = sent < count && producer.unacknowledged() < WINDOW;
            for ack in producer.poll(may_send.then(|| due(sent)))? {
                ledger.note(0, ack.offset, ack.note)?;
                placed.push((ack.offset, ack.note));
            }
        }
        let arrivals = (consumer.join()).map_err(|_| anyhow!("the consumer panicked"))??;
        placed.sort_unstable();
        let mut latencies = Latencies::default();
        for (&(_, serial), arrival) in placed.iter().zip(arrivals) {
            latencies.record(arrival - due(serial), 1);
        }
        let percentiles = latencies.percentiles();
        let sample = Sample::new(percentiles.p99 as f64).with("p50_us", percentiles.p50 as f64);
        self.finish(ledger).map(|()| sample)
    }

    fn batches_max(&self) -> usize {
        (self.max_bytes / BATCH_BYTES) as usize
    }

    fn connect(&self) -> Result<(Producer<usize>, Ledger)> {
        let shape = Shape {
            connections: self.connections,
            in_flight: IN_FLIGHT,
        };
        let producer = Producer::connect(self.topic, Acks::All, shape)?;
        Ok((producer, Ledger::new(self.topic.partitions)?))
    }

    fn finish(&self, ledger: Ledger) -> Result<()> {
        // With two replicas in sync, a side would have had less to do.
        let is_in_sync = self.cluster.admin()?.topic(&self.topic.name)?.is_in_sync;
        ensure!(is_in_sync, "a replica fell out of sync");
        ledger.read_back(self.topic)
    }
}

/// When each of the first `count` batches came, in the order of their offsets.
fn consume(mut fetcher: Fetcher, count: usize) -> Result<Vec<Instant>> {
    let (mut arrivals, started) = (Vec::with_capacity(count), Instant::now());
    while arrivals.len() < count {
        let last = arrivals.last().copied().unwrap_or(started);
        ensure!(last.elapsed() < SILENCE_MAX, "the consumer is sent nothing");
        let found = fetcher.fetch(FETCH_WAIT)?.len();
        arrivals.resize(arrivals.len() + found, Instant::now());
    }
    Ok(arrivals)
}
