//! The claims about idle partitions: what they cost the node that they cost most.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use strandline_replicator::Acks;

use super::Session;
use super::claim::Claim;
use crate::kafka::{NewTopic, Producer, Shape, Topic};
use crate::payload::{BATCH_RECORDS, standard_batch};
use crate::servers::{BROKERS, Cluster, Process, Usage};
use crate::{interrupt, scratch};

const CPU: Claim = Claim::new("idle-cpu", "% of a core").max_at_10x(2.0);
const MEMORY: Claim = Claim::new("idle-memory", "MB").max_at_10x(300.0);
pub const CLAIMS: [Claim; 2] = [CPU, MEMORY];

/// A replica's folder, its one batch, its indexes and its state.
const REPLICA_BYTES: u64 = 64 << 10;

struct Cost {
    core_percent: f64,
    megabytes: f64,
}

pub fn measure(session: &mut Session) -> Result<()> {
    let partitions = usize::from(session.options.partitions);
    let time = session.options.idle_seconds;
    let mut cluster = session.cluster(None)?;
    let replicas = (10 * partitions * BROKERS) as u64;
    scratch::require_free(&session.options.dir, replicas * REPLICA_BYTES)?;
    let mut topics = Vec::new();
    let mut cost_of = |topic_count| {
        eprintln!("growing to {} partitions", topic_count * partitions);
        for index in topics.len()..topic_count {
            interrupt::check()?;
            topics.push(create(&cluster, &format!("idle{index}"), partitions)?);
        }
        // Checkpoints follow the writes by some seconds.
        interrupt::sleep(time)?;
        let cost = watch(&mut cluster, time)?;
        topics.iter().try_for_each(|topic| check(&cluster, topic))?;
        anyhow::Ok(cost)
    };
    let mut cost_of = |count| cost_of(count).context("cannot measure idle partitions");
    let costs = [cost_of(1)?, cost_of(10)?];
    let conditions = format!(
        "{partitions} and {} partitions of {BROKERS} replicas, with a batch in each; \
         the worst node, over {time:?}",
        10 * partitions
    );
    let percents = costs.each_ref().map(|cost| cost.core_percent);
    session.report(CPU.judge(percents, conditions.clone()));
    session.report(MEMORY.judge(costs.map(|cost| cost.megabytes), conditions));
    Ok(())
}

/// Writes to every partition, as one that was never used might cost less.
fn create(cluster: &Cluster, name: &str, partitions: usize) -> Result<Topic> {
    let topic = cluster.admin()?.create_topic(&NewTopic {
        name,
        partitions,
        replicas: BROKERS,
        settings: &[],
    })?;
    let shape = Shape {
        connections: 1,
        in_flight: 5,
    };
    let (mut producer, batch) = (
        Producer::connect(&topic, Acks::All, shape)?,
        standard_batch()?,
    );
    (0..partitions).for_each(|partition| producer.submit(partition, batch.bytes().clone(), ()));
    while producer.unacknowledged() > 0 {
        interrupt::check()?;
        producer.poll(None)?;
    }
    Ok(topic)
}

fn watch(cluster: &mut Cluster, time: Duration) -> Result<Cost> {
    let usages = |cluster: &Cluster| -> Result<Vec<Usage>> {
        cluster.brokers.iter().map(Process::usage).collect()
    };
    let (before, started) = (usages(cluster)?, Instant::now());
    interrupt::sleep(time)?;
    (cluster.brokers.iter_mut()).try_for_each(Process::require_running)?;
    let (after, elapsed) = (usages(cluster)?, started.elapsed());
    let spent = (before.iter().zip(&after)).map(|(from, to)| to.cpu.saturating_sub(from.cpu));
    let bytes = (before.iter().chain(&after)).map(|usage| usage.anonymous_bytes);
    Ok(Cost {
        core_percent: 100.0 * spent.max().unwrap_or_default().div_duration_f64(elapsed),
        megabytes: bytes.max().unwrap_or_default() as f64 / 1e6,
    })
}

/// A replica that has dropped out would be idle for nothing.
fn check(cluster: &Cluster, Topic { name, .. }: &Topic) -> Result<()> {
    let topic = cluster.admin()?.topic(name)?;
    ensure!(topic.is_in_sync, "replicas of {name} fell out of sync");
    let is_whole = (topic.end_offsets()?.iter()).all(|end| end.get() == BATCH_RECORDS as u64);
    ensure!(is_whole, "{name} does not hold what was written");
    Ok(())
}
