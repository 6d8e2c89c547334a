//! For tests of work that can be interrupted at any of its writes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::Duration;

use bytes::Bytes;

use super::{
    Entry, Listing, MemoryStore, MetadataStore, Registration, StoreError, Swap, SwapOutcome,
    Version, Watch,
};

type Result<T> = std::result::Result<T, StoreError>;

/// Takes so many swaps and no more. The last may take effect without saying so.
pub struct Dying {
    pub store: MemoryStore,
    swaps_left: AtomicIsize,
    takes_last: bool,
}

impl MetadataStore for Dying {
    fn get(&self, key: &str) -> Result<Option<Entry>> {
        self.store.get(key)
    }

    fn list(&self, prefix: &str) -> Result<Listing> {
        self.store.list(prefix)
    }

    fn compare_and_swap(&self, swaps: &[Swap]) -> Vec<Result<SwapOutcome>> {
        let one = |swap: &Swap| {
            let left = self.swaps_left.fetch_sub(1, Ordering::Relaxed);
            let is_taken = left > 0 || (left == 0 && self.takes_last);
            let outcome = is_taken.then(|| {
                self.store
                    .compare_and_swap(std::slice::from_ref(swap))
                    .remove(0)
            });
            (outcome.filter(|_| left > 0)).unwrap_or(Err(StoreError::Unavailable("gone".into())))
        };
        swaps.iter().map(one).collect()
    }

    fn watch(&self, prefix: &str, version: Version) -> Result<Box<dyn Watch>> {
        self.store.watch(prefix, version)
    }

    fn register(&self, key: &str, value: Bytes, ttl: Duration) -> Result<Box<dyn Registration>> {
        self.store.register(key, value, ttl)
    }
}

pub fn dying(swaps: isize, takes_last: bool) -> Dying {
    Dying {
        store: MemoryStore::new(),
        swaps_left: swaps.into(),
        takes_last,
    }
}

/// Gives `attempt` stores that die ever later, until it succeeds. Returns how often it failed.
pub fn at_every_write(mut attempt: impl FnMut(Dying) -> bool) -> usize {
    let stores = (0..).flat_map(|swaps| [false, true].map(|takes| dying(swaps, takes)));
    stores.map(&mut attempt).take_while(|done| !done).count()
}

pub fn contents(store: &dyn MetadataStore) -> BTreeMap<String, Bytes> {
    let entries = store.list("").unwrap().entries.into_iter();
    entries.map(|entry| (entry.key, entry.value)).collect()
}

pub fn set(store: &dyn MetadataStore, key: &str, value: Option<Bytes>) {
    let expected = store.get(key).unwrap().map(|entry| entry.version);
    let mut swap = Swap::put(key, expected, Bytes::new());
    swap.value = value;
    let outcome = store.compare_and_swap(&[swap]).remove(0);
    assert!(matches!(outcome, Ok(SwapOutcome::Applied(_))));
}
