//! The store that keeps nothing.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::shared::SharedTable;
use crate::store::contract::{
    Entry, Listing, MetadataStore, Registration, StoreError, Swap, SwapOutcome, Version, Watch,
};

/// A store in memory, for tests. Clones share their contents.
///
/// Logs outlive it, and cannot be led again without the records that it held.
#[derive(Clone)]
pub struct MemoryStore {
    table: Arc<SharedTable>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        let table = SharedTable::new(Listing::new(Vec::new(), Version::default()));
        Self { table }
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl MetadataStore for MemoryStore {
    fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        self.table.get(key)
    }

    fn list(&self, prefix: &str) -> Result<Listing, StoreError> {
        Ok(self.table.list(prefix))
    }

    fn compare_and_swap(&self, swaps: &[Swap]) -> Vec<Result<SwapOutcome, StoreError>> {
        self.table.compare_and_swap(swaps, |_| Ok(()))
    }

    fn watch(&self, prefix: &str, version: Version) -> Result<Box<dyn Watch>, StoreError> {
        Ok(self.table.watch(prefix, version))
    }

    fn register(
        &self,
        key: &str,
        value: Bytes,
        ttl: Duration,
    ) -> Result<Box<dyn Registration>, StoreError> {
        self.table.register(key, value, ttl, |_| Ok(()))
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("MemoryStore")
            .finish_non_exhaustive()
    }
}
