//! A run on any cluster that speaks Kafka's protocol.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use strandline_engine::{Batch, Offset, StoredBatch};

use super::load::{Load, SILENCE_MAX, Sink, Turn};
use super::meter::Sent;
use super::options::DEFAULT_REPLICAS;
use super::outcome::{Outcome, Warnings};
use super::progress;
use super::readers::{self, Feed};
use crate::host::Host;
use crate::interrupt;
use crate::kafka::{Admin, Fetcher, NewTopic, Producer, Shape, Topic};

/// As with Kafka's producer: while a leader has this many requests, records gather.
const REQUESTS_PER_LEADER: usize = 5;
/// However many batches may be in flight, they are sent and their replies timed this often.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
const IN_FLIGHT_BYTES_MAX: usize = 1 << 30;
/// Kafka's default `max.message.bytes`.
const BROKER_BATCH_BYTES_MAX: usize = 1_048_588;

pub fn run(load: &Load<'_>, servers: &str, warnings: Warnings) -> Result<Outcome> {
    let options = load.options;
    let mut admin = Admin::connect(servers)?;
    let brokers = admin.brokers()?.len() as u32;
    let replicas = (options.replicas).unwrap_or(DEFAULT_REPLICAS.min(brokers).max(1));
    let fresh_name = || format!("strandline-bench-{:016x}", fastrand::u64(..));
    let name = options.topic.clone().unwrap_or_else(fresh_name);
    let batch_limit = load.batch_bytes_max().to_string();
    let larger_batches = [("max.message.bytes", batch_limit.as_str())];
    let created = admin.create_topic(&NewTopic {
        name: &name,
        partitions: options.partitions as usize,
        replicas: replicas as usize,
        settings: match load.batch_bytes_max() > BROKER_BATCH_BYTES_MAX {
            true => &larger_batches,
            false => &[],
        },
    });
    let was_created = created.is_ok();
    let mut outcome = created.and_then(|topic| measure(load, &topic, replicas, warnings));
    // Even after a failure to create it, for it may be half made, and nobody else has its name.
    // The first connection may have been closed as idle by now.
    if options.topic.is_none()
        && let Err(error) = Admin::connect(servers).and_then(|mut admin| admin.delete_topic(&name))
        && was_created
    {
        let warning = format!("the topic {name} is left behind: {error:#}");
        match &mut outcome {
            Ok(outcome) => outcome.warnings.raise(warning),
            Err(_) => Warnings::default().raise(warning),
        }
    }
    outcome
}

fn measure(load: &Load<'_>, topic: &Topic, replicas: u32, warnings: Warnings) -> Result<Outcome> {
    let fetchers = (0..load.options.readers).map(|_| from_the_start(topic));
    let fetchers = fetchers.collect::<Result<_>>()?;
    // The sender lives on, for a broker may drop the `acks=0` requests of a closed connection.
    let (measured, sender) = readers::beside(load, Sender::connect(load, topic)?, fetchers)?;
    let difference = first_difference(topic, &sender.trails)?;
    let mut outcome = Outcome::new(load, &measured, replicas, Host::machine(), warnings);
    (outcome.setup.topic, outcome.difference) = (Some(topic.name.clone()), difference);
    Ok(outcome)
}

/// Sums up a partition's values in their order, however the broker has batched them.
#[derive(Clone, Copy, Default, PartialEq)]
struct Trail {
    records: u64,
    checksum: u32,
}

impl Trail {
    fn add(&mut self, value: &[u8]) {
        self.records += 1;
        self.checksum = crc32c::crc32c_append(self.checksum ^ value.len() as u32, value);
    }
}

struct Sender<'a> {
    load: &'a Load<'a>,
    producer: Producer<Sent>,
    in_flight: usize,
    /// How many may be in flight for a batch that is not full to join them.
    in_flight_eager: usize,
    trails: Vec<Trail>,
    polled_at: Instant,
}

