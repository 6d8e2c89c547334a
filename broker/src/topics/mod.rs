//! Kafka's topics, on top of the replicator's partitions.

mod assignment;
mod catalog;
mod controller;
mod deleted;
mod editor;
mod layout;
mod placement;
mod recovered;
mod source;
mod steps;
mod topic;
mod work_queue;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use strandline_engine::{LogId, PartitionName};
use strandline_replicator::store::{MetadataStore, StoreError, Version};
use strandline_replicator::{NodeId, Partition, Replicator};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use self::catalog::Catalog;
use self::controller::Controller;
use self::editor::{Deletion, Editor};
pub use self::editor::{Edit, Edited};
pub use self::layout::{DEFAULT_REPLICAS, Layout, check_replicas};
pub use self::recovered::{RecoveredTopics, recover_topics, rivals};
use self::steps::{Step, find, steps};
pub use self::topic::{TOPICS_PREFIX, Topic, TopicEntry};
use crate::access::AccessImage;
use crate::access::Authorizer;
use crate::cluster::{Duty, Store};
use crate::error::ApiError;
use crate::groups::TopicSource;
use crate::settings::{BatchRules, ClusterDefaults, DynamicSettings, Settings, TopicSettings};
use crate::supervisor::Supervisor;
use crate::waiting::command_line;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// How many partitions [`Topics::settle`] looks at before other tasks get a turn.
const STRIDE: usize = 64;

/// The cluster's topics, as one node sees and changes them.
pub struct Topics {
    replicator: Replicator,
    store: Store,
    catalog: Arc<Catalog>,
    editor: Editor,
}

impl Topics {
    /// Reads the topics, and starts three threads that end soon after this is dropped. Blocks.
    pub fn start(
        replicator: Replicator,
        store: Store,
        settings: Arc<Settings>,
        supervisor: &Supervisor,
    ) -> anyhow::Result<Arc<Self>> {
        let catalog = Arc::new(Catalog::new(replicator.id(), settings.topic_defaults()));
        let (events, told) = (replicator.events(), Arc::downgrade(&catalog));
        catalog.load(store.blocking())?;
        supervisor.spawn_thread("topic-events", move || {
            Catalog::follow_events(&told, events)
        })?;
        let controller = Controller::new(
            replicator.clone(),
            store.clone(),
            settings.clone(),
            catalog.clone(),
        );
        let (followed, watched) = (Arc::downgrade(&catalog), store.clone());
        let follow = move || Catalog::follow(&followed, watched.blocking());
        supervisor.spawn_thread("topic-watch", follow)?;
        supervisor.spawn_thread("topic-control", move || controller.run())?;
        Ok(Arc::new(Self {
            editor: Editor::new(replicator.clone(), settings, catalog.clone()),
            replicator,
            store,
            catalog,
        }))
    }

    pub fn get(&self, name: &str) -> Option<Arc<Topic>> {
        self.catalog.get(name)
    }

    /// The topic, or why it cannot be served.
    pub fn find(&self, name: &str) -> Result<Arc<Topic>, ApiError> {
        if let Some(topic) = self.get(name) {
            return Ok(topic);
        }
        // Clients keep their records and positions through this error, and not through the other.
        let unavailable = |why: String| ApiError::new(ResponseError::LeaderNotAvailable, why);
        let entry = (self.catalog.entry(name)).map_err(|error| unavailable(error.to_string()))?;
        match find(&self.replicator, name, 0..1).pop() {
            Some((_, Some(first))) if entry.has_lost(first.log_id()) => {
                Err(unavailable(steps::explain_lost(name, false)))
            }
            _ => Err(unknown_topic(name)),
        }
    }

    /// The topic that has this id, with its name.
    pub fn by_id(&self, id: Uuid) -> Result<(String, Arc<Topic>), ApiError> {
        self.catalog.by_id(id).ok_or_else(|| unknown_topic_id(id))
    }

