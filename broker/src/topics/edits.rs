//! Creating, growing, altering and deleting topics. Each is one swap, so any node can make it.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use strandline_engine::PartitionName;
use strandline_replicator::NodeId;
use strandline_replicator::store::{MetadataStore, Swap, SwapOutcome, Version};
use tokio::time::Instant;

use super::layout::{Layout, growth};
use super::record::{Topic, key};
use super::settling::Edited;
use super::{Topics, unknown_topic};
use crate::cluster::swap;
use crate::refusal::Refusal;
use crate::settings::TopicSettings;

pub type Alteration = Box<dyn Fn(&mut TopicSettings) -> Result<(), Refusal> + Send>;

pub enum Edit {
    Create(Layout, TopicSettings),
    /// To this many partitions. The new ones are placed as given, or else by us.
    Grow(usize, Option<Vec<Vec<NodeId>>>),
    /// To this many replicas.
    Widen(usize),
    Alter(Alteration),
    Delete,
}

impl Topics {
    /// Makes an edit, or with `is_trial` only says whether it could.
    pub async fn edit(
        self: &Arc<Self>,
        name: &str,
        edit: Edit,
        is_trial: bool,
    ) -> Result<Edited, Refusal> {
        PartitionName::new(name, 0)?;
        let (topics, name) = (self.clone(), name.to_owned());
        let call = move |store: &dyn MetadataStore| topics.swap_in(store, name, &edit, is_trial);
        self.store.call(call).await
    }

    /// The topic, which is created if it does not exist.
    /// Its partitions may take a moment more to appear.
    pub async fn ensure(
        self: &Arc<Self>,
        name: &str,
        layout: Layout,
        settings: TopicSettings,
    ) -> Result<Arc<Topic>, Refusal> {
        if let Some(topic) = self.get(name) {
            return Ok(topic);
        }
        match self.edit(name, Edit::Create(layout, settings), false).await {
            Ok(edited) => drop(
                self.settle(edited, Instant::now() + Duration::from_secs(1))
                    .await,
            ),
            Err(refusal) if refusal.is(ResponseError::TopicAlreadyExists) => {}
            Err(refusal) => return Err(refusal),
        }
        let unseen = || Refusal::new(ResponseError::LeaderNotAvailable, "the topic is new");
        self.get(name).ok_or_else(unseen)
    }

    pub(super) fn swap_in(
        &self,
        store: &dyn MetadataStore,
        name: String,
        edit: &Edit,
        is_trial: bool,
    ) -> Result<Edited, Refusal> {
        // A conflict means that another edit was made, so this is no endless loop.
        loop {
            let (current, expected) = Topic::read(store, &name)?.unzip();
            let former_count = current.as_ref().map_or(0, Topic::partition_count);
            let next = self.edited(&name, current, edit)?;
            if let Some(next) = &next {
                (next.settings).resolve(next.replica_count())?;
            }
            let (version, partition_count) = if is_trial {
                (Version::default(), 0)
            } else {
                let write = match (&next, expected) {
                    (Some(next), _) => Swap::put(key(&name), expected, next.encode()?),
                    (None, expected) => Swap::delete(key(&name), expected.unwrap_or_default()),
                };
                let SwapOutcome::Applied(version) = swap(store, write)? else {
                    continue;
                };
                (
                    version,
                    next.map_or(former_count, |next| next.partition_count()),
                )
            };
            return Ok(Edited {
                name,
                version,
                partition_count,
            });
        }
    }

    fn edited(
        &self,
        name: &str,
        current: Option<Topic>,
        edit: &Edit,
    ) -> Result<Option<Topic>, Refusal> {
        match (current, edit) {
            (None, Edit::Create(layout, settings)) => {
                let mut topic = Topic::new(Vec::new(), settings.clone());
                self.add_partitions(name, &mut topic, layout)?;
                Ok(Some(topic))
            }
            (Some(_), Edit::Create(..)) => Err(Refusal::new(
                ResponseError::TopicAlreadyExists,
                format!("topic '{name}' already exists"),
            )),
            (None, _) => Err(unknown_topic(name)),
            (Some(mut topic), Edit::Grow(count, given)) => {
                let layout = growth(&topic, *count, given.clone())?;
                self.add_partitions(name, &mut topic, &layout)?;
                Ok(Some(topic))
            }
            (Some(mut topic), Edit::Widen(replicas)) => {
                (self.add_replicas(&mut topic, *replicas)).map(|()| Some(topic))
            }
            (Some(mut topic), Edit::Alter(alter)) => {
                alter(&mut topic.settings).map(|()| Some(topic))
            }
            (Some(_), Edit::Delete) => Ok(None),
        }
    }
}
