//! Bounded caches of descriptors, mappings and checked indexes.

use std::io::ErrorKind::{OutOfMemory, Unsupported};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;

use super::aborts::StoredAborts;
use super::index::IndexEntry;
use super::index_file::StoredIndex;
use super::index_pages::IndexPages;
use super::names::{aborts_path, index_path, log_path, time_index_path};
use super::source::Source;
use crate::config::ReadMode;
use crate::disk::{Access, DirLock, Disk, File, must_exist};
use crate::error::Result;
use crate::ids::Offset;

/// For segments, and as many for indexes. The back end has a cap for the whole process too.
const MAPPINGS_MAX: usize = 8192;
const ABORT_INDEXES_MAX: usize = 1024;
const REMAINS_MAX: usize = 16;
const MAPPING_BYTES_MIN: u64 = 1 << 20;

/// One segment of one generation of a log.
#[derive(Clone, Copy)]
pub(crate) struct SegmentRef<'a> {
    pub dir: &'a Path,
    pub generation: u64,
    pub base: Offset,
}

type Key = (u64, Offset);

impl SegmentRef<'_> {
    fn key(&self) -> Key {
        (self.generation, self.base)
    }
}

/// Keeps a segment's blocks allocated after it is unlinked.
pub(crate) struct Remains {
    _file: Option<File>,
    _mapping: Option<(Source, u64)>,
}

pub(crate) struct FileCache {
    disk: Disk,
    /// Unset by `ReadMode::Copied`, and once the kernel has shown that it cannot fault pages in.
    may_map: AtomicBool,
    has_failed_to_map: AtomicBool,
    lock: Weak<dyn DirLock>,
    files: Mutex<LruCache<Key, File>>,
    /// Each with the number of bytes that it can show.
    mappings: Mutex<LruCache<Key, (Source, u64)>>,
    indexes: Mutex<LruCache<Key, (Arc<IndexPages>, StoredIndex)>>,
    aborts: Mutex<LruCache<Key, (Bytes, StoredAborts)>>,
    /// Of unlinked segments, waiting to be freed.
    remains: Mutex<Vec<Remains>>,
}

fn lru<V>(capacity: usize) -> Mutex<LruCache<Key, V>> {
    let mut cache = LruCache::unbounded();
    cache.resize(NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN));
    Mutex::new(cache)
}

impl FileCache {
    pub fn new(disk: Disk, lock: &Arc<dyn DirLock>, read_mode: ReadMode, files: usize) -> Self {
        Self {
            disk,
            may_map: (read_mode == ReadMode::Mapped).into(),
            has_failed_to_map: false.into(),
            lock: Arc::downgrade(lock),
            files: lru(files),
            mappings: lru(MAPPINGS_MAX),
            remains: Mutex::default(),
            aborts: lru(ABORT_INDEXES_MAX),
            indexes: lru(MAPPINGS_MAX),
        }
    }

    /// The segment's `.log`, open for reading and writing.
    pub fn file(&self, segment: SegmentRef<'_>) -> Result<File> {
        if let Some(file) = self.files.lock().get(&segment.key()) {
            return Ok(file.clone());
        }
        let file = self.open(&log_path(segment.dir, segment.base), Access::Write)?;
        // Bound to a name so that the evicted file is closed after the lock is released.
        let _evicted = self.files.lock().push(segment.key(), file.clone());
        Ok(file)
    }

    /// Opens any file, giving up the cached descriptors if the process has run out.
    pub fn open(&self, path: &Path, access: Access) -> Result<File> {
        match self.disk.open(path, access) {
            Err(error) if error.is_out_of_descriptors() => {
                self.files.lock().clear();
                self.disk.open(path, access)
            }
            result => result,
        }
    }

    /// A source for the first `len` bytes of the segment, which have been written.
    pub fn source(&self, segment: SegmentRef<'_>, len: u32) -> Result<Source> {
        let len = u64::from(len);
        if let Some((source, capacity)) = self.mappings.lock().get(&segment.key())
            && len <= *capacity
        {
            return Ok(source.clone());
        }
        let file = must_exist(&log_path(segment.dir, segment.base), self.file(segment))?;
        let capacity = len.next_power_of_two().max(MAPPING_BYTES_MIN);
        let Some(source) = self.map(&file, capacity) else {
            return Ok(Source::Copied(file));
        };
        let _evicted = (self.mappings.lock()).push(segment.key(), (source.clone(), capacity));
        Ok(source)
    }

    /// The last stored index entry at or below the relative `offset`. The outer `None` means that
    /// the file cannot be read, or is not what `stored` says.
    pub fn seek(
        &self,
        segment: SegmentRef<'_>,
        stored: StoredIndex,
        offset: u64,
    ) -> Result<Option<Option<IndexEntry>>> {
        let Some(pages) = self.index_pages(segment, stored)? else {
            return Ok(None);
        };
        let open = || self.open(&index_path(segment.dir, segment.base), Access::Read);
        let entry = if_usable(pages.seek(offset, |page| open()?.read(page)))?;
        if entry.is_none() {
            let _dropped_unlocked = self.indexes.lock().pop(&segment.key());
        }
        Ok(entry)
    }

