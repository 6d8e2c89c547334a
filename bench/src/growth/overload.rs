//! The claims that memory stays flat while clients offer far more than a cluster takes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use rustix::process::Signal;
use strandline_replicator::Acks;

use super::Session;
use super::claim::Claim;
use crate::kafka::{NewTopic, Producer, Shape, Topic};
use crate::payload::{BATCH_BYTES, BATCH_RECORDS, standard_batch};
use crate::servers::{BROKERS, Cluster};
use crate::{interrupt, scratch, units};

pub const ALL_RUNNING: Claim = flat("overload-memory");
pub const ONE_FROZEN: Claim = flat("frozen-follower-memory");

const PARTITIONS_PER_LEADER: usize = 8;
const PARTITIONS: usize = PARTITIONS_PER_LEADER * BROKERS;
/// Requests of one connection. Each has a batch for every partition of its leader.
const IN_FLIGHT: usize = 128;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

/// Retention keeps a long load from filling the disk.
const RETENTION_CHECK: &str = "log.retention.check.interval.ms=1000";
const SEGMENT_BYTES: u64 = 32 << 20;
/// What retention leaves of a replica, with room for what is written between two checks.
const REPLICA_BYTES: u64 = 3 * SEGMENT_BYTES;

/// Two peaks differ a little by chance alone.
const fn flat(row: &'static str) -> Claim {
    Claim::new(row, "MB").max_ratio(1.25)
}

/// Replaces every acknowledged batch by another at once.
struct Load {
    producer: Producer<()>,
    batch: Bytes,
    started: Instant,
    /// Batches, by partition.
    acknowledged: [u64; PARTITIONS],
}

/// Of one stretch of time.
struct Figures {
    peak_megabytes: f64,
    megabytes_per_second: f64,
}

pub fn measure_all_running(session: &mut Session) -> Result<()> {
    measure(session, ALL_RUNNING, None).context(ALL_RUNNING.row)
}

pub fn measure_one_frozen(session: &mut Session) -> Result<()> {
    measure(session, ONE_FROZEN, Some(BROKERS - 1)).context(ONE_FROZEN.row)
}

fn measure(session: &mut Session, claim: Claim, frozen: Option<usize>) -> Result<()> {
    let options = session.options;
    let (time, connections) = (options.load_seconds, usize::from(options.connections));
    let mut cluster = session.cluster(Some(RETENTION_CHECK))?;
    scratch::require_free(&options.dir, (PARTITIONS * BROKERS) as u64 * REPLICA_BYTES)?;
    let mut topic = create(&cluster)?;
    if let Some(broker) = frozen {
        // Partition N is led by broker N. Without those it leads, it follows in all that is loaded.
        topic.leaders.retain(|_, led| !led.contains(&broker));
    }
    eprintln!("overloading for {:?}", 10 * time);
    let mut load = Load::start(&topic, connections)?;
    if let Some(broker) = frozen {
        // A full partition refuses writes until the follower has left the ISR. Clients retry.
        load.producer.allow_timeouts();
        cluster.brokers[broker].signal(Signal::STOP)?;
    }
    // The start has a peak of its own, under which slow growth could hide.
    load.run_until(time / 2, &mut cluster)?;
    let early = load.run_until(time, &mut cluster)?;
    let acknowledged_early = load.acknowledged;
    load.run_until(10 * time - time / 2, &mut cluster)?;
    let figures = [early, load.run_until(10 * time, &mut cluster)?];
    ensure!(
        load.acknowledged != acknowledged_early,
        "no write was acknowledged after the first {time:?}"
    );
    ensure!(
        frozen.is_some() || cluster.admin()?.topic(&topic.name)?.is_in_sync,
        "a replica fell out of sync, and so had less to hold"
    );
    let waiting = units::size(load.producer.unacknowledged() as u64 * BATCH_BYTES);
    load.check(&topic)?;
    let conditions = format!(
        "the worst node's peak in the {:?} before {time:?} and {:?}; {connections} connections to \
         each of {} leaders keep {waiting} unacknowledged{}",
        time / 2,
        10 * time,
        topic.leaders.len(),
        frozen.map_or("", |_| "; their follower has had SIGSTOP"),
    );
    let outcome = claim.judge(figures.each_ref().map(|it| it.peak_megabytes), conditions);
    let rates = figures.map(|it| it.megabytes_per_second);
    session.report(outcome.with("acknowledged_mb_per_s", rates));
    Ok(())
}

fn create(cluster: &Cluster) -> Result<Topic> {
    let bytes = &SEGMENT_BYTES.to_string();
    cluster.admin()?.create_topic(&NewTopic {
        name: "overload",
        partitions: PARTITIONS,
        replicas: BROKERS,
        settings: &[("segment.bytes", bytes), ("retention.bytes", bytes)],
    })
}

impl Load {
    /// Returns at the first acknowledgement, when replication is under way.
    fn start(topic: &Topic, connections: usize) -> Result<Self> {
        let shape = Shape {
            connections,
            in_flight: IN_FLIGHT,
        };
        let mut producer = Producer::connect(topic, Acks::All, shape)?;
        let batch = standard_batch()?.bytes().clone();
        for &partition in topic.leaders.values().flatten() {
            (0..connections * IN_FLIGHT)
                .for_each(|_| producer.submit(partition, batch.clone(), ()));
        }
        let mut load = Self {
            producer,
            batch,
            started: Instant::now(),
            acknowledged: [0; PARTITIONS],
        };
        load.step(None)?;
        load.started = Instant::now();
        Ok(load)
    }

    fn step(&mut self, deadline: Option<Instant>) -> Result<()> {
        for ack in self.producer.poll(deadline)? {
            self.acknowledged[ack.partition] += u64::from(ack.offset.is_some());
            self.producer.submit(ack.partition, self.batch.clone(), ());
        }
        Ok(())
    }

    fn run_until(&mut self, age: Duration, cluster: &mut Cluster) -> Result<Figures> {
        let (begun, batches_before) = (Instant::now(), self.acknowledged.iter().sum::<u64>());
        let mut peak_bytes = 0;
        loop {
            interrupt::check()?;
            let next_sample = Instant::now() + SAMPLE_INTERVAL;
            while Instant::now() < next_sample {
                self.step(Some(next_sample))?;
            }
            for broker in &mut cluster.brokers {
                broker.require_running()?;
                peak_bytes = peak_bytes.max(broker.usage()?.anonymous_bytes);
            }
            if self.started.elapsed() >= age {
                let bytes = (self.acknowledged.iter().sum::<u64>() - batches_before) * BATCH_BYTES;
                return Ok(Figures {
                    peak_megabytes: peak_bytes as f64 / 1e6,
                    megabytes_per_second: bytes as f64 / 1e6 / begun.elapsed().as_secs_f64(),
                });
            }
        }
    }

    /// Ends the load. The leaders must still answer, and have committed all they acknowledged.
    fn check(self, topic: &Topic) -> Result<()> {
        drop(self.producer);
        let ends = topic.end_offsets()?.into_iter();
        for (partition, (end, batches)) in ends.zip(self.acknowledged).enumerate() {
            let records = batches * BATCH_RECORDS as u64;
            ensure!(
                end.get() >= records,
                "partition {partition} ends at {end}, but {records} records were acknowledged"
            );
        }
        Ok(())
    }
}