impl<'a> Sender<'a> {
    fn connect(load: &'a Load<'a>, topic: &Topic) -> Result<Self> {
        let asked = load.options.in_flight as usize;
        let in_flight = asked.min(IN_FLIGHT_BYTES_MAX / load.batch_bytes_max());
        let shape = Shape {
            connections: 1,
            // A request carries one batch of each of its leader's partitions.
            in_flight: REQUESTS_PER_LEADER.max(in_flight.div_ceil(topic.partitions)),
        };
        Ok(Self {
            load,
            producer: Producer::connect(topic, load.options.acks, shape)?,
            in_flight,
            in_flight_eager: in_flight.min(REQUESTS_PER_LEADER * topic.leaders.len()),
            trails: vec![Trail::default(); topic.partitions],
            polled_at: Instant::now(),
        })
    }

    fn poll(&mut self, until: Option<Instant>) -> Result<()> {
        interrupt::check()?;
        let next_check = Instant::now() + interrupt::CHECK_INTERVAL;
        let deadline = until.map_or(next_check, |until| until.min(next_check));
        for ack in self.producer.poll(Some(deadline))? {
            self.load.acknowledge(ack.note);
        }
        self.polled_at = Instant::now();
        Ok(())
    }
}

impl Sink for Sender<'_> {
    type Summary = Self;

    fn wait(&mut self, turn: Option<Turn>) -> Result<()> {
        if let Some(Turn { due, full }) = turn {
            // At least once, to send what was just submitted.
            self.poll(Some(due))?;
            while Instant::now() < due {
                self.poll(Some(due))?;
            }
            while self.producer.unacknowledged() >= self.in_flight_eager && Instant::now() < full {
                self.poll(Some(full))?;
            }
        } else if self.polled_at.elapsed() >= POLL_INTERVAL {
            self.poll(Some(Instant::now()))?;
        }
        while self.producer.unacknowledged() >= self.in_flight {
            self.poll(None)?;
        }
        Ok(())
    }

    fn note(&mut self, partition: usize, value: &[u8]) {
        self.trails[partition].add(value);
    }

    fn submit(&mut self, partition: usize, batch: Batch, sent: Sent) -> Result<()> {
        self.producer.submit(partition, batch.bytes().clone(), sent);
        Ok(())
    }

    fn finish(mut self) -> Result<Self> {
        while self.producer.unacknowledged() > 0 {
            self.poll(None)?;
        }
        Ok(self)
    }
}

impl Feed for Fetcher {
    fn fetch(&mut self, max_wait: Duration) -> Result<Vec<StoredBatch>> {
        let check = |(_, batch): (_, StoredBatch)| Ok(batch.verify().map(|()| batch)?);
        Fetcher::fetch(self, max_wait)?
            .into_iter()
            .map(check)
            .collect()
    }
}

fn from_the_start(topic: &Topic) -> Result<Fetcher> {
    Fetcher::connect(topic, vec![Offset::ZERO; topic.partitions])
}

/// Reads the topic back, and says which partition differs from what was sent, if one does.
fn first_difference(topic: &Topic, sent: &[Trail]) -> Result<Option<String>> {
    let total = sent.iter().map(|trail| trail.records).sum();
    let mut found = vec![Trail::default(); topic.partitions];
    progress::counting("verifying", total, |read| {
        let (mut fetcher, mut last_batch) = (from_the_start(topic)?, Instant::now());
        while read.load(Relaxed) < total && last_batch.elapsed() < SILENCE_MAX {
            interrupt::check()?;
            for (partition, batch) in fetcher.fetch(interrupt::CHECK_INTERVAL)? {
                batch.verify()?;
                for record in batch.records() {
                    found[partition].add(record?.value().map_or(&[], |value| value));
                }
                read.fetch_add(batch.header().record_count().into(), Relaxed);
                last_batch = Instant::now();
            }
        }
        anyhow::Ok(())
    })?;
    let ends = topic.end_offsets()?;
    let differs =
        |&index: &usize| found[index] != sent[index] || ends[index].get() != sent[index].records;
    Ok((0..topic.partitions).find(differs).map(|index| {
        let (name, end, records) = (&topic.name, ends[index].get(), sent[index].records);
        match end == records {
            true => format!("{name}-{index} does not return the records that were sent"),
            false => format!("{name}-{index} holds {end} records, and {records} were sent"),
        }
    }))
}
