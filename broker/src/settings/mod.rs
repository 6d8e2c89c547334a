//! The broker's settings and each topic's, by Kafka's names.

mod defaults;
mod dynamic;
mod error;
mod etcd;
mod file;
mod ignored;
mod inert;
mod kind;
mod listeners;
mod load;
mod pem;
mod properties;
mod secrets;
mod ssl;
mod table;
#[cfg(test)]
mod tests;
mod topic;
mod value;

use std::time::Duration;

use strandline_engine::{Batch, LogConfig};

pub use defaults::{ClusterDefaults, NodeDefaults};
pub use dynamic::DynamicSettings;
pub use error::SettingsError;
pub use etcd::EtcdOptions;
pub use kind::Kind;
pub use listeners::Address;
pub(crate) use pem::{Authorities, Identity, PemFile, crypto_provider};
pub use secrets::mentions_secret;
pub use ssl::ClientAuth;
pub use table::Settings;
use table::TABLE;
pub use topic::{BatchRules, Described, Resolved, Source, TopicSettings};

impl Settings {
    /// The rack of the node that is `index`th in this process, from 0.
    pub fn rack(&self, index: usize) -> Option<&str> {
        let in_turn = self.node_racks.iter().cycle().nth(index);
        in_turn.or(self.broker_rack.as_ref()).map(String::as_str)
    }

    /// How soon leadership returns to a partition's first replica, if it does.
    pub fn preferred_leader_delay(&self) -> Option<Duration> {
        (self.auto_leader_rebalance).then_some(self.leader_rebalance_delay)
    }

    /// The settings of a log whose topic overrides nothing.
    pub fn log_config(&self) -> LogConfig {
        LogConfig::default()
            .max_batch_bytes(self.max_batch_bytes.min(Batch::SIZE_MAX as u32))
            .segment_bytes(self.segment_bytes)
            .segment_age(self.segment_age)
            .index_interval_bytes(self.index_interval_bytes)
            .cleanup(self.cleanup)
            .retention_time(self.retention_time)
            .retention_bytes(self.retention_bytes)
            .tombstone_retention(self.tombstone_retention)
            .min_compaction_lag(self.min_compaction_lag)
            .max_compaction_lag(self.max_compaction_lag)
            .min_dirty_ratio(self.min_dirty_ratio)
            .timestamp_type(self.timestamp_type)
            .timestamp_before_max(self.timestamp_before_max)
            .timestamp_after_max(self.timestamp_after_max)
            .producer_expiry(self.producer_expiry)
    }

    /// The defaults that this node was given for topics.
    pub fn topic_defaults(&self) -> NodeDefaults {
        let given = TABLE.iter().filter_map(|row| {
            Some((
                row.topic_name?.to_owned(),
                self.given.get(row.name)?.clone(),
            ))
        });
        NodeDefaults::new(given.collect())
    }

    /// Every setting of the broker.
    pub fn describe(&self) -> Vec<Described> {
        let described = TABLE.iter().map(|row| {
            let (value, source) = match self.given.get(row.name) {
                Some(value) => (value.as_str(), Source::Broker),
                None => (row.default, Source::Default),
            };
            Described {
                name: row.name,
                value: (!value.is_empty()).then(|| value.to_owned()),
                source,
                kind: row.kind,
                is_writable: row.topic_name.is_some(),
                meaning: row.meaning,
            }
        });
        described.collect()
    }

    fn has_crossed_compaction_lags(&self) -> bool {
        (self.max_compaction_lag).is_some_and(|max| max < self.min_compaction_lag)
    }
}
