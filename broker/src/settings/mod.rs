//! The broker's settings and each topic's, by Kafka's names.

mod access;
mod address;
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
mod principal_rules;
mod properties;
mod ssl;
mod table;
#[cfg(test)]
mod tests;
mod topic;
mod value;

use std::time::Duration;

use strandline_engine::{Batch, LogConfig};

pub use access::{Mechanism, Scram};
pub use address::Address;
pub(crate) use address::NamedAddress;
pub use defaults::{ClusterDefaults, NodeDefaults};
pub use dynamic::DynamicSettings;
pub use error::SettingsError;
pub use etcd::{ConfigurableEtcd, EtcdOptions};
pub(crate) use file::password;
pub use kind::Kind;
pub use listeners::ListenerSettings;
use listeners::Listeners;
pub(crate) use listeners::Protocol;
pub(crate) use pem::{Authorities, ClientFiles, Identity, PemFile, crypto_provider, subject};
pub use ssl::ClientAuth;
pub(crate) use ssl::TlsSettings;
pub use table::Settings;
use table::TABLE;
pub use topic::{BatchRules, Described, Resolved, Source, TopicSettings};

impl Settings {
    /// What it says about listeners.
    pub fn listeners(&self) -> Listeners<'_> {
        Listeners(self)
    }

    /// The names of all the settings that give a PEM file.
    pub(crate) fn pem_settings(&self) -> Vec<String> {
        let own = self.listener_overrides.iter().flat_map(|(listener, own)| {
            own.iter().map(|(name, value)| {
                (
                    format!("listener.name.{}.{name}", listener.to_lowercase()),
                    value,
                )
            })
        });
        let all = self
            .given
            .iter()
            .map(|(&name, value)| (name.to_owned(), value))
            .chain(own);
        all.filter(|(name, value)| name.ends_with(".location") && !value.is_empty())
            .map(|it| it.0)
            .collect()
    }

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
