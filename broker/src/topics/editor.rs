//! Creating, growing, altering, deleting and restoring topics. Each is one compare-and-swap, so
//! any node can make it.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use strandline_engine::{LogId, PartitionName};
use strandline_replicator::store::{MetadataStore, Swap, SwapOutcome, Version};
use strandline_replicator::{NodeId, Partition, Replicator};
use uuid::Uuid;

use super::catalog::Catalog;
use super::layout::{Layout, Planner, growth};
use super::recovered::restore_topic;
use super::steps::{explain_lost, find};
use super::topic::{Topic, TopicEntry, is_of_a_topic, key};
use super::{unknown_topic, unknown_topic_id};
use crate::cluster::{known_nodes, swap};
use crate::error::ApiError;
use crate::settings::{ClusterDefaults, Settings, TopicSettings};

pub type Alteration =
    Box<dyn Fn(&mut TopicSettings, &ClusterDefaults) -> Result<(), ApiError> + Send>;

pub enum Edit {
    Create(Layout, TopicSettings),
    /// To this many partitions. The new ones are placed as given, or else by us.
    Grow(usize, Option<Vec<Vec<NodeId>>>),
    /// Brings the topic with this id up to this many replicas.
    Widen(Uuid, usize),
    Alter(Alteration),
    /// Notes the nodes that partitions are about to move to, by their indexes.
    Reassign(BTreeMap<usize, Vec<NodeId>>),
    /// With an id, only the topic that has it.
    Delete(Option<Uuid>),
    /// Makes a topic again from its partitions, after its key was lost.
    Restore,
}

/// An edit that the store has taken. See [`Topics::settle`](super::Topics::settle).
pub struct Edited {
    pub(super) name: String,
    pub(super) version: Version,
    /// The most partitions that it touches.
    pub(super) partition_count: usize,
    pub(super) deletion: Option<Deletion>,
    topic: Option<Arc<Topic>>,
}

impl Edited {
    /// What the topic is to be, unless it is deleted.
    pub fn topic(&self) -> Option<Arc<Topic>> {
        self.topic.clone()
    }
}

pub(super) struct Deletion {
    /// It lists the deleted topics of the name.
    pub entry: TopicEntry,
    /// An earlier request recorded it, and may have timed out.
    pub is_repeated: bool,
}

#[derive(Clone)]
pub struct Editor {
    replicator: Replicator,
    settings: Arc<Settings>,
    catalog: Arc<Catalog>,
}

impl Editor {
    pub fn new(replicator: Replicator, settings: Arc<Settings>, catalog: Arc<Catalog>) -> Self {
        Self {
            replicator,
            settings,
            catalog,
        }
    }

    /// Makes an edit, or with `is_trial` only says whether it could. Blocks.
    pub fn apply(
        &self,
        store: &dyn MetadataStore,
        name: &str,
        edit: &Edit,
        is_trial: bool,
    ) -> Result<Edited, ApiError> {
        let mut edited = Edited {
            name: name.to_owned(),
            version: Version::default(),
            partition_count: 0,
            deletion: None,
            topic: None,
        };
        // A conflict means that another edit was made, so this is no endless loop.
        loop {
            let (mut entry, expected) = TopicEntry::read(store, name)?;
            let partition_count = match edit {
                Edit::Delete(Some(id)) if entry.topic().is_some_and(|topic| topic.id() != *id) => {
                    return Err(unknown_topic_id(*id));
                }
                Edit::Delete(_) => {
                    let count = self.delete(name, &mut entry);
                    edited.deletion = Some(Deletion {
                        entry: entry.clone(),
                        is_repeated: count.is_none(),
                    });
                    match (count, expected) {
                        (Some(count), _) => count,
                        (None, Some(_)) => return Ok(edited),
                        (None, None) => return Err(unknown_topic(name)),
                    }
                }
                _ => match self.next_topic(store, name, &entry, edit) {
                    Ok(topic) => {
                        let count = topic.partition_count();
                        entry.set_topic(topic);
                        edited.topic = entry.topic().cloned();
                        count
                    }
                    // The partitions in the way may be those of an edit that came after the read.
                    Err(error)
                        if error.is(ResponseError::PolicyViolation)
                            && TopicEntry::read(store, name)?.1 != expected =>
                    {
                        continue;
                    }
                    Err(error) => return Err(error),
                },
            };
            if is_trial {
                return Ok(edited);
            }
            let write = Swap::put(key(name), expected, entry.encode()?);
            if let SwapOutcome::Applied(version) = swap(store, write)? {
                (edited.version, edited.partition_count) = (version, partition_count);
                return Ok(edited);
            }
        }
    }

