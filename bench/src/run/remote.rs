//! A run on any cluster that speaks Kafka's protocol.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use strandline_engine::{Batch, Offset, StoredBatch};

use super::catch_up::Backlog;
use super::load::{Load, SILENCE_MAX, Sink, Turn};
use super::meter::Sent;
use super::outcome::{Outcome, ReadBack, Warnings};
use super::plan::{DEFAULT_REPLICAS, segment_bytes};
use super::progress;
use super::readers::{self, Feed};
use super::trail::Trail;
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
/// For deleting the topic of a run that was cut short, whose figures a hung broker would hold up.
const DELETION_TIMEOUT: Duration = Duration::from_secs(5);

/// A topic that is `named` is kept.
pub fn run(
    load: &Load<'_>,
    servers: &str,
    named: Option<&str>,
    warnings: Warnings,
) -> Result<Outcome> {
    let plan = load.plan;
    let mut admin = Admin::connect(servers)?;
    let brokers = admin.brokers()?.len() as u32;
    let replicas = (plan.replicas).unwrap_or(DEFAULT_REPLICAS.min(brokers).max(1));
    let fresh_name = || format!("strandline-bench-{:016x}", fastrand::u64(..));
    let name = named.map_or_else(fresh_name, str::to_owned);
    let settings = topic_settings(load);
    let settings: Vec<_> = (settings.iter().map(|(key, value)| (*key, &value[..]))).collect();
    let created = admin.create_topic(&NewTopic {
        name: &name,
        partitions: plan.partitions as usize,
        replicas: replicas as usize,
        settings: &settings,
    });
    let was_created = created.is_ok();
    let mut outcome = created.and_then(|topic| measure(load, &topic, replicas, warnings));
    let timeout = match load.is_cut_short() {
        true => DELETION_TIMEOUT,
        false => Duration::MAX,
    };
    // Even after a failure to create it, for it may be half made, and nobody else has its name.
    if named.is_none()
        && let Err(error) = delete_topic(servers, &name, timeout)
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

fn topic_settings(load: &Load<'_>) -> Vec<(&'static str, String)> {
    let (mut settings, batch_bytes) = (Vec::new(), load.batch_bytes_max());
    if batch_bytes > BROKER_BATCH_BYTES_MAX {
        settings.push(("max.message.bytes", batch_bytes.to_string()));
    }
    if let Some(bytes) = load.plan.retention_bytes {
        let segment_bytes = segment_bytes(bytes, batch_bytes);
        settings.push(("retention.bytes", bytes.to_string()));
        settings.push(("segment.bytes", segment_bytes.to_string()));
    }
    settings
}

/// On a new connection, since the first may have been closed as idle by now.
fn delete_topic(servers: &str, name: &str, timeout: Duration) -> Result<()> {
    let (servers, name) = (servers.to_owned(), name.to_owned());
    let (sender, result) = channel();
    let delete = move || Admin::connect(&servers)?.delete_topic(&name);
    thread::spawn(move || sender.send(delete()));
    (result.recv_timeout(timeout).ok()).context("the broker does not answer")?
}

fn measure(load: &Load<'_>, topic: &Topic, replicas: u32, warnings: Warnings) -> Result<Outcome> {
    let from_the_start = |_| Fetcher::connect(topic, vec![Offset::ZERO; topic.partitions]);
    let fetchers = (0..load.plan.readers).map(from_the_start);
    let fetchers = fetchers.collect::<Result<_>>()?;
    let backlog = Stored {
        topic,
        fetcher: None,
        ends: Vec::new(),
    };
    // The sender lives on, for a broker may drop the `acks=0` requests of a closed connection.
    let (measured, sender) =
        readers::beside(load, Sender::connect(load, topic)?, fetchers, backlog);
    let read_back = (load.go_on(|| read_back(topic, &sender.trails))).unwrap_or_default();
    let mut outcome = Outcome::new(
        load,
        measured,
        read_back,
        replicas,
        Host::machine(),
        warnings,
    );
    outcome.setup.topic = Some(topic.name.clone());
    Ok(outcome)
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
        let asked = load.plan.in_flight as usize;
        let in_flight = asked.min(IN_FLIGHT_BYTES_MAX / load.batch_bytes_max());
        let shape = Shape {
            connections: 1,
            // A request carries one batch of each of its leader's partitions.
            in_flight: REQUESTS_PER_LEADER.max(in_flight.div_ceil(topic.partitions)),
        };
        Ok(Self {
            load,
            producer: Producer::connect(topic, load.plan.acks, shape)?,
            in_flight,
            in_flight_eager: in_flight.min(REQUESTS_PER_LEADER * topic.leaders.len()),
            trails: vec![Trail::new(load.plan.retention_bytes); topic.partitions],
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
        self.trails[partition].end_batch(batch.bytes().len());
        self.producer.submit(partition, batch.bytes().clone(), sent);
        Ok(())
    }

    fn drain(&mut self) -> Result<()> {
        while self.producer.unacknowledged() > 0 {
            self.poll(None)?;
        }
        Ok(())
    }

    fn finish(self) -> Self {
        self
    }
}

/// A broker answers within `max_wait`. One that hangs must not keep Ctrl-C from being seen.
fn fetch(fetcher: &mut Fetcher, max_wait: Duration) -> Result<Vec<(usize, StoredBatch)>> {
    fetcher.fetch_by(max_wait, Some(Instant::now() + 2 * max_wait))
}

impl Feed for Fetcher {
    fn fetch(&mut self, max_wait: Duration) -> Result<Vec<StoredBatch>> {
        let check = |(_, batch): (_, StoredBatch)| Ok(batch.verify().map(|()| batch)?);
        fetch(self, max_wait)?.into_iter().map(check).collect()
    }
}

/// What the brokers hold. A client cannot make it cold.
struct Stored<'a> {
    topic: &'a Topic,
    fetcher: Option<Fetcher>,
    ends: Vec<Offset>,
}

impl Backlog for Stored<'_> {
    fn open(&mut self) -> Result<()> {
        self.fetcher = Some(Fetcher::connect(self.topic, self.topic.start_offsets()?)?);
        self.ends = self.topic.end_offsets()?;
        Ok(())
    }

    fn read(&mut self) -> Result<Option<Vec<StoredBatch>>> {
        let fetcher = self.fetcher.as_mut().context("the backlog is not open")?;
        let positions = fetcher.positions().to_vec();
        if positions.iter().zip(&self.ends).all(|(at, end)| at >= end) {
            return Ok(None);
        }
        let batches = Feed::fetch(fetcher, interrupt::CHECK_INTERVAL).or_else(|error| {
            let starts = self.topic.start_offsets()?.into_iter();
            let retained: Vec<_> = starts
                .zip(&positions)
                .map(|(start, &at)| start.max(at))
                .collect();
            if retained == positions {
                return Err(error);
            }
            *fetcher = Fetcher::connect(self.topic, retained)?;
            Ok(Vec::new())
        });
        batches.map(Some)
    }
}

