//! A store for tests that can fail or panic at a chosen call.

use std::time::Duration;

use bytes::Bytes;
use strandline_replicator::store::{
    Entry, Listing, MemoryStore, MetadataStore, Registration, StoreError, Swap, SwapOutcome,
    Version, Watch,
};

use super::swap;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// The hook runs before each read and each single write, and its error takes the call's place.
pub struct HookedStore<H> {
    store: MemoryStore,
    hook: H,
}

impl<H: Fn(Access) -> Result<(), StoreError>> HookedStore<H> {
    pub fn new(store: &MemoryStore, hook: H) -> Self {
        let store = store.clone();
        Self { store, hook }
    }

    fn allow(&self, access: Access) -> Result<&MemoryStore, StoreError> {
        (self.hook)(access).map(|()| &self.store)
    }
}

impl<H: Fn(Access) -> Result<(), StoreError> + Send + Sync + 'static> MetadataStore
    for HookedStore<H>
{
    fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        self.allow(Access::Read)?.get(key)
    }

    fn list(&self, prefix: &str) -> Result<Listing, StoreError> {
        self.allow(Access::Read)?.list(prefix)
    }

    fn compare_and_swap(&self, swaps: &[Swap]) -> Vec<Result<SwapOutcome, StoreError>> {
        let write = |one: &Swap| swap(self.allow(Access::Write)?, one.clone());
        swaps.iter().map(write).collect()
    }

    fn watch(&self, prefix: &str, from: Version) -> Result<Box<dyn Watch>, StoreError> {
        self.allow(Access::Read)?.watch(prefix, from)
    }

    fn register(
        &self,
        key: &str,
        value: Bytes,
        ttl: Duration,
    ) -> Result<Box<dyn Registration>, StoreError> {
        self.allow(Access::Write)?.register(key, value, ttl)
    }
}
