//! A partition as a rebuild finds it.

use strandline_engine::{Cleanup, LogConfig, LogId, PartitionName};

use super::{Result, refused};
use crate::protocol::{NodeId, PartitionState};
use crate::wire::Item;

/// A partition that a [`Rebuild`](super::Rebuild) has found. Its min ISR is a majority, and its
/// next epoch lies far past any in its logs.
#[derive(Clone, Debug)]
pub struct RecoveredPartition {
    name: PartitionName,
    pub(super) record: PartitionState,
    damaged: Vec<NodeId>,
    is_config_merged: bool,
}

impl RecoveredPartition {
    pub(super) fn of(
        (name, log_id): (PartitionName, LogId),
        items: Vec<Item>,
        turn: usize,
    ) -> Result<Self> {
        let configs = || items.iter().map(|item| LogConfig::from(item.config));
        let config = configs().reduce(keeping_more).unwrap_or_default();
        let is_config_merged = configs().any(|own| own != config);
        let damaged = items.iter().filter(|item| !item.is_usable);
        let damaged = damaged.map(|item| item.node).collect();
        let logs = (items.iter().map(|item| (item.node, item.found()))).collect();
        let random = &mut fastrand::Rng::new();
        let record = PartitionState::recovered((log_id, config), &logs, turn, random);
        Ok(Self {
            record: record.map_err(|refusal| refused(format!("{name}: {refusal}")))?,
            name,
            damaged,
            is_config_merged,
        })
    }

    /// Its name.
    pub fn name(&self) -> &PartitionName {
        &self.name
    }

    /// The id that its logs share.
    pub fn log_id(&self) -> LogId {
        self.record.log_id
    }

    /// The nodes that hold a log of it, the preferred leader first, and then those added.
    pub fn replicas(&self) -> &[NodeId] {
        &self.record.replicas
    }

    /// Adds a replica outside the ISR, which will copy the log. It counts towards the min ISR.
    pub fn add_replica(&mut self, node: NodeId) -> Result<()> {
        let mut record = self.record.clone();
        record.replicas.push(node);
        (record.check()).map_err(|why| refused(format!("{}: {why}", self.name)))?;
        self.record = record;
        Ok(())
    }

    /// The nodes whose logs of it are damaged. Such a log is in the ISR only if there is no other.
    pub fn damaged(&self) -> &[NodeId] {
        &self.damaged
    }

    /// Whether one of its logs is sure to hold all that any has committed. If not, it has no
    /// leader until an election is [forced](crate::Partition::force_election).
    pub fn has_candidate(&self) -> bool {
        !self.record.isr.is_empty()
    }

    /// Whether `node` is in its ISR.
    pub fn is_electable(&self, node: NodeId) -> bool {
        self.record.is_complete(node)
    }

    /// The settings of its logs.
    pub fn config(&self) -> LogConfig {
        self.record.config
    }

    /// Whether its logs had different settings. Nothing tells which are the later, so it has
    /// settings that remove only what all of them would.
    pub fn is_config_merged(&self) -> bool {
        self.is_config_merged
    }

    /// Merges the settings of `partitions` in the same way, as for those of one topic.
    pub fn merge_configs(partitions: &mut [Self]) {
        let merged = partitions.iter().map(Self::config).reduce(keeping_more);
        let merged = merged.unwrap_or_default();
        for partition in partitions {
            partition.is_config_merged |= partition.record.config != merged;
            partition.record.config = merged;
        }
    }
}

fn keeping_more(one: LogConfig, other: LogConfig) -> LogConfig {
    fn looser<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
        Some(one?.max(other?))
    }
    let merged = one
        .retention_time(looser(one.get_retention_time(), other.get_retention_time()))
        .retention_bytes(looser(
            one.get_retention_bytes(),
            other.get_retention_bytes(),
        ))
        .max_compaction_lag(looser(
            one.get_max_compaction_lag(),
            other.get_max_compaction_lag(),
        ))
        .min_compaction_lag(
            one.get_min_compaction_lag()
                .max(other.get_min_compaction_lag()),
        )
        .tombstone_retention(
            one.get_tombstone_retention()
                .max(other.get_tombstone_retention()),
        )
        .producer_expiry(one.get_producer_expiry().max(other.get_producer_expiry()))
        .replaces_deleted(one.get_replaces_deleted() || other.get_replaces_deleted())
        .max_batch_bytes(one.get_max_batch_bytes().max(other.get_max_batch_bytes()));
    let both = |does: fn(Cleanup) -> bool| does(one.get_cleanup()) && does(other.get_cleanup());
    match (both(Cleanup::compacts), both(Cleanup::deletes)) {
        (true, true) => merged,
        (true, false) => merged.cleanup(Cleanup::Compact),
        (false, true) => merged.cleanup(Cleanup::Delete),
        (false, false) => {
            (merged.cleanup(Cleanup::Delete).retention_time(None)).retention_bytes(None)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn merged_settings_remove_only_what_both_would() {
        let (all, days) = (LogConfig::default(), |n: u64| {
            Some(Duration::from_secs(n * 86_400))
        });
        let (day, week) = (all.retention_time(days(1)), all.retention_time(days(7)));
        let compact = day.cleanup(Cleanup::Compact);
        for (one, other, merged) in [
            (day, day, day),
            (day, week, week),
            (day, all.retention_bytes(Some(1)), all),
            (compact, day, all),
            (compact, day.cleanup(Cleanup::CompactAndDelete), compact),
            (week, day.cleanup(Cleanup::CompactAndDelete), week),
        ] {
            assert_eq!(keeping_more(one, other), merged);
            assert_eq!(keeping_more(other, one), merged);
        }
    }
}
