//! A topic, and what the store knows under one name: the topic that has it, and those that had.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use strandline_engine::LogId;
use strandline_replicator::NodeId;
use strandline_replicator::store::{MetadataStore, StoreError, Version};
use uuid::Uuid;

use super::assignment::Assignment;
use crate::cluster::stored::{self, Format, Unknown};
use crate::settings::TopicSettings;

pub const TOPICS_PREFIX: &str = "kafka/topics/";

/// What the id of every log made for a topic starts with. No other log is ever deleted.
const LOG_ID_MARK: u32 = u32::from_be_bytes(*b"topc");
/// How many deleted topics a name remembers, beside those that still have partitions.
const DELETIONS_MAX: usize = 16;

/// What a topic should be. Its partitions are made to match.
#[derive(Clone, Debug)]
pub struct Topic {
    /// Tells it from other topics that have had its name. Its id carries it, and its logs' ids
    /// the lower half.
    tag: u64,
    pub assignment: Assignment,
    pub settings: TopicSettings,
    /// Nobody chose its replication factor, so it gains replicas as nodes appear.
    pub gains_replicas: bool,
    replaces_deleted: bool,
    unknown: Unknown,
}

/// All that is recorded under a topic's name. The default stands for an absent key, which orders
/// no deletion.
#[derive(Clone, Debug, Default)]
pub struct TopicEntry {
    topic: Option<Arc<Topic>>,
    /// The [`log_tag`]s of the deleted topics of this name, the oldest first.
    deleted: Vec<u32>,
    unknown: Unknown,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    format: Format,
    topic: Option<StoredTopic>,
    deleted: Vec<u32>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Serialize, Deserialize)]
struct StoredTopic {
    tag: u64,
    assignment: Vec<Vec<NodeId>>,
    settings: BTreeMap<String, String>,
    gains_replicas: bool,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Topic {
    pub fn new(tag: u64, assignment: Vec<Vec<NodeId>>, settings: TopicSettings) -> Self {
        Self {
            tag,
            assignment: Assignment::from_iter(assignment),
            settings,
            gains_replicas: false,
            replaces_deleted: false,
            unknown: Unknown::new(),
        }
    }

    /// One that [owns](Self::owns) `log`. Its id is new, so that clients forget its epochs.
    pub(super) fn owning(
        log: LogId,
        assignment: Vec<Vec<NodeId>>,
        settings: TopicSettings,
    ) -> Self {
        let tag = u64::from(fastrand::u32(..)) << 32 | u64::from(owner(log) as u32);
        Self::new(tag, assignment, settings)
    }

    pub fn partition_count(&self) -> usize {
        self.assignment.partition_count()
    }

    /// That of its widest partition. They differ only after a rebuild.
    pub fn replica_count(&self) -> usize {
        self.assignment.iter().map(<[_]>::len).max().unwrap_or(0)
    }

    /// Tells a client that the topic was made again, and so that its leader epochs start over.
    pub fn id(&self) -> Uuid {
        Uuid::from_u64_pair(LOG_ID_MARK.into(), self.tag)
    }

    /// Whether a topic of this name was deleted earlier, whose producers may still be running.
    pub fn replaces_deleted(&self) -> bool {
        self.replaces_deleted
    }

    pub fn owns(&self, log: LogId) -> bool {
        log_tag(log) == Some(self.tag as u32)
    }

    /// The mark, half the tag and 64 random bits.
    pub(super) fn fresh_log_id(&self) -> LogId {
        let owner = u128::from(LOG_ID_MARK) << 32 | u128::from(self.tag as u32);
        LogId::new(owner << 64 | u128::from(fastrand::u64(..)))
    }
}

impl TopicEntry {
    pub fn of(topic: Topic) -> Self {
        let mut entry = Self::default();
        entry.set_topic(topic);
        entry
    }

    pub fn topic(&self) -> Option<&Arc<Topic>> {
        self.topic.as_ref()
    }

    /// Whether it records the deletion of the topic that `log` was made for.
    pub fn is_deleted(&self, log: LogId) -> bool {
        !self.owns(log) && log_tag(log).is_some_and(|tag| self.deleted.contains(&tag))
    }

    /// Whether `log` was made for a topic of which this has no record, neither live nor deleted.
    pub fn has_lost(&self, log: LogId) -> bool {
        is_of_a_topic(log) && !self.owns(log) && !self.is_deleted(log)
    }

    fn owns(&self, log: LogId) -> bool {
        self.topic().is_some_and(|topic| topic.owns(log))
    }

    pub(super) fn set_topic(&mut self, mut topic: Topic) {
        topic.replaces_deleted = !self.deleted.is_empty();
        self.topic = Some(Arc::new(topic));
    }

    /// Records the deletion of the topic, and of any other that one of the name's `logs` is from.
    pub(super) fn delete(&mut self, logs: &[LogId]) {
        let tag = self.topic.take().map(|topic| topic.tag as u32);
        self.note_deleted(logs, tag);
    }