    fn index_pages(
        &self,
        segment: SegmentRef<'_>,
        stored: StoredIndex,
    ) -> Result<Option<Arc<IndexPages>>> {
        if let Some((pages, checked)) = self.indexes.lock().get(&segment.key())
            && *checked == stored
        {
            return Ok(Some(Arc::clone(pages)));
        }
        let Some(bytes) = self.index(segment, stored)? else {
            return Ok(None);
        };
        let pages = Arc::new(IndexPages::new(bytes, || {
            let file = self.open(&index_path(segment.dir, segment.base), Access::Read);
            self.map(&file.ok()?, stored.len())
        }));
        let _evicted = (self.indexes.lock()).push(segment.key(), (Arc::clone(&pages), stored));
        Ok(Some(pages))
    }

    /// The stored entries of the segment's index, read afresh; `None` if the file cannot be read,
    /// or is not what `stored` says.
    pub fn index(&self, segment: SegmentRef<'_>, stored: StoredIndex) -> Result<Option<Vec<u8>>> {
        let bytes = self.read_start(&index_path(segment.dir, segment.base), stored.len())?;
        Ok(bytes.filter(|bytes| stored.matches(bytes)))
    }

    /// The same of its time index. Searches by time are rare, so that is read afresh for each.
    pub fn time_index(
        &self,
        segment: SegmentRef<'_>,
        stored: StoredIndex,
    ) -> Result<Option<Vec<u8>>> {
        let bytes = self.read_start(&time_index_path(segment.dir, segment.base), stored.len())?;
        Ok(bytes.filter(|bytes| stored.matches(bytes)))
    }

    /// The same of its index of aborted transactions, which is kept in memory.
    pub fn aborts(&self, segment: SegmentRef<'_>, stored: StoredAborts) -> Result<Option<Bytes>> {
        if stored.len() == 0 {
            return Ok(Some(Bytes::new()));
        }
        if let Some((bytes, checked)) = self.aborts.lock().get(&segment.key())
            && *checked == stored
        {
            return Ok(Some(bytes.clone()));
        }
        let bytes = self.read_start(&aborts_path(segment.dir, segment.base), stored.len())?;
        let bytes = bytes.filter(|bytes| stored.matches(bytes)).map(Bytes::from);
        if let Some(bytes) = &bytes {
            let _evicted = (self.aborts.lock()).push(segment.key(), (bytes.clone(), stored));
        }
        Ok(bytes)
    }

    /// Up to `len` bytes of a file that can be rebuilt.
    fn read_start(&self, path: &Path, len: u64) -> Result<Option<Vec<u8>>> {
        if len == 0 {
            return Ok(Some(Vec::new()));
        }
        let file = self.open(path, Access::Read);
        if_usable(file.and_then(|file| file.read(0..len.min(file.len()?))))
    }

    /// Lets go of a segment that has been cut or removed.
    pub fn forget(&self, segment: SegmentRef<'_>) {
        let _file = self.files.lock().pop(&segment.key());
        let _mapping = self.mappings.lock().pop(&segment.key());
        let _index = self.indexes.lock().pop(&segment.key());
        let _aborts = self.aborts.lock().pop(&segment.key());
    }

    pub fn room_for_remains(&self) -> usize {
        REMAINS_MAX.saturating_sub(self.remains.lock().len())
    }

    /// Takes hold of a segment that is about to be unlinked, as far as it can.
    pub fn take_remains(&self, segment: SegmentRef<'_>) -> Remains {
        let cached = self.files.lock().pop(&segment.key());
        let path = log_path(segment.dir, segment.base);
        Remains {
            _file: cached.or_else(|| self.disk.open(&path, Access::Read).ok()),
            _mapping: self.mappings.lock().pop(&segment.key()),
        }
    }

    pub fn leave_remains(&self, remains: &mut Vec<Remains>) {
        self.remains.lock().append(remains);
    }

    /// Frees one unlinked segment, which can be slow. Returns whether there was any.
    pub fn free_remains(&self) -> bool {
        let dropped_unlocked = self.remains.lock().pop();
        dropped_unlocked.is_some()
    }

    pub fn clear(&self) {
        self.remains.lock().clear();
        self.files.lock().clear();
        self.mappings.lock().clear();
        self.indexes.lock().clear();
        self.aborts.lock().clear();
    }

    pub fn open_files(&self) -> usize {
        self.files.lock().len()
    }

    pub fn mappings(&self) -> usize {
        self.mappings.lock().len()
    }

    /// `None` if plain reads must serve.
    fn map(&self, file: &File, capacity: u64) -> Option<Source> {
        let lock = self.lock.upgrade().filter(|_| self.may_map.load(Relaxed))?;
        let error = match file.map(capacity, lock) {
            Ok(mapping) => return Some(Source::mapped(mapping, &self.disk, file.path())),
            Err(error) => error,
        };
        if !self.has_failed_to_map.swap(true, Relaxed) {
            tracing::warn!(%error, "plain reads take over where a file cannot be mapped");
        }
        if error.is_io(Unsupported) {
            self.may_map.store(false, Relaxed);
        }
        // This makes room for a later read, so the mappings follow what is being read.
        let _evicted = self.mappings.lock().pop_lru();
        None
    }
}

/// An index is rebuilt after any failure but a lack of resources, which says nothing of the file.
fn if_usable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_out_of_descriptors() || error.is_io(OutOfMemory) => Err(error),
        result => Ok(result.ok()),
    }
}
