//! This node's copy of the topics and the nodes' defaults, which a watch keeps a moment behind
//! the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock};
use strandline_replicator::NodeId;
use strandline_replicator::store::{MetadataStore, StoreError, Version};

use super::restore_command;
use super::topic::{TOPICS_PREFIX, Topic, TopicEntry, key};
use crate::cluster::{Enrolment, NODES_PREFIX, stored};
use crate::settings::{ClusterDefaults, NodeDefaults};

const PREFIX: &str = "kafka/";
/// How long the watch waits before it tries again, or looks whether it is still needed.
const PAUSE: Duration = Duration::from_millis(500);

/// Topics to look at, each with the most partitions that it may have.
pub type Agenda = BTreeMap<String, usize>;

/// What the controller has to look at.
#[derive(Default)]
pub struct Changes {
    pub topics: Agenda,
    /// A change bears on partitions that `topics` does not cover.
    pub needs_sweep: bool,
}

pub struct Catalog {
    own_defaults: (NodeId, NodeDefaults),
    state: RwLock<State>,
    changes: Mutex<Changes>,
    has_changed: Condvar,
}

/// A value that does not decode is kept as its error, so that nothing takes it for absent.
#[derive(Default)]
struct State {
    entries: BTreeMap<String, (Version, Result<TopicEntry, StoreError>)>,
    defaults: BTreeMap<NodeId, Result<Option<NodeDefaults>, StoreError>>,
    /// The names whose entries only record deletions, by when they were written.
    tombstones: BTreeSet<(Version, String)>,
    version: Version,
}

impl Catalog {
    pub fn new(node: NodeId, defaults: NodeDefaults) -> Self {
        Self {
            own_defaults: (node, defaults),
            state: RwLock::default(),
            changes: Mutex::default(),
            has_changed: Condvar::new(),
        }
    }

    pub fn entry(&self, name: &str) -> Result<TopicEntry, StoreError> {
        let state = self.state.read();
        let found = state.entries.get(name);
        found.map_or_else(|| Ok(TopicEntry::default()), |(_, entry)| entry.clone())
    }

    pub fn get(&self, name: &str) -> Option<Arc<Topic>> {
        topic_in(&self.state.read().entries.get(name)?.1).cloned()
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
        for (&node, defaults) in &self.state.read().defaults {
            others.extend(defaults.clone()?.map(|defaults| (node, defaults)));
        }
        Ok(ClusterDefaults::new(self.own_defaults.clone(), others))
    }

    pub fn is_enrolled(&self, node: NodeId) -> bool {
        self.state.read().defaults.contains_key(&node)
    }

    /// How far the store's history has been followed.
    pub fn version(&self) -> Version {
        self.state.read().version
    }

    /// What changed since the last call, waiting up to `timeout` for there to be anything.
    pub fn take_changes(&self, timeout: Duration) -> Changes {
        let mut changes = self.changes.lock();
        if changes.topics.is_empty() && !changes.needs_sweep {
            self.has_changed.wait_for(&mut changes, timeout);
        }
        std::mem::take(&mut changes)
    }

    /// Reads everything afresh. Blocks.
    pub fn load(&self, store: &dyn MetadataStore) -> Result<(), StoreError> {
        let listing = store.list(PREFIX)?;
        let mut gone = self.keys();
        for entry in &listing.entries {
            gone.remove(&entry.key);
            self.apply(&entry.key, entry.version, Some(&entry.value));
        }
        (gone.iter()).for_each(|key| self.apply(key, listing.version, None));
        self.state.write().version = listing.version;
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

    fn watch(this: &Weak<Self>, store: &dyn MetadataStore) -> Result<(), StoreError> {
        let Some(version) = this.upgrade().map(|catalog| catalog.version()) else {
            return Ok(());
        };
        let mut watch = store.watch(PREFIX, version)?;
        while let Some(catalog) = this.upgrade() {
            let changes = watch.next(PAUSE)?;
            for change in &changes {
                catalog.apply(&change.key, change.version, change.value.as_deref());
            }
            if let Some(last) = changes.last() {
                catalog.state.write().version = last.version;
            }
        }
        Ok(())
    }

    fn keys(&self) -> BTreeSet<String> {
        let state = self.state.read();
        let nodes = state
            .defaults
            .keys()
            .map(|id| format!("{NODES_PREFIX}{id}"));
        nodes
            .chain(state.entries.keys().map(|name| key(name)))
            .collect()
    }

    fn apply(&self, key: &str, version: Version, value: Option<&[u8]>) {
        if let Some(name) = key.strip_prefix(TOPICS_PREFIX) {
            self.apply_topic(name, version, value);
        } else if let Some(node) = Enrolment::node_of(key) {
            let defaults = value.map(|it| stored::decode(key, it).map(Enrolment::into_defaults));
            match defaults {
                Some(defaults) => self.state.write().defaults.insert(node, defaults),
                None => self.state.write().defaults.remove(&node),
            };
            self.changes.lock().needs_sweep = true;
        }
        self.has_changed.notify_one();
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
        if let Some((written, _)) = former {
            state.tombstones.remove(&(written, name.to_owned()));
        }
        if is_tombstone {
            state.tombstones.insert((version, name.to_owned()));
        }
        drop(state);

        let mut changes = self.changes.lock();
        match count.max(former.as_ref().and_then(|(_, entry)| count_in(entry))) {
            Some(count) => note(&mut changes.topics, name, count),
            // This node never saw the topic that was deleted, so it does not know its partitions.
            None => changes.needs_sweep |= is_tombstone,
        }
    }
}

pub fn note(agenda: &mut Agenda, name: &str, partition_count: usize) {
    let most = agenda.entry(name.to_owned()).or_default();
    *most = partition_count.max(*most);
}

fn topic_in(entry: &Result<TopicEntry, StoreError>) -> Option<&Arc<Topic>> {
    entry.as_ref().ok()?.topic()
}
