//! One cluster's turn under our load generator.
//!
//! Each load first runs for a while uncounted. A follower of Kafka's can take a second to begin
//! fetching a new partition, and the first writes wait for it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use strandline_engine::Offset;
use strandline_replicator::Acks;

use super::ledger::{Consumer, Ledger};
use super::meter::Meter;
use crate::compare::suite::Sample;
use crate::interrupt;
use crate::kafka::{Producer, Shape, Topic};
use crate::latency::Latencies;
use crate::payload::{BATCH_BYTES, BATCH_RECORDS, RECORD_BYTES, Values};
use crate::servers::Cluster;
use crate::threads::joined;

/// The most that a load runs uncounted, after every partition has acknowledged a write.
const SETTLING_TIME: Duration = Duration::from_secs(1);
// The Java producer's `max.in.flight.requests.per.connection` and `buffer.memory`.
const IN_FLIGHT: usize = 5;
const WINDOW: usize = (32 << 20) / BATCH_BYTES as usize;
/// How many batches a producer may be ahead of its consumer, which retention must not overtake.
const LEAD_MAX: usize = 2 * WINDOW;

/// How long a trial with these limits settles, and how many appends it may make meanwhile.
pub fn settling(duration: Duration, count_max: usize) -> (Duration, usize) {
    (duration.min(SETTLING_TIME), count_max / 8)
}

pub struct Load<'a> {
    pub cluster: &'a Cluster,
    /// Empty at first.
    pub topic: &'a Topic,
    pub connections: usize,
    pub duration: Duration,
    pub max_bytes: u64,
}

/// One record in each append, on one connection.
#[derive(Clone, Copy)]
pub struct SmallAppends {
    pub record_bytes: usize,
    pub in_flight: usize,
}

/// Sends numbered batches to the partitions in turn.
struct Sender {
    producer: Producer<(usize, Instant)>,
    ledger: Ledger,
    partitions: usize,
    window: usize,
    sent: usize,
    latencies: Latencies,
    /// How long it took until every partition had acknowledged a batch.
    first_write: Duration,
}

impl Sender {
    fn has_room(&self) -> bool {
        self.producer.unacknowledged() < self.window
    }

    fn send(&mut self) {
        let (batch, note) = (self.ledger.batch(self.sent), (self.sent, Instant::now()));
        (self.producer).submit(self.sent % self.partitions, batch.clone(), note);
        self.sent += 1;
    }

    /// Waits for acknowledgements, and returns their offsets and serial numbers.
    fn poll(&mut self, deadline: Option<Instant>) -> Result<Vec<(Offset, usize)>> {
        let (acks, now) = (self.producer.poll(deadline)?, Instant::now());
        let mut placed = Vec::with_capacity(acks.len());
        for ack in acks {
            let offset = ack.offset.context("an acknowledgement has no offset")?;
            let (serial, sent_at) = ack.note;
            self.ledger.note(ack.partition, offset, serial);
            self.latencies.record(now - sent_at, 1);
            placed.push((offset, serial));
        }
        Ok(placed)
    }

    /// Keeps the window full for as long as `goes_on(batches sent so far)`, and then waits for the rest.
    fn flood(&mut self, mut goes_on: impl FnMut(usize) -> Result<bool>) -> Result<()> {
        loop {
            while self.has_room() && goes_on(self.sent)? {
                self.send();
            }
            if self.producer.unacknowledged() == 0 {
                return Ok(());
            }
            self.poll(None)?;
        }
    }
}

