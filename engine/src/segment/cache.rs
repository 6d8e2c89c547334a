//! Bounded caches of descriptors, mappings and checked indexes.

use std::io::ErrorKind::OutOfMemory;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;

use super::aborts::StoredAborts;
use super::index_file::StoredIndex;
use super::names::{aborts_path, index_path, log_path, time_index_path};
use super::scan::Source;
use crate::config::ReadMode;
use crate::disk::{Access, DirLock, Disk, File, must_exist};
use crate::error::{Damage, Error, Flaw, Result};
use crate::ids::Offset;

/// Far below the kernel's default limit of 65,530 mappings a process.
const MAPPINGS_MAX: usize = 8192;
/// A full segment's index has 2 MiB, which `ReadMode::Copied` keeps on the heap.
const COPIED_INDEXES_MAX: usize = 256;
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
    read_mode: ReadMode,
    lock: Weak<dyn DirLock>,
    files: Mutex<LruCache<Key, File>>,
    /// Each with the number of bytes that it can show.
    mappings: Mutex<LruCache<Key, (Source, u64)>>,
    indexes: Mutex<LruCache<Key, (Bytes, StoredIndex)>>,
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
            read_mode,
            lock: Arc::downgrade(lock),
            files: lru(files),
            mappings: lru(MAPPINGS_MAX),
            remains: Mutex::default(),
            aborts: lru(ABORT_INDEXES_MAX),
            indexes: lru(match read_mode {
                ReadMode::Mapped => MAPPINGS_MAX,
                ReadMode::Copied => COPIED_INDEXES_MAX,
            }),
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
        let source = self.source_of(file, len, capacity)?;
        if matches!(source, Source::Mapped { .. }) {
            let _evicted = self
                .mappings
                .lock()
                .push(segment.key(), (source.clone(), capacity));
        }
        Ok(source)
    }

    /// The stored entries of the segment's index; `None` if the file is not what `stored` says.
    pub fn index(&self, segment: SegmentRef<'_>, stored: StoredIndex) -> Result<Option<Bytes>> {
        let path = || index_path(segment.dir, segment.base);
        let wanted = (segment.key(), stored, stored.len());
        self.checked(&self.indexes, wanted, path, StoredIndex::matches)
    }

    /// The same for its index of aborted transactions.
    pub fn aborts(&self, segment: SegmentRef<'_>, stored: StoredAborts) -> Result<Option<Bytes>> {
        let path = || aborts_path(segment.dir, segment.base);
        let wanted = (segment.key(), stored, stored.len());
        self.checked(&self.aborts, wanted, path, StoredAborts::matches)
    }

    /// The first `len` bytes of a file, if they match what the state has `stored` of them.
    fn checked<S: Copy + PartialEq>(
        &self,
        cache: &Mutex<LruCache<Key, (Bytes, S)>>,
        (key, stored, len): (Key, S, u64),
        path: impl FnOnce() -> PathBuf,
        matches: fn(S, &[u8]) -> bool,
    ) -> Result<Option<Bytes>> {
        if len == 0 {
            return Ok(Some(Bytes::new()));
        }
        if let Some((bytes, checked)) = cache.lock().get(&key)
            && *checked == stored
        {
            return Ok(Some(bytes.clone()));
        }
        let loaded = self
            .open(&path(), Access::Read)
            .and_then(|file| self.source_of(file, len, len))
            .and_then(|source| source.fetch(0..len));
        match loaded {
            Ok(bytes) if matches(stored, &bytes) => {
                let _evicted = cache.lock().push(key, (bytes.clone(), stored));
                Ok(Some(bytes))
            }
            Err(error) if error.is_out_of_descriptors() || error.is_io(OutOfMemory) => Err(error),
            _ => Ok(None),
        }
    }

    /// The same of its time index. Searches by time are rare, so that is read afresh for each.
    pub fn time_index(
        &self,
        segment: SegmentRef<'_>,
        stored: StoredIndex,
    ) -> Result<Option<Vec<u8>>> {
        if stored.len() == 0 {
            return Ok(Some(Vec::new()));
        }
        let file = self.open(&time_index_path(segment.dir, segment.base), Access::Read);
        match file.and_then(|file| file.read(0..stored.len().min(file.len()?))) {
            Err(error) if error.is_out_of_descriptors() => Err(error),
            read => Ok(read.ok().filter(|bytes| stored.matches(bytes))),
        }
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

    fn source_of(&self, file: File, len: u64, capacity: u64) -> Result<Source> {
        if self.read_mode == ReadMode::Copied {
            return Ok(Source::Copied(file));
        }
        // Touching a mapping past the end of its file would kill the process.
        let found = file.len()?;
        if found < len {
            return Err(Damage::new(file.path(), found, Flaw::Missing).into());
        }
        let mapping = file.map(capacity, self.lock.upgrade().ok_or(Error::Closed)?)?;
        Ok(Source::Mapped {
            mapping,
            path: file.path().into(),
        })
    }
}