    /// Returns how many partitions the name may have, unless there is nothing to delete.
    fn delete(&self, name: &str, entry: &mut TopicEntry) -> Option<usize> {
        let (partitions, count): (Vec<_>, _) =
            match entry.topic().map(|topic| topic.partition_count()) {
                Some(count) => {
                    let found = find(&self.replicator, name, 0..count).into_iter();
                    (found.filter_map(|(_, found)| found).collect(), count)
                }
                None => {
                    let partitions = self.all_partitions(name);
                    let last = partitions.iter().rfind(|it| entry.has_lost(it.log_id()))?;
                    let count = last.name().index() as usize + 1;
                    (partitions, count)
                }
            };
        let logs: Vec<LogId> = partitions.iter().map(Partition::log_id).collect();
        entry.delete(&logs);
        Some(count)
    }

    fn next_topic(
        &self,
        store: &dyn MetadataStore,
        name: &str,
        entry: &TopicEntry,
        edit: &Edit,
    ) -> Result<Topic, ApiError> {
        let planner = || {
            let known = known_nodes(&self.replicator, store)?;
            Ok::<_, ApiError>(Planner::new(known, &self.catalog.all(), &self.settings))
        };
        let current = entry.topic().map(|topic| Topic::clone(topic));
        let former_count = current.as_ref().map_or(0, Topic::partition_count);
        let topic = match (current, edit) {
            (None, Edit::Create(layout, settings)) => {
                settings.check(&self.catalog.defaults()?)?;
                let mut topic = Topic::new(fastrand::u64(..), Vec::new(), settings.clone());
                topic.gains_replicas = matches!(layout, Layout::Counts { replicas: None, .. });
                planner()?.add_partitions(name, &mut topic, layout)?;
                topic
            }
            (None, Edit::Restore) => return self.restore(name, entry),
            (Some(_), Edit::Create(..) | Edit::Restore) => {
                let message = format!("topic '{name}' already exists");
                return Err(ApiError::new(ResponseError::TopicAlreadyExists, message));
            }
            (Some(mut topic), Edit::Grow(count, given)) => {
                let layout = growth(&topic, *count, given.clone())?;
                planner()?.add_partitions(name, &mut topic, &layout)?;
                topic
            }
            (Some(mut topic), &Edit::Widen(id, replicas)) if topic.id() == id => {
                planner()?.add_replicas(&mut topic, replicas);
                topic
            }
            (Some(mut topic), Edit::Alter(alter)) => {
                let defaults = self.catalog.defaults()?;
                alter(&mut topic.settings, &defaults)?;
                topic.settings.check(&defaults)?;
                topic
            }
            (Some(mut topic), Edit::Reassign(moves)) => {
                let moved = |(index, former): (_, &[_])| {
                    moves
                        .get(&index)
                        .map_or_else(|| former.to_vec(), Vec::clone)
                };
                // By changing it, somebody has chosen how many replicas it has.
                topic.gains_replicas &=
                    (topic.assignment.iter().enumerate()).all(|it| moved(it).len() == it.1.len());
                topic.assignment = topic.assignment.iter().enumerate().map(moved).collect();
                topic
            }
            _ => return Err(unknown_topic(name)),
        };
        (former_count..topic.partition_count())
            .try_for_each(|index| self.check_name(name, index, entry))?;
        Ok(topic)
    }

    fn restore(&self, name: &str, entry: &TopicEntry) -> Result<Topic, ApiError> {
        let mut lost = self.all_partitions(name);
        lost.retain(|partition| entry.has_lost(partition.log_id()));
        if lost.is_empty() {
            let message = format!("there is nothing to restore, as topic '{name}' has no logs");
            return Err(ApiError::new(
                ResponseError::UnknownTopicOrPartition,
                message,
            ));
        }
        restore_topic(&lost, &self.catalog.defaults()?)
            .map_err(|error| ApiError::new(ResponseError::PolicyViolation, format!("{error:#}")))
    }

    /// The partitions that were made for any topic of this name, in order.
    fn all_partitions(&self, name: &str) -> Vec<Partition> {
        let mut partitions = self.replicator.partitions();
        partitions.retain(|it| it.name().topic() == name && is_of_a_topic(it.log_id()));
        partitions.sort_by_key(|partition| partition.name().index());
        partitions
    }

    fn check_name(&self, topic: &str, index: usize, entry: &TopicEntry) -> Result<(), ApiError> {
        let name = PartitionName::new(topic, index as u32)?;
        let problem = match self.replicator.partition(&name).map(|it| it.log_id()) {
            Ok(log) if !is_of_a_topic(log) => {
                format!("{name} is the name of a partition that no broker made")
            }
            Ok(log) if entry.has_lost(log) => explain_lost(topic, entry.topic().is_some()),
            Err(_) if self.replicator.has_unrecorded_log(&name) => {
                let node = self.replicator.id();
                format!("node {node} holds a log {name} that the metadata store has no record of")
            }
            _ => return Ok(()),
        };
        Err(ApiError::new(ResponseError::PolicyViolation, problem))
    }
}
