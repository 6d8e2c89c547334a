use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use strandline_replicator::store::{MemoryStore, MetadataStore, StoreError, Swap};

use crate::calls::{apply_all, create, take, watch_from_now};

/// Behind an `Arc<dyn _>`, so that the suite covers that form too.
fn open() -> (Arc<dyn MetadataStore>, ()) {
    (Arc::new(MemoryStore::new()), ())
}

conformance_suite!(open);

#[test]
fn history_is_bounded_in_changes_and_in_bytes() {
    for (count, value_bytes) in [(70_000, 0), (40, 1 << 20)] {
        let store = MemoryStore::new();
        let mut behind = watch_from_now(&store, "");
        let value = Bytes::from(vec![0; value_bytes]);
        let put = |index: usize| Swap::put(index.to_string(), None, value.clone());
        apply_all(&store, &(0..count).map(put).collect::<Vec<_>>());
        assert_eq!(behind.next(Duration::ZERO), Err(StoreError::Compacted));

        let mut fresh = watch_from_now(&store, "");
        create(&store.clone(), "later", "v");
        assert_eq!(take(&mut fresh, 1)[0].key, "later");
    }
}