/// Reads the topic back, and says which partition differs from what was sent, if one does.
fn read_back(topic: &Topic, sent: &[Trail]) -> Result<ReadBack> {
    let total = sent.iter().map(Trail::records_to_verify).sum();
    let mut found: Vec<_> = sent.iter().map(Trail::start).collect();
    let starts = found.iter().map(|digest| digest.next_offset()).collect();
    progress::counting("verifying", total, |read| {
        let (mut fetcher, mut last_batch) = (Fetcher::connect(topic, starts)?, Instant::now());
        while read.load(Relaxed) < total && last_batch.elapsed() < SILENCE_MAX {
            interrupt::check()?;
            for (partition, batch) in fetch(&mut fetcher, interrupt::CHECK_INTERVAL)? {
                let before = found[partition].next_offset().get();
                found[partition].add_batch(&batch)?;
                read.fetch_add(found[partition].next_offset().get() - before, Relaxed);
                last_batch = Instant::now();
            }
        }
        anyhow::Ok(())
    })?;
    let ends = topic.end_offsets()?;
    let difference = (0..topic.partitions).find_map(|index| {
        sent[index].difference(
            &format!("{}-{index}", topic.name),
            found[index],
            ends[index],
        )
    });
    Ok(ReadBack::of(total, difference))
}
