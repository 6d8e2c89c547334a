//! Ids for idempotent producers, unique over all nodes and restarts.

use std::ops::Range;

use strandline_replicator::store::{MetadataStore, StoreError, Swap, SwapOutcome};
use tokio::sync::Mutex;

use super::store::{Store, swap};

/// Holds, in decimal, the first id that no node has taken.
const KEY: &str = "kafka/next-producer-id";
const BLOCK_LEN: i64 = 1000;

/// A node takes ids from the store a block at a time. What is left of a block ends with the node.
pub struct ProducerIds {
    store: Store,
    block: Mutex<Range<i64>>,
}

impl ProducerIds {
    pub fn new(store: Store) -> Self {
        let block = Mutex::new(0..0);
        Self { store, block }
    }

    pub async fn next(&self) -> Result<i64, StoreError> {
        let mut block = self.block.lock().await;
        loop {
            if let Some(id) = block.next() {
                return Ok(id);
            }
            *block = self.store.call(take_block).await?;
        }
    }
}

fn take_block(store: &dyn MetadataStore) -> Result<Range<i64>, StoreError> {
    let mut current = store.get(KEY)?;
    loop {
        let start = match &current {
            Some(entry) => String::from_utf8_lossy(&entry.value).parse().ok(),
            None => Some(0),
        };
        let start = start
            .filter(|start| (0..i64::MAX - BLOCK_LEN).contains(start))
            .ok_or_else(|| StoreError::Refused(format!("{KEY} holds no usable id")))?;
        let end = start + BLOCK_LEN;
        let expected = current.map(|entry| entry.version);
        match swap(store, Swap::put(KEY, expected, end.to_string().into()))? {
            SwapOutcome::Applied(_) => return Ok(start..end),
            SwapOutcome::Conflict(entry) => current = entry,
        }
    }
}
