//! This node's copy of the topics, which a watch keeps a moment behind the store.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock};
use strandline_replicator::store::{MetadataStore, StoreError, Version};

use super::record::{PREFIX, Topic};

/// How long the watch waits before it tries again, or looks whether it is still needed.
const PAUSE: Duration = Duration::from_millis(500);

/// Topics to look at, each with the most partitions that it may have.
pub type Agenda = BTreeMap<String, usize>;

#[derive(Default)]
pub struct Catalog {
    state: RwLock<State>,
    changed: Mutex<Agenda>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    topics: BTreeMap<String, Arc<Topic>>,
    version: Version,
}

impl Catalog {
    pub fn get(&self, name: &str) -> Option<Arc<Topic>> {
        self.state.read().topics.get(name).cloned()
    }

    pub fn all(&self) -> BTreeMap<String, Arc<Topic>> {
        self.state.read().topics.clone()
    }

    /// How far the store's history has been followed.
    pub fn version(&self) -> Version {
        self.state.read().version
    }

    /// The topics that changed since the last call, waiting up to `patience` for there to be one.
    pub fn take_changed(&self, patience: Duration) -> Agenda {
        let mut changed = self.changed.lock();
        if changed.is_empty() {
            self.has_changed.wait_for(&mut changed, patience);
        }
        std::mem::take(&mut changed)
    }

    /// Reads every topic afresh. Blocks.
    pub fn load(&self, store: &dyn MetadataStore) -> Result<(), StoreError> {
        let listing = store.list(PREFIX)?;
        let mut gone = self.all();
        for entry in &listing.entries {
            let name = name_in(&entry.key);
            gone.remove(name);
            self.apply(name, Some(&entry.value));
        }
        gone.keys().for_each(|name| self.apply(name, None));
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
                catalog.apply(name_in(&change.key), change.value.as_deref());
            }
            if let Some(last) = changes.last() {
                catalog.state.write().version = last.version;
            }
        }
        Ok(())
    }

    fn apply(&self, name: &str, value: Option<&[u8]>) {
        let topic = value.and_then(|value| {
            Topic::decode(name, value)
                .inspect_err(|error| tracing::error!(%error, "a topic cannot be served"))
                .ok()
        });
        let count = topic.as_ref().map_or(0, Topic::partition_count);
        let former = match topic {
            Some(topic) => (self.state.write().topics).insert(name.to_owned(), Arc::new(topic)),
            None => self.state.write().topics.remove(name),
        };
        let count = count.max(former.map_or(0, |former| former.partition_count()));
        note(&mut self.changed.lock(), name, count);
        self.has_changed.notify_one();
    }
}

pub fn note(agenda: &mut Agenda, name: &str, partition_count: usize) {
    let most = agenda.entry(name.to_owned()).or_default();
    *most = partition_count.max(*most);
}

fn name_in(key: &str) -> &str {
    key.strip_prefix(PREFIX).unwrap_or(key)
}
