//! The topics of a lost store, from the partitions that a rebuild has found.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use strandline_engine::{Cleanup, LogConfig, PartitionName, TimestampType};
use strandline_replicator::RecoveredPartition;

use super::record::{Topic, is_of_a_topic, key, owner};
use crate::settings::{Settings, TopicSettings};

/// More than a topic's record has room for.
const PARTITIONS_MAX: u32 = 1 << 20;

#[derive(Default)]
pub struct RecoveredTopics {
    /// The key and the value of each.
    pub entries: Vec<(String, Bytes)>,
    /// The partitions below a topic's last of which there is no log.
    pub missing: Vec<PartitionName>,
}

/// Two of `partitions`, which are in order, that cannot both be served. Each comes with the start
/// of its log's id, which tells it and the rest of its topic from the other.
pub fn rivals(partitions: &[RecoveredPartition]) -> Option<[(String, &RecoveredPartition); 2]> {
    let mut firsts = BTreeMap::new();
    for later in partitions.iter().filter(|it| is_of_a_topic(it.log_id())) {
        let first: &RecoveredPartition = firsts.entry(later.name().topic()).or_insert(later);
        if owner(first.log_id()) != owner(later.log_id()) {
            return Some([first, later].map(|it| (format!("{:016x}", owner(it.log_id())), it)));
        }
    }
    let mut pairs = partitions.iter().zip(partitions.iter().skip(1));
    let (one, other) = pairs.find(|(one, other)| one.name() == other.name())?;
    Some([one, other].map(|it| (it.log_id().to_string(), it)))
}

/// Gives each topic's partitions the same settings, and makes a record that asks for just those.
/// There must be no [`rivals`].
pub fn recover_topics(partitions: &mut [RecoveredPartition]) -> anyhow::Result<RecoveredTopics> {
    let topic_of =
        |it: &RecoveredPartition| is_of_a_topic(it.log_id()).then(|| it.name().topic().to_owned());
    partitions.sort_by_cached_key(topic_of);
    let mut topics = RecoveredTopics::default();
    for own in partitions.chunk_by_mut(|one, other| topic_of(one) == topic_of(other)) {
        if let Some(name) = own.first().and_then(topic_of) {
            RecoveredPartition::merge_configs(own);
            (topics.add(&name, own)).with_context(|| format!("cannot recover topic {name}"))?;
        }
    }
    Ok(topics)
}

impl RecoveredTopics {
    fn add(&mut self, name: &str, partitions: &[RecoveredPartition]) -> anyhow::Result<()> {
        let first = partitions.first().context("it has no partition")?;
        let mut assignment = Vec::new();
        for partition in partitions {
            let index = partition.name().index();
            ensure!(index < PARTITIONS_MAX, "it has too many partitions");
            for missing in assignment.len() as u32..index {
                self.missing.push(PartitionName::new(name, missing)?);
            }
            assignment.resize(index as usize + 1, partition.replicas().to_vec());
        }
        let topic = Topic::owning(first.log_id(), assignment, settings_for(first.config())?);
        self.entries.push((key(name), topic.encode()?));
        Ok(())
    }
}

/// The controller gives every log what these resolve to, so they must leave nothing to a default.
fn settings_for(config: LogConfig) -> anyhow::Result<TopicSettings> {
    let defaults = Settings::default();
    let mut settings = TopicSettings::inheriting(&defaults);
    for ((name, value), (_, default)) in values(config)
        .into_iter()
        .zip(values(defaults.log_config()))
    {
        if value != default {
            settings.set(name, &value)?;
        }
    }
    ensure!(
        settings.resolve(1)?.log == config,
        "no topic can have the settings of its logs"
    );
    Ok(settings)
}

fn values(config: LogConfig) -> [(&'static str, String); 15] {
    let millis = |span: Duration| span.as_millis().to_string();
    let limit = |span: Option<Duration>| span.map_or("-1".into(), millis);
    let cleanup = match config.get_cleanup() {
        Cleanup::Delete => "delete",
        Cleanup::Compact => "compact",
        Cleanup::CompactAndDelete => "compact,delete",
    };
    let timestamps = match config.get_timestamp_type() {
        TimestampType::CreateTime => "CreateTime",
        TimestampType::LogAppendTime => "LogAppendTime",
    };
    let bytes = config.get_retention_bytes();
    [
        (
            "max.message.bytes",
            config.get_max_batch_bytes().to_string(),
        ),
        ("segment.bytes", config.get_segment_bytes().to_string()),
        ("segment.ms", millis(config.get_segment_age())),
        (
            "index.interval.bytes",
            config.get_index_interval_bytes().to_string(),
        ),
        ("cleanup.policy", cleanup.into()),
        ("retention.ms", limit(config.get_retention_time())),
        (
            "retention.bytes",
            bytes.map_or("-1".into(), |it| it.to_string()),
        ),
        (
            "delete.retention.ms",
            millis(config.get_tombstone_retention()),
        ),
        (
            "min.compaction.lag.ms",
            millis(config.get_min_compaction_lag()),
        ),
        (
            "max.compaction.lag.ms",
            limit(config.get_max_compaction_lag()),
        ),
        (
            "min.cleanable.dirty.ratio",
            config.get_min_dirty_ratio().to_string(),
        ),
        ("message.timestamp.type", timestamps.into()),
        (
            "message.timestamp.before.max.ms",
            limit(config.get_timestamp_before_max()),
        ),
        (
            "message.timestamp.after.max.ms",
            limit(config.get_timestamp_after_max()),
        ),
        (
            "producer.id.expiration.ms",
            millis(config.get_producer_expiry()),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_of_a_log_becomes_its_topics() {
        let millis = Duration::from_millis;
        let unusual = LogConfig::default()
            .max_batch_bytes(100)
            .segment_bytes(200)
            .segment_age(millis(3))
            .index_interval_bytes(4)
            .cleanup(Cleanup::CompactAndDelete)
            .retention_time(Some(millis(5)))
            .retention_bytes(Some(6))
            .tombstone_retention(millis(7))
            .min_compaction_lag(millis(8))
            .max_compaction_lag(Some(millis(9)))
            .min_dirty_ratio(0.123_457)
            .timestamp_type(TimestampType::LogAppendTime)
            .timestamp_before_max(Some(millis(10)))
            .timestamp_after_max(Some(millis(11)))
            .producer_expiry(millis(12));
        for config in [unusual, LogConfig::default()] {
            assert_eq!(
                settings_for(config).unwrap().resolve(3).unwrap().log,
                config
            );
        }
    }
}
