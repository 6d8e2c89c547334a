//! A topic as the store holds it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use strandline_engine::LogId;
use strandline_replicator::NodeId;
use strandline_replicator::store::{MetadataStore, StoreError, Version};
use uuid::Uuid;

use crate::settings::TopicSettings;

pub const PREFIX: &str = "kafka/topics/";

/// What the id of every log made for a topic starts with. No other log is ever deleted.
const LOG_ID_MARK: u32 = u32::from_be_bytes(*b"topc");

/// What a topic should be. Its partitions are made to match.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topic {
    /// Tells it from other topics that have had its name. Its id carries it, and its logs' ids
    /// the lower half.
    tag: u64,
    /// For each partition, the nodes that it is created on.
    pub assignment: Vec<Vec<NodeId>>,
    pub settings: TopicSettings,
}

impl Topic {
    pub(super) fn new(assignment: Vec<Vec<NodeId>>, settings: TopicSettings) -> Self {
        Self {
            tag: fastrand::u64(..),
            assignment,
            settings,
        }
    }

    /// One that [owns](Self::owns) `log`. Its id is new, so that clients forget its epochs.
    pub(super) fn owning(
        log: LogId,
        assignment: Vec<Vec<NodeId>>,
        settings: TopicSettings,
    ) -> Self {
        Self {
            tag: u64::from(fastrand::u32(..)) << 32 | u64::from(owner(log) as u32),
            assignment,
            settings,
        }
    }

    pub fn partition_count(&self) -> usize {
        self.assignment.len()
    }

    /// That of its widest partition. They differ only after a rebuild.
    pub fn replica_count(&self) -> usize {
        self.assignment.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// Tells a client that the topic was made again, and so that its leader epochs start over.
    pub fn id(&self) -> Uuid {
        Uuid::from_u64_pair(LOG_ID_MARK.into(), self.tag)
    }

    /// The mark, half the tag and 64 random bits.
    pub(super) fn fresh_log_id(&self) -> LogId {
        let owner = u128::from(LOG_ID_MARK) << 32 | u128::from(self.tag as u32);
        LogId::new(owner << 64 | u128::from(fastrand::u64(..)))
    }

    pub(super) fn owns(&self, log: LogId) -> bool {
        is_of_a_topic(log) && owner(log) as u32 == self.tag as u32
    }

    pub(super) fn encode(&self) -> Result<Bytes, StoreError> {
        let json = serde_json::to_vec(self);
        Ok(json
            .map_err(|error| StoreError::Refused(error.to_string()))?
            .into())
    }

    pub(super) fn decode(name: &str, value: &[u8]) -> Result<Self, StoreError> {
        serde_json::from_slice(value)
            .map_err(|error| StoreError::Refused(format!("{} is unreadable: {error}", key(name))))
    }

    /// The topic as it is now, which no watch can tell.
    pub(super) fn read(
        store: &dyn MetadataStore,
        name: &str,
    ) -> Result<Option<(Self, Version)>, StoreError> {
        let entry = store.get(&key(name))?;
        let topic = entry.map(|entry| Ok((Self::decode(name, &entry.value)?, entry.version)));
        topic.transpose()
    }
}

pub fn key(name: &str) -> String {
    format!("{PREFIX}{name}")
}

/// The half of a log's id that it shares with the rest of its topic.
pub fn owner(log: LogId) -> u64 {
    (log.get() >> 64) as u64
}

pub fn is_of_a_topic(log: LogId) -> bool {
    (log.get() >> 96) as u32 == LOG_ID_MARK
}
