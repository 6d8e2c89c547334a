//! Makes topics again from their partitions, after the store or one topic's key was lost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use strandline_engine::{Cleanup, LogConfig, PartitionName, TimestampType};
use strandline_replicator::{NodeId, Partition, RecoveredPartition};

use super::is_internal;
use super::topic::{Topic, TopicEntry, is_of_a_topic, key, owner};
use crate::backup::{SavedTopic, Topics};
use crate::settings::{ClusterDefaults, NodeDefaults, TopicSettings};

/// More than a topic's record has room for.
const PARTITIONS_MAX: u32 = 1 << 20;

#[derive(Default)]
pub struct RecoveredTopics {
    /// The key and the value of each.
    pub entries: Vec<(String, Bytes)>,
    /// The partitions that a topic is known to have had, and of which there is no log.
    pub missing: Vec<PartitionName>,
    /// The topics that were saved, and of which there is no log at all.
    pub lost: BTreeSet<String>,
    /// The topics that have logs, and were not saved.
    pub unsaved: Vec<String>,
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

/// Gives each topic's partitions the same settings, and makes a record that asks for just those, and
/// for any that are `saved`. There must be no [`rivals`].
pub fn recover_topics(
    partitions: &mut [RecoveredPartition],
    saved: &Topics,
) -> anyhow::Result<RecoveredTopics> {
    let topic_of =
        |it: &RecoveredPartition| is_of_a_topic(it.log_id()).then(|| it.name().topic().to_owned());
    partitions.sort_by_cached_key(topic_of);
    let mut topics = RecoveredTopics {
        lost: saved.keys().cloned().collect(),
        ..RecoveredTopics::default()
    };
    for own in partitions.chunk_by_mut(|one, other| topic_of(one) == topic_of(other)) {
        if let Some(name) = own.first().and_then(topic_of) {
            RecoveredPartition::merge_configs(own);
            if !topics.lost.remove(&name) {
                topics.unsaved.push(name.clone());
            }
            (topics.add(&name, own, &saved.get(&name).cloned().unwrap_or_default()))
                .with_context(|| format!("cannot recover topic {name}"))?;
        }
    }
    Ok(topics)
}

impl RecoveredTopics {
    fn add(
        &mut self,
        name: &str,
        partitions: &[RecoveredPartition],
        saved: &SavedTopic,
    ) -> anyhow::Result<()> {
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
        ensure!(
            saved.partitions <= PARTITIONS_MAX as usize,
            "it has too many partitions"
        );
        for missing in assignment.len()..saved.partitions {
            self.missing.push(PartitionName::new(name, missing as u32)?);
            assignment.push(partitions[missing % partitions.len()].replicas().to_vec());
        }
        let mut settings = settings_for(first.config())?;
        for (setting, value) in &saved.settings {
            settings.set(setting, value)?;
        }
        let mut topic = Topic::owning(first.log_id(), assignment, settings);
        topic.gains_replicas = is_internal(name);
        self.entries
            .push((key(name), TopicEntry::of(topic).encode()?));
        Ok(())
    }
}

/// The topic that the first of `partitions`, which are in order, was made for.
pub fn restore_topic(
    partitions: &[Partition],
    defaults: &ClusterDefaults,
) -> anyhow::Result<Topic> {
    let first = partitions.first().context("it has no partition")?;
    let (log, status) = (first.log_id(), first.status()?);
    let mut assignment = Vec::new();
    for partition in partitions
        .iter()
        .filter(|it| owner(it.log_id()) == owner(log))
    {
        let index = partition.name().index();
        ensure!(index < PARTITIONS_MAX, "it has too many partitions");
        assignment.resize(index as usize + 1, partition.status()?.replicas);
    }
    let mut settings = settings_for(status.config)?;
    let replicas = status.replicas.len();
    let by_default = settings.resolve(defaults, replicas)?;
    if by_default.unclean_elections != status.unclean_elections {
        let allowed = status.unclean_elections.to_string();
        settings.set("unclean.leader.election.enable", &allowed)?;
    }
    if by_default.min_isr as usize != status.min_isr {
        settings.set("min.insync.replicas", &status.min_isr.to_string())?;
    }
    let mut topic = Topic::owning(log, assignment, settings);
    topic.gains_replicas = is_internal(first.name().topic());
    Ok(topic)
}

/// A log does not say which of its settings the topic had chosen. All become the topic's own, as a
/// default could later remove what the topic was meant to keep.
fn settings_for(config: LogConfig) -> anyhow::Result<TopicSettings> {
    let mut settings = TopicSettings::default();
    for (name, value) in values(config) {
        settings.set(name, &value)?;
    }
    let defaults = ClusterDefaults::new((NodeId::new(0), NodeDefaults::default()), []);
    ensure!(
        settings.resolve(&defaults, 1)?.log == config.replaces_deleted(false),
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
    use crate::settings::Settings;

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
        let (hasty, _) = Settings::load(None, &["log.retention.ms=1".into()]).unwrap();
        let defaults = ClusterDefaults::new((NodeId::new(1), hasty.topic_defaults()), []);
        for config in [
            unusual,
            LogConfig::default(),
            Settings::default().log_config(),
        ] {
            let resolved = settings_for(config).unwrap().resolve(&defaults, 3);
            assert_eq!(resolved.unwrap().log, config);
        }
    }
}
