//! Creating, growing, altering and deleting topics. Each is one swap, so any node can make it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use strandline_engine::PartitionName;
use strandline_replicator::NodeId;
use strandline_replicator::store::{MetadataStore, Swap, SwapOutcome, Version};

use super::placement::{Loads, place};
use super::record::{Topic, key};
use super::{Topics, unknown_topic};
use crate::cluster::{members, swap};
use crate::refusal::Refusal;
use crate::settings::TopicSettings;

/// The most replicas that a node keeps, which is the engine's limit.
const PARTITIONS_MAX: usize = 100_000;
const DEFAULT_REPLICAS: usize = 3;

pub type Alteration = Box<dyn Fn(&mut TopicSettings) -> Result<(), Refusal> + Send>;

pub enum Edit {
    Create(Layout, TopicSettings),
    /// To this many partitions. The new ones are placed as given, or else by us.
    Grow(usize, Option<Vec<Vec<NodeId>>>),
    Alter(Alteration),
    Delete,
}

pub enum Layout {
    /// What is `None` is left to the broker's settings.
    Counts {
        partitions: Option<usize>,
        replicas: Option<usize>,
    },
    Given(Vec<Vec<NodeId>>),
}

impl Default for Layout {
    fn default() -> Self {
        Self::Counts {
            partitions: None,
            replicas: None,
        }
    }
}

/// An edit that the store has taken. See [`Topics::settle`].
pub struct Edited {
    name: String,
    version: Version,
    /// The most partitions that it touches.
    partition_count: usize,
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

    /// Waits up to `patience` until this node sees the edits carried out. They will be regardless.
    pub async fn settle(&self, edits: impl IntoIterator<Item = Edited>, patience: Duration) {
        let all = async {
            for edited in edits {
                let mut pause = Duration::from_millis(1);
                while !self.is_settled(&edited) {
                    tokio::time::sleep(pause).await;
                    pause = (pause * 3 / 2).min(Duration::from_millis(100));
                }
            }
        };
        let _ = tokio::time::timeout(patience, all).await;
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
            Ok(edited) => self.settle([edited], Duration::from_secs(1)).await,
            Err(refusal) if refusal.is(ResponseError::TopicAlreadyExists) => {}
            Err(refusal) => return Err(refusal),
        }
        let unseen = || Refusal::new(ResponseError::LeaderNotAvailable, "the topic is new");
        self.get(name).ok_or_else(unseen)
    }

    fn is_settled(&self, edited: &Edited) -> bool {
        if self.catalog.version() < edited.version {
            return false;
        }
        let found = self.found(&edited.name, edited.partition_count);
        let mut statuses = (found.iter()).filter_map(|(_, found)| found.as_ref()?.status().ok());
        let topic = self.get(&edited.name);
        self.steps(&found, topic.as_deref()).next().is_none()
            && statuses.all(|status| status.epoch.is_some())
    }

    fn swap_in(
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
                (next.settings).resolve(&self.settings, next.replica_count())?;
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
            (Some(mut topic), Edit::Alter(alter)) => {
                alter(&mut topic.settings).map(|()| Some(topic))
            }
            (Some(_), Edit::Delete) => Ok(None),
        }
    }

    fn add_partitions(
        &self,
        name: &str,
        topic: &mut Topic,
        layout: &Layout,
    ) -> Result<(), Refusal> {
        let members = members(&self.replicator);
        let all = self.catalog.all();
        let mut cluster = Loads::of(all.values().flat_map(|topic| &topic.assignment));
        match layout {
            Layout::Given(given) => {
                check_count(name, topic.partition_count() + given.len())?;
                let running = members.iter().map(|member| member.id).collect();
                let first = topic.assignment.first().or(given.first());
                let replicas = first.map_or(0, Vec::len);
                for nodes in given {
                    check_replicas(nodes, replicas, &running)?;
                    cluster.add(nodes);
                    topic.assignment.push(nodes.clone());
                }
            }
            Layout::Counts {
                partitions,
                replicas,
            } => {
                let partitions = partitions.unwrap_or(self.settings.num_partitions as usize);
                let replicas = (replicas.or(self.settings.default_replication_factor))
                    .unwrap_or(members.len().min(DEFAULT_REPLICAS));
                check_count(name, topic.partition_count() + partitions)?;
                if !(1..=members.len()).contains(&replicas) {
                    let nodes = members.len();
                    return Err(Refusal::new(
                        ResponseError::InvalidReplicationFactor,
                        format!("cannot keep {replicas} replicas on the {nodes} running nodes"),
                    ));
                }
                let (mut own, mut rng) = (Loads::of(&topic.assignment), fastrand::Rng::new());
                for _ in 0..partitions {
                    let nodes = place(&members, replicas, (&own, &cluster), &mut rng);
                    own.add(&nodes);
                    cluster.add(&nodes);
                    topic.assignment.push(nodes);
                }
            }
        }
        match (members.iter()).find(|node| cluster.on(node.id).replicas > PARTITIONS_MAX) {
            Some(full) => Err(Refusal::new(
                ResponseError::PolicyViolation,
                format!(
                    "node {} would have over {PARTITIONS_MAX} partitions",
                    full.id
                ),
            )),
            None => Ok(()),
        }
    }
}

fn growth(topic: &Topic, count: usize, given: Option<Vec<Vec<NodeId>>>) -> Result<Layout, Refusal> {
    let current = topic.partition_count();
    match (count.saturating_sub(current), given) {
        (0, _) => Err(Refusal::new(
            ResponseError::InvalidPartitions,
            format!("the topic has {current} partitions, and can only gain more"),
        )),
        (added, None) => Ok(Layout::Counts {
            partitions: Some(added),
            replicas: Some(topic.replica_count()),
        }),
        (added, Some(given)) if given.len() == added => Ok(Layout::Given(given)),
        (added, Some(given)) => Err(Refusal::new(
            ResponseError::InvalidReplicaAssignment,
            format!("{added} partitions are added, but {} assigned", given.len()),
        )),
    }
}

fn check_count(name: &str, partitions: usize) -> Result<(), Refusal> {
    if !(1..=PARTITIONS_MAX).contains(&partitions) {
        return Err(Refusal::new(
            ResponseError::InvalidPartitions,
            format!("a topic has from 1 to {PARTITIONS_MAX} partitions"),
        ));
    }
    Ok(PartitionName::new(name, partitions as u32 - 1).map(drop)?)
}

fn check_replicas(
    nodes: &[NodeId],
    count: usize,
    running: &BTreeSet<NodeId>,
) -> Result<(), Refusal> {
    let problem = if nodes.is_empty() || nodes.len() != count {
        "every partition needs the same number of replicas, and at least one".to_owned()
    } else if let Some(node) = nodes.iter().find(|node| !running.contains(node)) {
        format!("node {node} is not running")
    } else if BTreeSet::from_iter(nodes).len() < count {
        "a partition has a node twice".to_owned()
    } else {
        return Ok(());
    };
    Err(Refusal::new(
        ResponseError::InvalidReplicaAssignment,
        problem,
    ))
}
