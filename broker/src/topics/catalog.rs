//! This node's image of the broker's metadata, which one watch keeps a moment behind the store.
//!
//! The replicator has the image of the partitions and the running nodes. Its events come here too,
//! so that whoever waits for a change of either has one thing to wait on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::RwLock;
use strandline_replicator::store::{MetadataStore, StoreError, Version};
use strandline_replicator::{Event, Events, NodeId};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use uuid::Uuid;

use super::restore_command;
use super::topic::{TOPICS_PREFIX, Topic, TopicEntry, key};
use super::work_queue::{WorkQueue, note};
use crate::access::{ACCESS_PREFIX, AccessImage};
use crate::cluster::{DYNAMIC_KEY, Duty, Enrolment, NODES_PREFIX, decode_dynamic, stored};
use crate::settings::{BatchRules, ClusterDefaults, DynamicSettings, NodeDefaults};

const PREFIX: &str = "kafka/";
/// How long the watch waits before it tries again, or looks whether it is still needed.
const PAUSE: Duration = Duration::from_millis(500);
/// A failover of many partitions wakes those who wait no more often than this.
const EVENTS_PAUSE: Duration = Duration::from_millis(2);

pub struct Catalog {
    own_defaults: (NodeId, NodeDefaults),
    state: RwLock<State>,
    access: Arc<AccessImage>,
    work: WorkQueue,
    has_changed: Notify,
}

/// A value that does not decode is kept as its error, so that nothing takes it for absent.
#[derive(Default)]
struct State {
    entries: BTreeMap<String, (Version, Result<TopicEntry, StoreError>)>,
    names: HashMap<Uuid, String>,
    /// How often a topic has changed.
    topic_changes: u64,
    nodes: BTreeMap<NodeId, Result<Enrolment, StoreError>>,
    dynamic: Option<Result<DynamicSettings, StoreError>>,
    /// From the defaults, as every write asks for it.
    batch_rules: BatchRules,
    /// The names whose entries only record deletions, by when they were written.
    tombstones: BTreeSet<(Version, String)>,
    version: Version,
}

impl Catalog {
    pub fn new(node: NodeId, defaults: NodeDefaults) -> Self {
        Self {
            own_defaults: (node, defaults),
            state: RwLock::default(),
            access: Arc::default(),
            work: WorkQueue::default(),
            has_changed: Notify::new(),
        }
    }

    pub fn access(&self) -> &Arc<AccessImage> {
        &self.access
    }

    /// It rises whenever a topic is made, changed or deleted.
    pub fn topic_changes(&self) -> u64 {
        self.state.read().topic_changes
    }

    pub fn topic_names(&self) -> Vec<String> {
        self.state.read().names.values().cloned().collect()
    }

    pub fn entry(&self, name: &str) -> Result<TopicEntry, StoreError> {
        let state = self.state.read();
        let found = state.entries.get(name);
        found.map_or_else(|| Ok(TopicEntry::default()), |(_, entry)| entry.clone())
    }

    pub fn get(&self, name: &str) -> Option<Arc<Topic>> {
        topic_in(&self.state.read().entries.get(name)?.1).cloned()
    }

    pub fn by_id(&self, id: Uuid) -> Option<(String, Arc<Topic>)> {
        let state = self.state.read();
        let name = state.names.get(&id)?;
        Some((name.clone(), topic_in(&state.entries.get(name)?.1)?.clone()))
    }

    pub fn all(&self) -> BTreeMap<String, Arc<Topic>> {
        let state = self.state.read();
        let entries = state.entries.iter();
        (entries.filter_map(|(name, (_, entry))| Some((name.clone(), topic_in(entry)?.clone()))))
            .collect()
    }

    /// The names of deleted topics, but for the `kept` latest, each with its entry's version.
    pub fn old_tombstones(&self, kept: usize) -> Vec<(Version, String)> {
        let tombstones = &self.state.read().tombstones;
        let old = tombstones.len().saturating_sub(kept);
        tombstones.iter().take(old).cloned().collect()
    }

    pub fn defaults(&self) -> Result<ClusterDefaults, StoreError> {
        let mut others = Vec::new();
        for (&node, enrolment) in &self.state.read().nodes {
            others.extend(
                enrolment
                    .as_ref()
                    .map_err(Clone::clone)?
                    .defaults()
                    .map(|it| (node, it)),
            );
        }
        let dynamic = self
            .dynamic()?
            .topic_defaults()
            .map_err(StoreError::Refused)?;
        Ok(ClusterDefaults::new(self.own_defaults.clone(), others).overridden_by(dynamic))
    }

    pub fn dynamic(&self) -> Result<DynamicSettings, StoreError> {
        self.state
            .read()
            .dynamic
            .clone()
            .unwrap_or_else(|| Ok(DynamicSettings::default()))
    }

    pub fn default_batch_rules(&self) -> BatchRules {
        self.state.read().batch_rules
    }

    /// That of each enrolled node.
    pub fn duties(&self) -> BTreeMap<NodeId, Duty> {
        let nodes = &self.state.read().nodes;
        nodes
            .iter()
            .map(|(&id, it)| (id, it.as_ref().map_or(Duty::Active, Enrolment::duty)))
            .collect()
    }

    /// How far the store's history has been followed.
    pub fn followed(&self) -> Version {
        self.state.read().version
    }

    pub fn work(&self) -> &WorkQueue {
        &self.work
    }

