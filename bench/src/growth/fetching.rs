//! What idle partitions cost a consumer's fetch.

use std::time::Instant;

use anyhow::{Context, Result};
use strandline_engine::Batch;
use strandline_replicator::Acks;

use super::Session;
use super::claim::Claim;
use crate::kafka::{FetchSession, NewTopic, Producer, Shape};

pub const IDLE_PARTITIONS: Claim = Claim::new("fetch-idle-partitions", "µs").max_ratio(2.0);

const ROUNDS: usize = 1000;

/// Each round writes one record, and then times the fetch of it in each of two sessions.
pub fn measure(session: &mut Session) -> Result<()> {
    let (cluster, idle) = (
        session.cluster(None)?,
        usize::from(session.options.partitions),
    );
    let mut admin = cluster.admin()?;
    let new = NewTopic {
        name: "fetched",
        partitions: 1 + idle,
        replicas: 1,
        settings: &[],
    };
    let first = admin
        .brokers()?
        .into_iter()
        .min()
        .context("there is no broker")?;
    let topic = admin.create_topic_on(&new, &[first])?;
    let mut producer = Producer::connect(
        &topic,
        Acks::All,
        Shape {
            connections: 1,
            in_flight: 1,
        },
    )?;
    let mut readers = [
        FetchSession::open(&topic, 1)?,
        FetchSession::open(&topic, 1 + idle)?,
    ];

    let mut micros = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        let batch = Batch::builder().record(None, Some(&[0; 100])).build()?;
        producer.submit(0, batch.bytes().clone(), ());
        while producer.unacknowledged() > 0 {
            producer.poll(None)?;
        }
        // They take turns to go first, which costs more.
        for side in [round % 2, 1 - round % 2] {
            let began = Instant::now();
            readers[side].fetch_one(round as i64)?;
            micros[side].push(began.elapsed().as_secs_f64() * 1e6);
        }
    }
    let medians = micros.map(|mut all| *all.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
    let conditions = format!(
        "the median of {ROUNDS} fetches of one record, in sessions with 0 and {idle} idle partitions"
    );
    session.report(IDLE_PARTITIONS.judge(medians, conditions));
    Ok(())
}