impl Load<'_> {
    /// Sends as fast as the cluster acknowledges. Gives MB/s.
    pub fn flood(&self) -> Result<Sample> {
        let mut sender = self.standard_sender()?;
        let (count, meter) = self.settle_and_flood(&mut sender, self.batches_max(), |_| ())?;
        let sample = meter.megabytes(count as u64 * BATCH_BYTES)?;
        self.finish(sender, None).map(|()| sample)
    }

    /// The same, with a consumer that has had it all when the time is taken. No limit on the bytes
    /// applies, as the topic's retention bounds them.
    pub fn flood_and_consume(&self) -> Result<Sample> {
        let mut sender = self.standard_sender()?;
        let mut consumer = sender.ledger.consumer(self.topic)?;
        let (consumed, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
        let consume = || {
            while !is_over.load(Relaxed) {
                consumer.poll()?;
                consumed.store(consumer.count(), Relaxed);
            }
            Ok(())
        };
        let sample = thread::scope(|scope| {
            let consuming = scope.spawn(consume);
            let await_consumer = |count: usize| {
                while consumed.load(Relaxed) < count && !consuming.is_finished() {
                    thread::sleep(Duration::from_millis(1));
                }
            };
            let hold_back = |sent: usize| await_consumer(sent.saturating_sub(LEAD_MAX));
            let flooded = self.settle_and_flood(&mut sender, usize::MAX, hold_back);
            let sample = flooded.and_then(|(count, meter)| {
                await_consumer(sender.sent);
                meter.megabytes(count as u64 * BATCH_BYTES)
            });
            is_over.store(true, Relaxed);
            joined(consuming.join()).and(sample)
        })?;
        self.finish(sender, Some(consumer)).map(|()| sample)
    }

    /// Gives appends a second.
    pub fn flood_small(&self, appends: SmallAppends) -> Result<Sample> {
        let shape = Shape {
            connections: 1,
            in_flight: appends.in_flight,
        };
        let mut sender = self.sender(shape, appends.in_flight, (1, appends.record_bytes))?;
        let count_max = self.max_bytes as usize / appends.record_bytes;
        let (count, meter) = self.settle_and_flood(&mut sender, count_max, |_| ())?;
        let sample = meter.appends(count, appends.record_bytes)?;
        let sample = sample.p99(sender.latencies.percentiles().p99);
        self.finish(sender, None).map(|()| sample)
    }

    /// Returns how many batches count, and their meter. `hold_back` is called before each is sent.
    fn settle_and_flood(
        &self,
        sender: &mut Sender,
        count_max: usize,
        hold_back: impl Fn(usize),
    ) -> Result<(usize, Meter<'_>)> {
        let (time, count) = settling(self.duration, count_max);
        let (deadline, first) = (Instant::now() + time, sender.sent);
        sender.flood(|sent| {
            hold_back(sent);
            Ok(sent - first < count && Instant::now() < deadline)
        })?;
        sender.latencies = Latencies::default();
        let (settled, mut meter) = (sender.sent, Meter::start(self.cluster)?);
        sender.flood(|sent| {
            interrupt::check()?;
            hold_back(sent);
            Ok(sent == settled || (sent < count_max && meter.tick()? < self.duration))
        })?;
        Ok((sender.sent - settled, meter))
    }

    /// Sends to one partition at a steady rate, with a consumer waiting. Gives the p99, in
    /// microseconds, from when a batch was due to be sent until the consumer had it.
    pub fn pace(&self, megabytes_per_second: f64) -> Result<Sample> {
        let mut sender = self.standard_sender()?;
        let interval = BATCH_BYTES as f64 / 1e6 / megabytes_per_second;
        let batches_in = |time: Duration| (time.as_secs_f64() / interval) as usize;
        let first = sender.sent;
        let (settling_time, settling_max) = settling(self.duration, self.batches_max());
        let settled = first + batches_in(settling_time).min(settling_max);
        let count = (settled + batches_in(self.duration)).min(self.batches_max());
        let count = count.max(settled + 1);

        let mut consumer = sender.ledger.consumer(self.topic)?;
        let consuming = thread::spawn(move || {
            // When each batch came, in the order of their offsets.
            let mut arrivals = Vec::with_capacity(count);
            while arrivals.len() < count {
                consumer.read_more()?;
                arrivals.resize(consumer.count(), Instant::now());
            }
            anyhow::Ok((arrivals, consumer))
        });
        let (started, mut placed) = (Instant::now(), Vec::with_capacity(count));
        let due = |serial| started + Duration::from_secs_f64(interval * (serial - first) as f64);
        while first + placed.len() < count {
            let may_send = |sender: &Sender| sender.sent < count && sender.has_room();
            let now = Instant::now();
            while may_send(&sender) && due(sender.sent) <= now {
                sender.send();
            }
            placed.extend(sender.poll(may_send(&sender).then(|| due(sender.sent)))?);
        }
        let (arrivals, consumer) = joined(consuming.join())?;

        placed.sort_unstable();
        let mut latencies = Latencies::default();
        for (&(_, serial), &arrival) in placed.iter().zip(&arrivals[first..]) {
            if serial >= settled {
                latencies.record(arrival - due(serial), 1);
            }
        }
        let percentiles = latencies.percentiles();
        let sample = Sample::new(percentiles.p99 as f64)
            .with("p50_us", percentiles.p50 as f64)
            .with("max_us", percentiles.max as f64)
            .with("first_write_us", sender.first_write.as_micros() as f64);
        self.finish(sender, Some(consumer)).map(|()| sample)
    }

    /// The most that [`pace`](Self::pace) writes.
    pub fn paced_bytes(&self, megabytes_per_second: f64) -> u64 {
        let (settling_time, _) = settling(self.duration, self.batches_max());
        let seconds = (settling_time + self.duration).as_secs_f64();
        ((megabytes_per_second * 1e6 * seconds) as u64).min(self.max_bytes)
    }

    /// Has every partition acknowledge one batch, for a load that is not ours. Returns how many
    /// records that has added.
    pub fn settle(&self) -> Result<u64> {
        Ok((self.standard_sender()?.sent * BATCH_RECORDS) as u64)
    }

    /// With two replicas in sync, a side would have had less to do.
    pub fn require_in_sync(&self) -> Result<()> {
        let is_in_sync = self.cluster.admin()?.topic(&self.topic.name)?.is_in_sync;
        ensure!(is_in_sync, "a replica fell out of sync");
        Ok(())
    }

    fn batches_max(&self) -> usize {
        (self.max_bytes / BATCH_BYTES) as usize
    }

    fn standard_sender(&self) -> Result<Sender> {
        let shape = Shape {
            connections: self.connections,
            in_flight: IN_FLIGHT,
        };
        self.sender(shape, WINDOW, (BATCH_RECORDS, RECORD_BYTES))
    }

    /// Every partition has acknowledged one of its batches.
    fn sender(
        &self,
        shape: Shape,
        window: usize,
        (records, bytes): (usize, usize),
    ) -> Result<Sender> {
        let (partitions, mut values) = (self.topic.partitions, Values::new(bytes, 0));
        let mut sender = Sender {
            producer: Producer::connect(self.topic, Acks::All, shape)?,
            ledger: Ledger::new(partitions, |_| Ok(values.batch(records)?.0.bytes().clone()))?,
            partitions,
            window,
            sent: 0,
            latencies: Latencies::default(),
            first_write: Duration::ZERO,
        };
        let started = Instant::now();
        sender.flood(|sent| Ok(sent < partitions))?;
        sender.first_write = started.elapsed();
        Ok(sender)
    }

    fn finish(&self, sender: Sender, consumer: Option<Consumer>) -> Result<()> {
        self.require_in_sync()?;
        let consumer = consumer.map_or_else(|| sender.ledger.consumer(self.topic), Ok)?;
        sender.ledger.check(self.topic, consumer)
    }
}
