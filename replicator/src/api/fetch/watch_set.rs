//! A fetch that remembers its partitions.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use strandline_engine::{PartitionName, Records};

use super::Fetch;
use super::poller::{Key, Poller};
use crate::error::Result;
use crate::node::Node;

/// Partitions that one reader fetches again and again, as in a Kafka fetch session. An idle
/// partition costs a fetch nothing, and busy ones take turns.
pub struct WatchSet {
    poller: Poller,
    keys: BTreeMap<PartitionName, Key>,
    next_key: Key,
}

impl WatchSet {
    pub(in crate::api) fn new(node: &Arc<Node>) -> Self {
        Self {
            poller: Poller::new(node),
            keys: BTreeMap::new(),
            next_key: 0,
        }
    }

    /// Adds the partitions of `fetch` to the set, or moves them to their new offsets, and then
    /// waits on the whole set as [`Replicator::fetch`](crate::Replicator::fetch) does.
    ///
    /// It returns the partitions that `fetch` named, and those with records, an error or new
    /// bounds. An offset moves only when a fetch names it, and an error repeats until its partition
    /// is named anew or [forgotten](Self::forget). Dropping the future loses nothing.
    pub async fn fetch(&mut self, fetch: Fetch) -> Vec<(PartitionName, Result<Records>)> {
        let Fetch { wants, terms } = fetch;
        for want in wants {
            let key = self.keys.entry(want.partition.name().clone());
            let key = *key.or_insert_with(|| {
                self.next_key += 1;
                self.next_key
            });
            self.poller.insert(key, want);
        }
        let deadline = self.poller.now().saturating_add(terms.max_wait);
        self.poller.poll(terms, deadline).await
    }

    /// As [`fetch`](Self::fetch), but blocks this thread.
    pub fn fetch_blocking(&mut self, fetch: Fetch) -> Vec<(PartitionName, Result<Records>)> {
        pollster::block_on(self.fetch(fetch))
    }

    /// Takes a partition out of the set, and says whether it was there.
    pub fn forget(&mut self, name: &PartitionName) -> bool {
        let key = self.keys.remove(name);
        key.map(|key| self.poller.remove(key)).is_some()
    }

    /// How many partitions it has.
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}

impl fmt::Debug for WatchSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatchSet")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
