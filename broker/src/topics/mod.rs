//! Kafka's topics, on top of the replicator's partitions.

mod catalog;
mod controller;
mod deleted;
mod edits;
mod layout;
mod placement;
mod record;
mod recovered;
mod settling;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use kafka_protocol::ResponseError;
use strandline_engine::PartitionName;
use strandline_replicator::{Partition, Replicator};

use self::catalog::Catalog;
pub use self::edits::Edit;
pub use self::layout::Layout;
pub use self::record::Topic;
pub use self::recovered::{RecoveredTopics, recover_topics, rivals};
use crate::cluster::Store;
use crate::refusal::Refusal;
use crate::settings::Settings;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The cluster's topics, as one node sees and changes them.
pub struct Topics {
    replicator: Replicator,
    store: Store,
    settings: Arc<Settings>,
    catalog: Arc<Catalog>,
}

impl Topics {
    /// Reads the topics, and starts two threads that end soon after this is dropped. Blocks.
    pub fn start(
        replicator: Replicator,
        store: Store,
        settings: Arc<Settings>,
    ) -> anyhow::Result<Arc<Self>> {
        let catalog = Arc::new(Catalog::default());
        catalog.load(store.blocking())?;
        let followed = Arc::downgrade(&catalog);
        let topics = Arc::new(Self {
            replicator,
            store: store.clone(),
            settings,
            catalog,
        });
        let controlled = Arc::downgrade(&topics);
        let named = |name: &str| thread::Builder::new().name(name.into());
        named("topic-watch").spawn(move || Catalog::follow(&followed, store.blocking()))?;
        named("topic-control").spawn(move || controller::run(&controlled))?;
        Ok(topics)
    }

    pub fn get(&self, name: &str) -> Option<Arc<Topic>> {
        self.catalog.get(name)
    }

    pub fn all(&self) -> BTreeMap<String, Arc<Topic>> {
        self.catalog.all()
    }

    /// A partition of the topic that has this name now, and never one left by an earlier topic.
    pub fn partition(&self, name: &str, index: i32) -> Result<Partition, Refusal> {
        let topic = self.get(name).ok_or_else(|| unknown_topic(name))?;
        self.partition_of(&topic, name, index).ok_or_else(|| {
            let message = format!("topic '{name}' has no partition {index}");
            Refusal::new(ResponseError::UnknownTopicOrPartition, message)
        })
    }

    pub fn partition_of(&self, topic: &Topic, name: &str, index: i32) -> Option<Partition> {
        let name = PartitionName::new(name, index.try_into().ok()?).ok()?;
        let partition = self.replicator.partition(&name).ok()?;
        topic.owns(partition.log_id()).then_some(partition)
    }
}

/// Whether only the broker may create, write, resize or delete the topic.
pub fn is_internal(name: &str) -> bool {
    name == OFFSETS_TOPIC
}

pub fn refuse_if_internal(name: &str) -> Result<(), Refusal> {
    match is_internal(name) {
        true => Err(Refusal::new(
            ResponseError::InvalidTopicException,
            format!("topic '{name}' is the broker's own"),
        )),
        false => Ok(()),
    }
}

pub fn unknown_topic(name: &str) -> Refusal {
    let message = format!("there is no topic '{name:.249}'");
    Refusal::new(ResponseError::UnknownTopicOrPartition, message)
}
