//! A topic that the ACLs have let a request reach.

use std::sync::Arc;

use strandline_engine::{LogId, PartitionName};
use strandline_replicator::Partition;
use tokio::time::Instant;
use uuid::Uuid;

use crate::broker::Broker;
use crate::error::ApiError;
use crate::metrics::Direction;
use crate::settings::{BatchRules, Described};
use crate::topics::{Edit, Edited, Topic};

/// A topic as a request names it: by its name in earlier versions, and by its id in later ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicKey {
    Name(Arc<str>),
    Id(Uuid),
}

/// It is as it was when it was granted, and need not exist.
pub struct GrantedTopic<'a> {
    broker: &'a Broker,
    name: String,
    topic: Result<Arc<Topic>, ApiError>,
}

impl TopicKey {
    /// It keeps no frame alive.
    pub fn new(uses_ids: bool, name: &str, id: Uuid) -> Self {
        match uses_ids {
            true => Self::Id(id),
            false => Self::Name(name.into()),
        }
    }

    /// The name and the id of a reply, of which its version has one.
    pub fn fields(&self) -> (&str, Uuid) {
        match self {
            Self::Name(name) => (name, Uuid::nil()),
            &Self::Id(id) => ("", id),
        }
    }
}

impl<'a> GrantedTopic<'a> {
    pub(super) fn named(broker: &'a Broker, name: &str) -> Self {
        let (topic, name) = (broker.topics().find(name), name.to_owned());
        Self {
            broker,
            name,
            topic,
        }
    }

    pub(super) fn with_id(broker: &'a Broker, id: Uuid) -> Option<Self> {
        let (name, topic) = broker.topics().by_id(id).ok()?;
        Some(Self::found(broker, name, topic))
    }

    pub(super) fn found(broker: &'a Broker, name: String, topic: Arc<Topic>) -> Self {
        let topic = Ok(topic);
        Self {
            broker,
            name,
            topic,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The topic, or why it cannot be served.
    pub fn get(&self) -> Result<&Topic, ApiError> {
        self.topic.as_deref().map_err(Clone::clone)
    }

    /// The same, but for a name that no topic can have, it says that.
    pub fn get_valid(&self) -> Result<&Topic, ApiError> {
        PartitionName::new(&self.name, 0)?;
        self.get()
    }

    /// Looks it up again.
    pub fn refresh(&mut self) {
        self.topic = self.broker.topics().find(&self.name);
    }

    pub fn partition(&self, index: i32) -> Result<Partition, ApiError> {
        self.broker
            .topics()
            .partition_of(self.get()?, &self.name, index)
    }

    pub fn partition_name(&self, index: i32) -> Option<PartitionName> {
        PartitionName::new(&self.name, index.try_into().ok()?).ok()
    }

    /// For offsets, which a partition that no broker made can have too.
    pub fn log(&self, index: i32) -> Option<(PartitionName, LogId)> {
        let name = self.partition_name(index)?;
        self.broker.groups().log_id(&name).map(|id| (name, id))
    }

    pub fn batch_rules(&self) -> Result<BatchRules, ApiError> {
        Ok(self.broker.topics().batch_rules(self.get()?))
    }

    /// The settings in force for `topic`, which is what this one is or is about to be.
    pub fn describe(&self, topic: &Topic) -> Result<Vec<Described>, ApiError> {
        Ok(topic
            .settings
            .describe(&self.broker.topics().defaults()?, topic.replica_count()))
    }

    pub async fn edit(&self, edit: Edit, is_trial: bool) -> Result<Edited, ApiError> {
        self.broker.topics().edit(&self.name, edit, is_trial).await
    }

    pub async fn settle(&self, edited: Edited, deadline: Instant) -> Result<(), ApiError> {
        self.broker.topics().settle(edited, deadline).await
    }

    pub fn count_records(&self, direction: Direction, bytes: usize) {
        let exists = |name: &str| self.broker.topics().get(name).is_some();
        if bytes > 0 && self.topic.is_ok() {
            self.broker
                .metrics()
                .count_records(&self.name, direction, bytes, exists);
        }
    }
}
