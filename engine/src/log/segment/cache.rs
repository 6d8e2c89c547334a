//! The engine's bounded caches of descriptors, mappings and checked indexes.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;

use super::aborts::StoredAborts;
use super::index_file::StoredIndex;
use super::index_pages::IndexPages;
use super::source::Source;
use crate::config::ReadMode;
use crate::fs::{Access, File};

/// For segments, and as many for indexes. The back end has a cap for the whole process too.
const MAPPINGS_MAX: usize = 8192;
const ABORT_INDEXES_MAX: usize = 1024;

/// What leaves it is dropped after its lock is released, as closing a file can be slow.
pub(super) struct Lru<K, V>(Mutex<LruCache<K, V>>);

impl<K: Hash + Eq, V: Clone> Lru<K, V> {
    fn new(capacity: usize) -> Self {
        let mut cache = LruCache::unbounded();
        cache.resize(NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN));
        Self(Mutex::new(cache))
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.0.lock().get(key).cloned()
    }

    pub fn put(&self, key: K, value: V) {
        let _evicted = self.0.lock().push(key, value);
    }

    pub fn remove(&self, key: &K) {
        let _removed = self.0.lock().pop(key);
    }

    pub fn remove_oldest(&self) {
        let _removed = self.0.lock().pop_lru();
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

/// Entries go by the id of a [`SegmentFiles`](super::SegmentFiles), and leave when that is dropped.
pub(crate) struct FileCache {
    last_id: AtomicU64,
    pub(super) files: Lru<(u64, Access), File>,
    /// Each with the number of bytes that it can show.
    pub(super) mappings: Lru<u64, (Source, u64)>,
    pub(super) indexes: Lru<u64, (Arc<IndexPages>, StoredIndex)>,
    pub(super) aborts: Lru<u64, (Bytes, StoredAborts)>,
    /// Unset by `ReadMode::Copied`, and once the kernel has shown that it cannot fault pages in.
    pub(super) may_map: AtomicBool,
    pub(super) has_failed_to_map: AtomicBool,
    files_max: usize,
    dirty_files: AtomicUsize,
}

impl FileCache {
    pub fn new(read_mode: ReadMode, files_max: usize) -> Self {
        Self {
            last_id: AtomicU64::new(0),
            files: Lru::new(files_max),
            mappings: Lru::new(MAPPINGS_MAX),
            indexes: Lru::new(MAPPINGS_MAX),
            aborts: Lru::new(ABORT_INDEXES_MAX),
            may_map: (read_mode == ReadMode::Mapped).into(),
            has_failed_to_map: false.into(),
            files_max,
            dirty_files: AtomicUsize::new(0),
        }
    }

    pub(super) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed)
    }

    pub(super) fn forget(&self, id: u64) {
        self.files.remove(&(id, Access::Write));
        self.files.remove(&(id, Access::Direct));
        self.mappings.remove(&id);
        self.indexes.remove(&id);
        self.aborts.remove(&id);
    }

    /// Counts `file` among those that are held open until they are synced.
    pub fn hold(self: &Arc<Self>, file: File) -> DirtyFile {
        let is_over_limit = self.dirty_files.fetch_add(1, Relaxed) >= self.files_max;
        DirtyFile(Arc::new(Held {
            file,
            is_over_limit,
            cache: Arc::clone(self),
        }))
    }

    pub fn can_hold_another(&self) -> bool {
        self.dirty_files.load(Relaxed) < self.files_max
    }

    pub fn files_max(&self) -> usize {
        self.files_max
    }

    pub fn open_files(&self) -> usize {
        self.files.0.lock().len()
    }

    pub fn mappings(&self) -> usize {
        self.mappings.0.lock().len()
    }
}

/// A file with unsynced writes.
#[derive(Clone)]
pub(crate) struct DirtyFile(Arc<Held>);

struct Held {
    file: File,
    is_over_limit: bool,
    cache: Arc<FileCache>,
}

impl DirtyFile {
    /// Whether so many are held that this one must be synced at once.
    pub fn is_over_limit(&self) -> bool {
        self.0.is_over_limit
    }
}

impl Deref for DirtyFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0.file
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.cache.dirty_files.fetch_sub(1, Relaxed);
    }
}