    /// Records the deletion of each topic that one of `logs` is from, but for the live one.
    pub fn delete_others(&mut self, logs: &[LogId]) {
        let others = logs.iter().copied().filter(|&log| !self.owns(log));
        self.note_deleted(&Vec::from_iter(others), None);
    }

    fn note_deleted(&mut self, logs: &[LogId], latest: Option<u32>) {
        // The tags in use go last, so that only those with no partitions left are forgotten.
        let mut in_use = Vec::new();
        for tag in logs.iter().filter_map(|&log| log_tag(log)).chain(latest) {
            in_use.retain(|&other| other != tag);
            in_use.push(tag);
        }
        self.deleted.retain(|tag| !in_use.contains(tag));
        let kept = DELETIONS_MAX.saturating_sub(in_use.len());
        self.deleted
            .drain(..self.deleted.len().saturating_sub(kept));
        self.deleted.extend(in_use);
    }

    pub fn encode(&self) -> Result<Bytes, StoreError> {
        stored::encode(&StoredEntry {
            format: Format,
            topic: self.topic().map(|topic| StoredTopic {
                tag: topic.tag,
                assignment: topic.assignment.iter().map(Vec::from).collect(),
                settings: topic.settings.own().clone(),
                gains_replicas: topic.gains_replicas,
                unknown: topic.unknown.clone(),
            }),
            deleted: self.deleted.clone(),
            unknown: self.unknown.clone(),
        })
    }

    pub fn decode(name: &str, value: &[u8]) -> Result<Self, StoreError> {
        let stored: StoredEntry = stored::decode(&key(name), value)?;
        let mut entry = Self {
            topic: None,
            deleted: stored.deleted,
            unknown: stored.unknown,
        };
        if let Some(topic) = stored.topic {
            let settings = TopicSettings::new(topic.settings);
            entry.set_topic(Topic {
                gains_replicas: topic.gains_replicas,
                unknown: topic.unknown,
                ..Topic::new(topic.tag, topic.assignment, settings)
            });
        }
        Ok(entry)
    }

    /// The entry as it is now, which no watch can tell, and its version unless the key is absent.
    pub(super) fn read(
        store: &dyn MetadataStore,
        name: &str,
    ) -> Result<(Self, Option<Version>), StoreError> {
        Ok(match store.get(&key(name))? {
            Some(entry) => (Self::decode(name, &entry.value)?, Some(entry.version)),
            None => (Self::default(), None),
        })
    }
}

pub fn key(name: &str) -> String {
    format!("{TOPICS_PREFIX}{name}")
}

/// The half of a log's id that it shares with the rest of its topic.
pub fn owner(log: LogId) -> u64 {
    (log.get() >> 64) as u64
}

pub fn is_of_a_topic(log: LogId) -> bool {
    (log.get() >> 96) as u32 == LOG_ID_MARK
}

/// What a log's id holds of its topic's tag.
fn log_tag(log: LogId) -> Option<u32> {
    is_of_a_topic(log).then(|| owner(log) as u32)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn topic(tag: u64) -> Topic {
        Topic::new(tag, Vec::new(), TopicSettings::default())
    }

    #[test]
    fn a_rewrite_keeps_the_fields_and_settings_of_a_later_release() {
        let mut stored = json!({
            "format": 2, "deleted": [], "owner": { "team": "a" },
            "topic": {
                "tag": u64::MAX, "assignment": [[1]], "gains_replicas": false, "tiers": [1, 2],
                "settings": { "later.setting": "x" },
            },
        });
        let mut entry = TopicEntry::decode("t", stored.to_string().as_bytes()).unwrap();
        let mut topic = Topic::clone(entry.topic().unwrap());
        topic.settings.set("retention.ms", "5").unwrap();
        entry.set_topic(topic);
        stored["topic"]["settings"]["retention.ms"] = json!("5");
        let rewritten: Value = serde_json::from_slice(&entry.encode().unwrap()).unwrap();
        assert_eq!(rewritten, stored);

        stored["format"] = json!(3);
        let error = TopicEntry::decode("t", stored.to_string().as_bytes()).unwrap_err();
        assert!(error.to_string().contains("format version 3"), "{error}");
    }

    #[test]
    fn a_name_remembers_its_last_deletions_and_any_that_is_unfinished() {
        let (mut entry, unfinished) = (TopicEntry::of(topic(0)), topic(0).fresh_log_id());
        assert!(!entry.topic().unwrap().replaces_deleted());
        for tag in 1..100 {
            entry.delete(&[unfinished]);
            entry.set_topic(topic(tag));
        }
        assert!(entry.topic().unwrap().replaces_deleted());
        assert_eq!(entry.deleted.len(), DELETIONS_MAX);
        let is_deleted = |tag| entry.is_deleted(topic(tag).fresh_log_id());
        assert_eq!([0, 1, 98, 99].map(is_deleted), [true, false, true, false]);
    }
}