    /// Resolves at the first change, after this call, of a topic, a setting, a node or a partition.
    pub fn changed(&self) -> Notified<'_> {
        self.has_changed.notified()
    }

    /// Reads everything afresh. Blocks.
    pub fn load(&self, store: &dyn MetadataStore) -> Result<(), StoreError> {
        let listing = store.list(PREFIX)?;
        self.access.load(&listing.entries);
        let mut gone = self.keys();
        for entry in &listing.entries {
            gone.remove(&entry.key);
            self.apply(&entry.key, entry.version, Some(&entry.value));
        }
        (gone.iter()).for_each(|key| self.apply(key, listing.version, None));
        self.advance(listing.version);
        Ok(())
    }

    /// Follows the store from where [`Self::load`] left off, until the catalog is dropped.
    pub fn follow(this: &Weak<Self>, store: &dyn MetadataStore) {
        while let Err(error) = Self::watch(this, store) {
            tracing::warn!(%error, "lost the watch on the topics");
            while let Some(catalog) = this.upgrade()
                && catalog.load(store).is_err()
            {
                thread::sleep(PAUSE);
            }
            thread::sleep(PAUSE / 10);
        }
    }

    /// Passes the replicator's events on, until it stops or the catalog is dropped.
    pub fn follow_events(this: &Weak<Self>, mut events: Events) {
        while let Some(first) = events.recv_blocking()
            && let Some(catalog) = this.upgrade()
        {
            for event in std::iter::successors(Some(first), |_| events.try_recv()) {
                match event {
                    Event::Settings { partition } | Event::Deleted { partition } => {
                        catalog
                            .work
                            .push(|work| _ = work.partitions.insert(partition));
                    }
                    Event::Node { .. } => catalog.work.push(|_| {}),
                    Event::Missed => catalog.work.push(|work| work.needs_sweep = true),
                    _ => {}
                }
            }
            catalog.has_changed.notify_waiters();
            drop(catalog);
            thread::sleep(EVENTS_PAUSE);
        }
    }

    fn advance(&self, version: Version) {
        self.state.write().version = version;
        self.has_changed.notify_waiters();
    }

    fn watch(this: &Weak<Self>, store: &dyn MetadataStore) -> Result<(), StoreError> {
        let Some(version) = this.upgrade().map(|catalog| catalog.followed()) else {
            return Ok(());
        };
        let mut watch = store.watch(PREFIX, version)?;
        while let Some(catalog) = this.upgrade() {
            let changes = watch.next(PAUSE)?;
            for change in &changes {
                match change.key.starts_with(ACCESS_PREFIX) {
                    true => catalog.access.apply(&change.key, change.value.as_deref()),
                    false => catalog.apply(&change.key, change.version, change.value.as_deref()),
                }
            }
            if let Some(last) = changes.last() {
                catalog.advance(last.version);
            }
        }
        Ok(())
    }

    fn keys(&self) -> BTreeSet<String> {
        let state = self.state.read();
        let nodes = state.nodes.keys().map(|id| format!("{NODES_PREFIX}{id}"));
        nodes
            .chain(state.entries.keys().map(|name| key(name)))
            .chain([DYNAMIC_KEY.to_owned()])
            .collect()
    }

    fn apply(&self, key: &str, version: Version, value: Option<&[u8]>) {
        if let Some(name) = key.strip_prefix(TOPICS_PREFIX) {
            return self.apply_topic(name, version, value);
        }
        match (Enrolment::node_of(key), value) {
            (Some(node), Some(value)) => {
                _ = self
                    .state
                    .write()
                    .nodes
                    .insert(node, stored::decode(key, value))
            }
            (Some(node), None) => _ = self.state.write().nodes.remove(&node),
            (None, _) if key == DYNAMIC_KEY => {
                self.state.write().dynamic = Some(decode_dynamic(value))
            }
            (None, _) => return,
        }
        if let Ok(defaults) = self.defaults() {
            self.state.write().batch_rules = defaults.batch_rules();
        }
        self.work.push(|work| work.needs_sweep = true);
    }

    fn apply_topic(&self, name: &str, version: Version, value: Option<&[u8]>) {
        let entry = value.map(|value| TopicEntry::decode(name, value));
        if let Some(Err(error)) = &entry {
            tracing::error!(
                "topic {name} is not served, and its logs are kept: {error}; put the value back, \
                 or remove the key and run `{}`",
                restore_command(name)
            );
        }
        let count_in = |entry| topic_in(entry).map(|topic| topic.partition_count());
        let count = entry.as_ref().and_then(count_in);
        let is_tombstone = count.is_none() && matches!(entry, Some(Ok(_)));

        let mut state = self.state.write();
        let former = match entry.clone() {
            Some(entry) => state.entries.insert(name.to_owned(), (version, entry)),
            None => state.entries.remove(name),
        };
        if let Some((written, former)) = &former {
            state.tombstones.remove(&(*written, name.to_owned()));
            topic_in(former).map(|topic| state.names.remove(&topic.id()));
        }
        let topic = entry.as_ref().and_then(topic_in);
        state
            .names
            .extend(topic.map(|topic| (topic.id(), name.to_owned())));
        state.topic_changes += 1;
        if is_tombstone {
            state.tombstones.insert((version, name.to_owned()));
        }
        drop(state);

        let count = count.max(former.as_ref().and_then(|(_, entry)| count_in(entry)));
        self.work.push(|work| match count {
            Some(count) => note(&mut work.topics, name, count),
            // This node never saw the topic that was deleted, so it does not know its partitions.
            None => work.needs_sweep |= is_tombstone,
        });
    }
}

fn topic_in(entry: &Result<TopicEntry, StoreError>) -> Option<&Arc<Topic>> {
    entry.as_ref().ok()?.topic()
}
