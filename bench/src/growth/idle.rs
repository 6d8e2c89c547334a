//! The claims about idle partitions: what they cost the node that they cost most, and a node that
//! holds none of them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use strandline_replicator::Acks;

use super::Session;
use super::bystander::Bystander;
use super::claim::Claim;
use crate::kafka::{NewTopic, Producer, Shape, Topic};
use crate::payload::{BATCH_RECORDS, standard_batch};
use crate::servers::{BROKERS, Cluster};
use crate::{interrupt, scratch};

const CPU: Claim = Claim::new("idle-cpu", "% of a core").max_at_10x(2.0);
const MEMORY: Claim = Claim::new("idle-memory", "MB").max_at_10x(300.0);
const BYSTANDER_CPU: Claim = Claim::new("bystander-cpu", "% of a core").max_ratio(1.5);
const BYSTANDER_ETCD: Claim = Claim::new("bystander-etcd", "bytes/s").max_ratio(1.25);
const BYSTANDER_MEMORY: Claim =
    Claim::new("bystander-memory", "bytes a partition").max_at_10x(300.0);
pub const CLAIMS: [Claim; 5] = [CPU, MEMORY, BYSTANDER_CPU, BYSTANDER_ETCD, BYSTANDER_MEMORY];

/// A replica's folder, its one batch, its indexes and its state.
const REPLICA_BYTES: u64 = 64 << 10;
/// Checkpoints follow the writes by some seconds.
const SETTLING_MAX: Duration = Duration::from_secs(30);

/// What one node spends while it is watched.
#[derive(Clone, Copy)]
struct Cost {
    core_percent: f64,
    bytes: f64,
}

#[derive(Clone, Copy)]
struct Costs {
    worst: Cost,
    bystander: Cost,
    etcd_bytes_per_second: f64,
}

pub fn measure(session: &mut Session) -> Result<()> {
    let partitions = usize::from(session.options.partitions);
    let time = session.options.idle_seconds;
    let mut cluster = session.cluster(None)?;
    require_room(session, 10 * partitions)?;
    let journal = session.options.journal_setting();
    let mut bystander = Bystander::start(&mut cluster, journal.as_deref().as_slice())?;
    let empty_bytes = bystander.process().usage()?.anonymous_bytes as f64;
    let mut topics = Vec::new();
    let mut cost_of = |topic_count| {
        eprintln!("growing to {} partitions", topic_count * partitions);
        for index in topics.len()..topic_count {
            interrupt::check()?;
            let topic = create_topic(&cluster, &format!("idle{index}"), partitions)?;
            write_to_each(&topic)?;
            topics.push(topic);
        }
        interrupt::sleep(time.min(SETTLING_MAX))?;
        let costs = watch(&mut cluster, &mut bystander, time)?;
        topics.iter().try_for_each(|topic| check(&cluster, topic))?;
        anyhow::Ok(costs)
    };
    let mut cost_of = |count| cost_of(count).context("cannot measure idle partitions");
    let costs = [cost_of(1)?, cost_of(10)?];

    let of = |node: &str| {
        format!(
            "{partitions} and {} partitions of {BROKERS} replicas, with a batch in each; \
             {node}, over {time:?}",
            10 * partitions
        )
    };
    let (worst, other) = (of("the worst node"), of("a node that holds none"));
    session.report(CPU.judge(costs.map(|it| it.worst.core_percent), worst.clone()));
    session.report(MEMORY.judge(costs.map(|it| it.worst.bytes / 1e6), worst));
    session.report(BYSTANDER_CPU.judge(costs.map(|it| it.bystander.core_percent), other.clone()));
    session.report(BYSTANDER_ETCD.judge(costs.map(|it| it.etcd_bytes_per_second), other.clone()));
    let [small, large] = costs.map(|it| it.bystander.bytes);
    let added = [small - empty_bytes, (large - small) / 9.0];
    let outcome = BYSTANDER_MEMORY.judge(added.map(|bytes| bytes / partitions as f64), other);
    session.report(outcome.with("megabytes", [small / 1e6, large / 1e6]));
    Ok(())
}

pub fn require_room(session: &Session, partitions: usize) -> Result<()> {
    let replicas = (partitions * BROKERS) as u64;
    scratch::require_free(&session.options.dir, replicas * REPLICA_BYTES)
}

/// On the first three nodes, whatever others run.
pub fn create_topic(cluster: &Cluster, name: &str, partitions: usize) -> Result<Topic> {
    let topic = NewTopic {
        name,
        partitions,
        replicas: BROKERS,
        settings: &[],
    };
    let brokers = Vec::from_iter(1..=BROKERS as i32);
    cluster.admin()?.create_topic_on(&topic, &brokers)
}

/// A partition that was never used might cost less.
pub fn write_to_each(topic: &Topic) -> Result<()> {
    let shape = Shape {
        connections: 1,
        in_flight: 5,
    };
    let (mut producer, batch) = (
        Producer::connect(topic, Acks::All, shape)?,
        standard_batch()?,
    );
    (0..topic.partitions)
        .for_each(|partition| producer.submit(partition, batch.bytes().clone(), ()));
    while producer.unacknowledged() > 0 {
        interrupt::check()?;
        producer.poll(None)?;
    }
    Ok(())
}

fn watch(cluster: &mut Cluster, bystander: &mut Bystander, time: Duration) -> Result<Costs> {
    let mut sample = || {
        let processes = cluster.brokers.iter_mut().chain([bystander.process()]);
        let usages = processes.map(|it| it.require_running().and_then(|()| it.usage()));
        anyhow::Ok((usages.collect::<Result<Vec<_>>>()?, bystander.etcd_bytes()))
    };
    let ((before, bytes_before), started) = (sample()?, Instant::now());
    interrupt::sleep(time)?;
    let ((after, bytes_after), elapsed) = (sample()?, started.elapsed());
    let cost = |node: usize| {
        let (from, to) = (before[node], after[node]);
        Cost {
            core_percent: 100.0 * to.cpu.saturating_sub(from.cpu).div_duration_f64(elapsed),
            bytes: from.anonymous_bytes.max(to.anonymous_bytes) as f64,
        }
    };
    let worse = |one: Cost, other: Cost| Cost {
        core_percent: one.core_percent.max(other.core_percent),
        bytes: one.bytes.max(other.bytes),
    };
    Ok(Costs {
        worst: (1..BROKERS).map(cost).fold(cost(0), worse),
        bystander: cost(BROKERS),
        etcd_bytes_per_second: (bytes_after - bytes_before) as f64 / elapsed.as_secs_f64(),
    })
}

/// A replica that has dropped out would be idle for nothing.
fn check(cluster: &Cluster, Topic { name, .. }: &Topic) -> Result<()> {
    let topic = cluster.admin()?.topic(name)?;
    ensure!(topic.is_in_sync, "replicas of {name} fell out of sync");
    check_records(&topic)
}

/// Requires each partition to hold its one batch.
pub fn check_records(topic: &Topic) -> Result<()> {
    let is_whole = (topic.end_offsets()?.iter()).all(|end| end.get() == BATCH_RECORDS as u64);
    ensure!(is_whole, "{} does not hold what was written", topic.name);
    Ok(())
}
