//! Ids for idempotent producers, unique over all nodes and restarts.

use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;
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

/// The entry for a rebuilt store, whose logs have `used` these ids.
///
/// A producer may hold an id that is in no log. But ids are taken more slowly than microseconds
/// pass, so the time is past them all. In case the clock is wrong, a wide margin is left too.
pub fn unused_producer_ids(used: impl Iterator<Item = i64>, now: SystemTime) -> (String, Bytes) {
    // Only a client that makes up its id gets so high, and counting will never reach it.
    const MADE_UP: i64 = i64::MAX / 2;
    let since_1970 = now
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    let micros = since_1970.as_micros().min(MADE_UP as u128) as i64;
    let greatest = used.filter(|&id| id < MADE_UP).fold(micros, i64::max);
    (KEY.into(), (greatest + (1 << 32)).to_string().into())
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use strandline_replicator::store::MemoryStore;

    use super::*;

    #[test]
    fn a_rebuilt_store_gives_out_ids_past_those_used_and_past_the_time() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_micros(1 << 40);
        for (used, past) in [(7, 1 << 40), (1 << 50, 1 << 50), (i64::MAX, 1 << 40)] {
            let (store, (key, value)) = (
                MemoryStore::new(),
                unused_producer_ids([used].into_iter(), now),
            );
            swap(&store, Swap::put(key, None, value)).unwrap();
            assert_eq!(take_block(&store).unwrap().start, past + (1 << 32));
        }
    }
}