    pub fn all(&self) -> BTreeMap<String, Arc<Topic>> {
        self.catalog.all()
    }

    pub fn defaults(&self) -> Result<ClusterDefaults, StoreError> {
        self.catalog.defaults()
    }

    pub fn dynamic(&self) -> Result<DynamicSettings, StoreError> {
        self.catalog.dynamic()
    }

    pub fn batch_rules(&self, topic: &Topic) -> BatchRules {
        topic
            .settings
            .batch_rules(self.catalog.default_batch_rules())
    }

    /// That of each node that has ever started, and is not forgotten.
    pub fn duties(&self) -> BTreeMap<NodeId, Duty> {
        self.catalog.duties()
    }

    /// The same watch keeps it, so [`follow_to`](Self::follow_to) waits for it too.
    pub fn access(&self) -> &Arc<AccessImage> {
        self.catalog.access()
    }

    pub fn source(&self, authorizer: Arc<Authorizer>) -> Arc<dyn TopicSource> {
        Arc::new(source::AuthorizedTopics::new(
            self.catalog.clone(),
            authorizer,
        ))
    }

    /// Resolves at the first change, after this call, of a topic, a setting, a node or a partition.
    pub fn changed(&self) -> impl Future<Output = ()> {
        self.catalog.changed()
    }

    /// Resolves once this node has seen a write to the store.
    pub async fn follow_to(&self, version: Version) {
        while let changed = self.changed()
            && self.catalog.followed() < version
        {
            changed.await;
        }
    }

    /// A partition of the topic that has this name now, and never one left by an earlier topic.
    pub fn partition(&self, name: &str, index: i32) -> Result<Partition, ApiError> {
        self.partition_of(&*self.find(name)?, name, index)
    }

    pub fn partition_of(
        &self,
        topic: &Topic,
        name: &str,
        index: i32,
    ) -> Result<Partition, ApiError> {
        let found = index.try_into().ok().and_then(|index| {
            let partition = self
                .replicator
                .partition(&PartitionName::new(name, index).ok()?);
            partition.ok().filter(|it| topic.owns(it.log_id()))
        });
        found.ok_or_else(|| {
            let message = format!("topic '{name}' has no partition {index}");
            ApiError::new(ResponseError::UnknownTopicOrPartition, message)
        })
    }

    /// Makes an edit, or with `is_trial` only says whether it could.
    pub async fn edit(&self, name: &str, edit: Edit, is_trial: bool) -> Result<Edited, ApiError> {
        PartitionName::new(name, 0)?;
        let (editor, name) = (self.editor.clone(), name.to_owned());
        let call = move |store: &dyn MetadataStore| editor.apply(store, &name, &edit, is_trial);
        self.store.call(call).await
    }

    /// The topic, which is created if it does not exist.
    /// Its partitions may take a moment more to appear.
    pub async fn ensure(
        &self,
        name: &str,
        layout: Layout,
        settings: TopicSettings,
    ) -> Result<Arc<Topic>, ApiError> {
        if let Some(topic) = self.get(name) {
            return Ok(topic);
        }
        match self.edit(name, Edit::Create(layout, settings), false).await {
            Ok(edited) => drop(
                self.settle(edited, Instant::now() + Duration::from_secs(1))
                    .await,
            ),
            Err(error) if error.is(ResponseError::TopicAlreadyExists) => {}
            Err(error) => return Err(error),
        }
        let unseen = || ApiError::new(ResponseError::LeaderNotAvailable, "the topic is new");
        self.get(name).ok_or_else(unseen)
    }

    /// Waits until this node sees the edit carried out. A failure does not undo it.
    pub async fn settle(&self, edited: Edited, deadline: Instant) -> Result<(), ApiError> {
        let settled = async {
            let mut next = 0;
            while next < edited.partition_count {
                let changed = self.changed();
                if self.is_settled(&edited, next)? {
                    next += STRIDE;
                    tokio::task::coop::consume_budget().await;
                } else {
                    changed.await;
                }
            }
            match edited.deletion {
                Some(deletion) => self.confirm_deletion(&edited.name, deletion).await,
                None => Ok(()),
            }
        };
        timeout_at(deadline, settled).await.unwrap_or_else(|_| {
            let message = "the change is recorded, but has not reached every partition yet; \
                if that lasts, the log of the running node with the lowest id says why";
            Err(ApiError::new(ResponseError::RequestTimedOut, message))
        })
    }

