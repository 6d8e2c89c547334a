//! A group that the ACLs have let a request reach.

use std::collections::BTreeSet;

use strandline_engine::{LogId, PartitionName};
use strandline_replicator::Partition;
use uuid::Uuid;

use crate::broker::Broker;
use crate::error::ApiError;
use crate::groups::{Outcome, ShardHandle};

/// It need not exist.
pub struct GrantedGroup<'a, 'i> {
    broker: &'a Broker,
    id: &'i str,
}

impl<'a, 'i> GrantedGroup<'a, 'i> {
    pub(super) fn new(broker: &'a Broker, id: &'i str) -> Self {
        Self { broker, id }
    }

    pub fn shard(&self) -> Outcome<ShardHandle> {
        self.broker.groups().shard_of(self.id)
    }

    /// The partition whose leader coordinates it.
    pub async fn partition(&self) -> Result<Partition, ApiError> {
        self.broker.groups().partition_of(self.id).await
    }

    /// Of the logs that it has offsets for, those that are proven to be deleted.
    pub async fn deleted(
        &self,
        logs: BTreeSet<(PartitionName, LogId)>,
    ) -> Outcome<BTreeSet<LogId>> {
        self.broker.groups().deleted(logs).await
    }

    /// That of a topic in its assignment. The caller must still ask whether the client may know of it.
    pub fn topic_name(&self, id: Uuid) -> Option<String> {
        Some(self.broker.topics().by_id(id).ok()?.0)
    }
}
