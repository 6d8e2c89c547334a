//! Reads a topic from its leaders, by long polls.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use strandline_engine::{BatchHeader, Batches, Offset, StoredBatch};

use super::admin::topic_name;
use super::connection::{Connection, exchange};
use super::{Topic, check};

const VERSION: i16 = 11;
// The Java consumer's defaults.
const PARTITION_BYTES_MAX: i32 = 1 << 20;
const REPLY_BYTES_MAX: i32 = 50 << 20;

/// Keeps one fetch waiting at each leader.
pub struct Fetcher {
    topic: String,
    leaders: Vec<Leader>,
    positions: Vec<Offset>,
}

struct Leader {
    connection: Connection,
    partitions: Vec<usize>,
}

impl Fetcher {
    /// Reads each partition from its offset in `starts`.
    pub fn connect(topic: &Topic, starts: Vec<Offset>) -> Result<Self> {
        assert_eq!(starts.len(), topic.partitions);
        let leaders = topic.leaders.iter().map(|(address, partitions)| {
            Ok(Leader {
                connection: Connection::open(address)?,
                partitions: partitions.clone(),
            })
        });
        Ok(Self {
            topic: topic.name.clone(),
            leaders: leaders.collect::<Result<_>>()?,
            positions: starts,
        })
    }

    /// The offset that each partition is read from next.
    pub fn positions(&self) -> &[Offset] {
        &self.positions
    }

    /// Waits for a leader's reply, and gives its batches with their partitions. There are none if
    /// nothing came within `max_wait`. Checksums are left to the caller.
    pub fn fetch(&mut self, max_wait: Duration) -> Result<Vec<(usize, StoredBatch)>> {
        self.fetch_by(max_wait, None)
    }

    /// Like [`fetch`](Self::fetch), but returns at `deadline` even if no leader has answered.
    pub fn fetch_by(
        &mut self,
        max_wait: Duration,
        deadline: Option<Instant>,
    ) -> Result<Vec<(usize, StoredBatch)>> {
        for leader in self
            .leaders
            .iter_mut()
            .filter(|it| !it.connection.is_busy())
        {
            let request = request(&self.topic, &leader.partitions, &self.positions, max_wait);
            leader.connection.send(VERSION, &request)?;
            leader.connection.flush()?;
            // A full reply favours the partitions named first.
            leader.partitions.rotate_left(1);
        }
        let mut replies = Vec::new();
        let mut connections: Vec<_> = (self.leaders.iter_mut())
            .map(|leader| &mut leader.connection)
            .collect();
        while replies.is_empty() {
            exchange(&mut connections, deadline)?;
            for connection in &mut connections {
                replies.extend(connection.receive::<FetchRequest>(VERSION)?);
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                break;
            }
        }
        let mut batches = Vec::new();
        for reply in replies {
            (self.unpack(reply, &mut batches))
                .with_context(|| format!("cannot read the topic {}", self.topic))?;
        }
        Ok(batches)
    }

    fn unpack(&mut self, reply: FetchResponse, into: &mut Vec<(usize, StoredBatch)>) -> Result<()> {
        check(reply.error_code, None)?;
        for found in reply.responses.into_iter().flat_map(|it| it.partitions) {
            let index = found.partition_index as usize;
            check(found.error_code, None).with_context(|| format!("partition {index}"))?;
            let position =
                (self.positions.get_mut(index)).context("no such partition was asked for")?;
            let mut records = found.records.unwrap_or_default();
            records.truncate(whole_batches_len(&records)?);
            for batch in Batches::new(records) {
                let batch = batch?;
                *position = batch.header().end_offset();
                into.push((index, batch));
            }
        }
        Ok(())
    }
}

fn request(topic: &str, led: &[usize], positions: &[Offset], max_wait: Duration) -> FetchRequest {
    let partitions = led.iter().map(|&index| {
        FetchPartition::default()
            .with_partition(index as i32)
            .with_fetch_offset(positions[index].get() as i64)
            .with_partition_max_bytes(PARTITION_BYTES_MAX)
    });
    let topic = FetchTopic::default()
        .with_topic(topic_name(topic))
        .with_partitions(partitions.collect());
    FetchRequest::default()
        .with_max_wait_ms(max_wait.as_millis() as i32)
        .with_min_bytes(1)
        .with_max_bytes(REPLY_BYTES_MAX)
        .with_topics(vec![topic])
}

/// Kafka cuts a reply at its limit, in the middle of a batch.
fn whole_batches_len(records: &[u8]) -> Result<usize> {
    let mut len = 0;
    while records.len() - len >= BatchHeader::LEN {
        let end = len + BatchHeader::parse(&records[len..])?.size();
        if end > records.len() {
            break;
        }
        len = end;
    }
    Ok(len)
}