    /// Waits until no node serves the records. So does a repeated request, as a client takes
    /// "unknown topic" for the success of its first.
    async fn confirm_deletion(&self, name: &str, deletion: Deletion) -> Result<(), ApiError> {
        let Deletion { entry, is_repeated } = deletion;
        let (replicator, topic) = (self.replicator.clone(), name.to_owned());
        let deleted = self.store.call(move |store| {
            replicator.wait_until_deleted(store, &topic, |log| entry.is_deleted(log))
        });
        deleted.await?.timeout(Duration::MAX).await?;
        match is_repeated {
            true => Err(unknown_topic(name)),
            false => Ok(()),
        }
    }

    /// Judges one stride of partitions.
    fn is_settled(&self, edited: &Edited, first: usize) -> Result<bool, ApiError> {
        if self.catalog.followed() < edited.version {
            return Ok(false);
        }
        let indexes = first..edited.partition_count.min(first + STRIDE);
        let found = find(&self.replicator, &edited.name, indexes);
        let mut statuses = (found.iter()).filter_map(|(_, found)| found.as_ref()?.status().ok());
        let (entry, defaults) = (self.catalog.entry(&edited.name)?, self.defaults()?);
        match steps(&found, &entry, &defaults).next() {
            // They belong to a later edit, which the catalog has yet to show.
            Some(Step::Obstructed(..)) if entry.topic().is_none() => Ok(false),
            Some(Step::Obstructed(partition, why)) => Err(ApiError::new(
                ResponseError::PolicyViolation,
                format!("the change is recorded, but cannot reach {partition}: {why}"),
            )),
            Some(_) => Ok(false),
            None => Ok(statuses.all(|status| status.epoch.is_some())),
        }
    }

    /// Those of `logs`, each with the name that it once had, that are proven to be deleted.
    ///
    /// This node's view proves nothing, as it may not have come to a log's creation yet.
    pub async fn deleted(
        &self,
        logs: BTreeSet<(PartitionName, LogId)>,
    ) -> Result<BTreeSet<LogId>, StoreError> {
        if logs.is_empty() {
            return Ok(BTreeSet::new());
        }
        let replicator = self.replicator.clone();
        let seen = move |name: &PartitionName| Some(replicator.partition(name).ok()?.log_id());
        (self
            .store
            .call(move |store| deleted::deleted(store, &logs, seen)))
        .await
    }
}

impl Drop for Topics {
    fn drop(&mut self) {
        self.catalog.work().push(|work| work.is_closed = true);
    }
}

/// Whether only the broker may create, write, resize or delete the topic.
pub fn is_internal(name: &str) -> bool {
    name == OFFSETS_TOPIC
}

pub fn refuse_if_internal(name: &str) -> Result<(), ApiError> {
    match is_internal(name) {
        true => Err(ApiError::new(
            ResponseError::InvalidTopicException,
            format!("topic '{name}' is the broker's own"),
        )),
        false => Ok(()),
    }
}

pub fn unknown_topic(name: &str) -> ApiError {
    let message = format!("there is no topic '{name:.249}'");
    ApiError::new(ResponseError::UnknownTopicOrPartition, message)
}

pub fn unknown_topic_id(id: Uuid) -> ApiError {
    ApiError::new(
        ResponseError::UnknownTopicId,
        format!("no topic has the id {id}"),
    )
}

/// The command that makes a topic again from its logs.
fn restore_command(name: &str) -> String {
    command_line("restore-topic", name, "--bootstrap-server HOST:PORT")
}
