//! Checking the offsets of a commit, in a transaction or not.

use std::collections::BTreeMap;
use std::time::SystemTime;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use strandline_engine::PartitionName;

use super::groups::code;
use super::partitions::TopicKey;
use crate::broker::Broker;
use crate::groups::{Committed, Outcome};

/// Gathers those that can be committed.
pub struct Commit<'a> {
    broker: &'a Broker,
    unix_millis: i64,
    offsets: BTreeMap<PartitionName, Committed>,
}

impl<'a> Commit<'a> {
    pub fn new(broker: &'a Broker) -> Self {
        let unix_millis = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_millis() as i64;
        Self {
            broker,
            unix_millis,
            offsets: BTreeMap::new(),
        }
    }

    /// Returns the partition's error code.
    pub fn add(
        &mut self,
        (topic, index): (&Outcome<String>, i32),
        offset: i64,
        leader_epoch: i32,
        metadata: &Option<StrBytes>,
    ) -> i16 {
        let mut add = || {
            let name = partition_name(topic.as_ref().map_err(|&error| error)?, index);
            let log_id = name
                .as_ref()
                .and_then(|name| self.broker.groups().log_id(name));
            let (name, log_id) = name
                .zip(log_id)
                .ok_or(ResponseError::UnknownTopicOrPartition)?;
            let metadata = metadata.as_deref().unwrap_or_default();
            if metadata.len() > self.broker.settings().offset_metadata_max_bytes {
                return Err(ResponseError::OffsetMetadataTooLarge);
            }
            let (metadata, unix_millis) = (metadata.to_owned(), self.unix_millis);
            self.offsets.insert(
                name,
                Committed {
                    offset,
                    leader_epoch,
                    metadata,
                    unix_millis,
                    log_id,
                },
            );
            Ok(())
        };
        code(&add())
    }

    pub fn into_offsets(self) -> BTreeMap<PartitionName, Committed> {
        self.offsets
    }
}

/// A name need not be a topic's, as a partition that no broker made can have offsets too.
pub fn topic_name(broker: &Broker, key: TopicKey) -> Outcome<String> {
    match key {
        TopicKey::Name(name) => Ok(name.to_string()),
        TopicKey::Id(id) => {
            (broker.topics().by_id(id).map(|(name, _)| name)).or(Err(ResponseError::UnknownTopicId))
        }
    }
}

pub fn partition_name(topic: &str, index: i32) -> Option<PartitionName> {
    PartitionName::new(topic, index.try_into().ok()?).ok()
}
