//! Store calls that are expected to work, in short form.

use std::time::{Duration, Instant};

use bytes::Bytes;
use strandline_replicator::store::{Change, MetadataStore, Swap, SwapOutcome, Version, Watch};

/// How long a test waits for what must happen.
pub const WAIT_LIMIT: Duration = Duration::from_secs(30);

pub fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

pub fn swap(store: &impl MetadataStore, swap: Swap) -> SwapOutcome {
    let [result] = store.compare_and_swap(&[swap]).try_into().unwrap();
    result.unwrap()
}

pub fn apply(store: &impl MetadataStore, write: Swap) -> Version {
    match swap(store, write) {
        SwapOutcome::Applied(version) => version,
        conflict => panic!("{conflict:?}"),
    }
}

pub fn create(store: &impl MetadataStore, key: &str, value: &str) -> Version {
    apply(store, Swap::put(key, None, bytes(value)))
}

pub fn apply_all(store: &impl MetadataStore, swaps: &[Swap]) {
    let results = store.compare_and_swap(swaps);
    assert_eq!(results.len(), swaps.len());
    for result in results {
        assert!(matches!(result, Ok(SwapOutcome::Applied(_))), "{result:?}");
    }
}

pub fn value(store: &impl MetadataStore, key: &str) -> Option<Bytes> {
    store.get(key).unwrap().map(|entry| entry.value)
}

pub fn keys(store: &impl MetadataStore, prefix: &str) -> Vec<String> {
    let entries = store.list(prefix).unwrap().entries;
    entries.into_iter().map(|entry| entry.key).collect()
}

pub fn watch_from_now(store: &impl MetadataStore, prefix: &str) -> Box<dyn Watch> {
    let now = store.list(prefix).unwrap().version;
    store.watch(prefix, now).unwrap()
}

/// The next changes, which must be exactly `count`.
pub fn take(watch: &mut Box<dyn Watch>, count: usize) -> Vec<Change> {
    let mut changes = Vec::new();
    while changes.len() < count {
        let start = Instant::now();
        changes.extend(watch.next(WAIT_LIMIT).unwrap());
        assert!(
            start.elapsed() < WAIT_LIMIT,
            "not woken after {} changes",
            changes.len()
        );
    }
    assert_eq!(changes.len(), count);
    changes
}
