//! The metadata store, for async callers. The broker keeps to keys under `kafka/`.

use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use strandline_replicator::store::{MetadataStore, StoreError, Swap, SwapOutcome};

use crate::blocking_pool::BlockingPool;

const CLUSTER_ID_KEY: &str = "kafka/cluster-id";
const CALLS_AT_ONCE: usize = 4;

#[derive(Clone)]
pub struct Store {
    inner: Arc<dyn MetadataStore>,
    pool: BlockingPool,
}

impl Store {
    pub fn new(inner: Arc<dyn MetadataStore>) -> Self {
        let pool = BlockingPool::new(CALLS_AT_ONCE);
        Self { inner, pool }
    }

    /// For threads that may block.
    pub fn blocking(&self) -> &dyn MetadataStore {
        &*self.inner
    }

    pub async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&dyn MetadataStore) -> T + Send + 'static,
    ) -> T {
        let inner = self.inner.clone();
        self.pool.run(move || call(&*inner)).await
    }

    /// The id that clients are shown, in Kafka's form. The first node to ask makes it up. Blocks.
    pub fn cluster_id(&self) -> Result<String, StoreError> {
        let fresh = BASE64_URL_SAFE_NO_PAD.encode(fastrand::u128(..).to_be_bytes());
        let put = Swap::put(CLUSTER_ID_KEY, None, fresh.clone().into());
        Ok(match swap(self.blocking(), put)? {
            SwapOutcome::Conflict(Some(entry)) => String::from_utf8_lossy(&entry.value).into(),
            _ => fresh,
        })
    }
}

/// One compare-and-swap.
pub fn swap(store: &dyn MetadataStore, swap: Swap) -> Result<SwapOutcome, StoreError> {
    let outcome = store.compare_and_swap(&[swap]).pop();
    outcome.unwrap_or_else(|| Err(StoreError::Unavailable("it gave no answer".into())))
}
