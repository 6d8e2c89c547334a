//! A fetch session (KIP-227), in which only a topic's first partition has records.

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use strandline_engine::Batches;

use super::admin::topic_name;
use super::connection::Connection;
use super::{Topic, check};

const VERSION: i16 = 12;

pub struct FetchSession {
    connection: Connection,
    topic: String,
    id: i32,
    epoch: i32,
}

impl FetchSession {
    /// Of the first so many `partitions`, which one node must lead.
    pub fn open(topic: &Topic, partitions: usize) -> Result<Self> {
        let leader = topic
            .leaders
            .keys()
            .next()
            .context("the topic has no leader")?;
        let (connection, topic) = (Connection::open(leader)?, topic.name.clone());
        let mut session = Self {
            connection,
            topic,
            id: 0,
            epoch: 0,
        };
        let found = session.call(partitions, 0)?;
        ensure!(
            session.id != 0 && found.len() == partitions,
            "the broker opens no session"
        );
        Ok(session)
    }

    /// Fails unless the reply has just the batch at `offset`.
    pub fn fetch_one(&mut self, offset: i64) -> Result<()> {
        let found = self
            .call(1, offset)?
            .into_iter()
            .filter_map(|it| it.records);
        let bases = found
            .flat_map(Batches::new)
            .map(|batch| Ok(batch?.header().base_offset().get() as i64));
        let bases = bases.collect::<Result<Vec<_>>>()?;
        ensure!(
            bases == [offset],
            "a fetch from offset {offset} gave {bases:?}"
        );
        Ok(())
    }

    fn call(&mut self, partitions: usize, offset: i64) -> Result<Vec<PartitionData>> {
        let named = (0..partitions as i32).map(|index| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        });
        let topic = FetchTopic::default().with_topic(topic_name(&self.topic));
        let request = FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_min_bytes(1)
            .with_max_wait_ms(500)
            .with_topics(vec![topic.with_partitions(named.collect())]);
        let reply = self.connection.call(VERSION, &request)?;
        check(reply.error_code, None)?;
        (self.id, self.epoch) = (reply.session_id, self.epoch + 1);
        let found = reply
            .responses
            .into_iter()
            .flat_map(|topic| topic.partitions);
        found
            .map(|it| check(it.error_code, None).map(|()| it))
            .collect()
    }
}
