//! The handle through which a running log reaches one segment's files.
//!
//! Files are opened by name, as they are needed. So before a job removes or replaces them, it
//! *retires* their handle, and a reader whose handle was retired under it starts again. No deletion
//! or swap waits for a reader.

use std::io::ErrorKind::{OutOfMemory, Unsupported};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::RwLock;

use super::aborts::StoredAborts;
use super::cache::FileCache;
use super::index::IndexEntry;
use super::index_file::StoredIndex;
use super::index_pages::IndexPages;
use super::names::{aborts_path, index_path, log_path, time_index_path};
use super::source::Source;
use crate::error::Result;
use crate::fs::{Access, DirLock, Disk, File, must_exist};
use crate::ids::Offset;

const MAPPING_BYTES_MIN: u64 = 1 << 20;

/// Where a log's files are.
pub(crate) struct LogDir {
    path: PathBuf,
    disk: Disk,
    lock: Weak<dyn DirLock>,
    cache: Arc<FileCache>,
}

impl LogDir {
    pub fn new(path: PathBuf, disk: Disk, lock: Weak<dyn DirLock>, cache: Arc<FileCache>) -> Self {
        Self {
            path,
            disk,
            lock,
            cache,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn log_path(&self, base: Offset) -> PathBuf {
        log_path(&self.path, base)
    }

    /// Opens any file, giving up the cached descriptors if the process has run out.
    pub fn open(&self, path: &Path, access: Access) -> Result<File> {
        match self.disk.open(path, access) {
            Err(error) if error.is_out_of_descriptors() => {
                self.cache.files.clear();
                self.disk.open(path, access)
            }
            result => result,
        }
    }
}

pub(crate) struct SegmentFiles {
    id: u64,
    dir: Arc<LogDir>,
    base: Offset,
    is_retired: AtomicBool,
    readers: RwLock<()>,
}

impl SegmentFiles {
    pub(in crate::log) fn new(dir: &Arc<LogDir>, base: Offset) -> Arc<Self> {
        Arc::new(Self {
            id: dir.cache.next_id(),
            dir: Arc::clone(dir),
            base,
            is_retired: false.into(),
            readers: RwLock::default(),
        })
    }

    pub fn base(&self) -> Offset {
        self.base
    }

    pub(in crate::log) fn retire(&self) {
        self.is_retired.store(true, SeqCst);
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(SeqCst)
    }

    /// Runs `read`. Its result is `None` if the handle is retired, since the names may then have
    /// led to other files.
    pub fn read<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let _reading = self.readers.read();
        let result = (!self.is_retired()).then(read);
        result.filter(|_| !self.is_retired())
    }

    /// Waits for the reads through a retired handle. Only a job that shortens a file in place
    /// needs that, as a reader who touched a mapped page past the new end would get `SIGBUS`.
    pub fn wait_for_readers(&self) {
        drop(self.readers.write());
    }

    /// Lets go of the cached descriptors and mappings.
    pub fn close(&self) {
        self.dir.cache.forget(self.id);
    }

    /// Its `.log`, if that is open for `access`, which is `Write` or `Direct`.
    pub fn cached_file(&self, access: Access) -> Option<File> {
        self.dir.cache.files.get(&(self.id, access))
    }

    /// The same, opening it if need be.
    pub fn file(&self, access: Access) -> Result<File> {
        if let Some(file) = self.cached_file(access) {
            return Ok(file);
        }
        let file = self.dir.open(&self.dir.log_path(self.base), access)?;
        self.dir.cache.files.put((self.id, access), file.clone());
        Ok(file)
    }

    /// A source for the first `len` bytes of the segment, which have been written.
    pub fn source(&self, len: u32) -> Result<Source> {
        let (len, mappings) = (u64::from(len), &self.dir.cache.mappings);
        if let Some((source, _)) = mappings.get(&self.id).filter(|&(_, shown)| len <= shown) {
            return Ok(source.written_to(len));
        }
        let file = must_exist(&self.dir.log_path(self.base), self.file(Access::Write))?;
        let capacity = len.next_power_of_two().max(MAPPING_BYTES_MIN);
        let Some(source) = self.map(&file, capacity) else {
            return Ok(Source::Copied(file));
        };
        mappings.put(self.id, (source.clone(), capacity));
        Ok(source.written_to(len))
    }

    /// The last stored index entry at or below the relative `offset`. The outer `None` means that
    /// the file cannot be read, or is not what `stored` says.
    pub fn seek(&self, stored: StoredIndex, offset: u64) -> Result<Option<Option<IndexEntry>>> {
        let Some(pages) = self.index_pages(stored)? else {
            return Ok(None);
        };
        let entry = if_usable(pages.seek(offset, |page| self.open_index()?.read(page)))?;
        if entry.is_none() {
            self.dir.cache.indexes.remove(&self.id);
        }
        Ok(entry)
    }

    fn open_index(&self) -> Result<File> {
        (self.dir).open(&index_path(&self.dir.path, self.base), Access::Read)
    }

    fn index_pages(&self, stored: StoredIndex) -> Result<Option<Arc<IndexPages>>> {
        let indexes = &self.dir.cache.indexes;
        if let Some((pages, _)) = indexes.get(&self.id).filter(|(_, own)| *own == stored) {
            return Ok(Some(pages));
        }
        let Some(bytes) = self.index(stored)? else {
            return Ok(None);
        };
        let map = || self.map(&self.open_index().ok()?, stored.len());
        let pages = Arc::new(IndexPages::new(bytes, map));
        indexes.put(self.id, (Arc::clone(&pages), stored));
        Ok(Some(pages))
    }

    /// The stored entries of its index, read afresh; `None` if the file cannot be read, or is not
    /// what `stored` says.
    pub fn index(&self, stored: StoredIndex) -> Result<Option<Vec<u8>>> {
        let bytes = self.read_start(index_path, stored.len())?;
        Ok(bytes.filter(|bytes| stored.matches(bytes)))
    }

    /// The same of its time index. Searches by time are rare, so that is read afresh for each.
    pub fn time_index(&self, stored: StoredIndex) -> Result<Option<Vec<u8>>> {
        let bytes = self.read_start(time_index_path, stored.len())?;
        Ok(bytes.filter(|bytes| stored.matches(bytes)))
    }

    /// The same of its index of aborted transactions, which is kept in memory.
    pub fn aborts(&self, stored: StoredAborts) -> Result<Option<Bytes>> {
        let aborts = &self.dir.cache.aborts;
        if let Some((bytes, _)) = aborts.get(&self.id).filter(|(_, own)| *own == stored) {
            return Ok(Some(bytes));
        }
        let bytes = self.read_start(aborts_path, stored.len())?;
        let bytes = bytes.filter(|bytes| stored.matches(bytes)).map(Bytes::from);
        Ok(bytes.inspect(|bytes| aborts.put(self.id, (bytes.clone(), stored))))
    }

    /// Up to `len` bytes of a file that can be rebuilt.
    fn read_start(&self, path: fn(&Path, Offset) -> PathBuf, len: u64) -> Result<Option<Vec<u8>>> {
        if len == 0 {
            return Ok(Some(Vec::new()));
        }
        let file = (self.dir).open(&path(&self.dir.path, self.base), Access::Read);
        if_usable(file.and_then(|file| file.read(0..len.min(file.len()?))))
    }

    /// `None` if plain reads must serve.
    fn map(&self, file: &File, capacity: u64) -> Option<Source> {
        let cache = &self.dir.cache;
        let lock = (self.dir.lock.upgrade()).filter(|_| cache.may_map.load(Relaxed))?;
        let error = match file.map(capacity, lock) {
            Ok(mapping) => return Some(Source::mapped(mapping, &self.dir.disk, file.path())),
            Err(error) => error,
        };
        if !cache.has_failed_to_map.swap(true, Relaxed) {
            tracing::warn!(%error, "plain reads take over where a file cannot be mapped");
        }
        if error.is_io(Unsupported) {
            cache.may_map.store(false, Relaxed);
        }
        // This makes room for a later read, so the mappings follow what is being read.
        cache.mappings.remove_oldest();
        None
    }
}

impl Drop for SegmentFiles {
    fn drop(&mut self) {
        self.close();
    }
}

/// An index is rebuilt after any failure but a lack of resources, which says nothing of the file.
fn if_usable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_out_of_descriptors() || error.is_io(OutOfMemory) => Err(error),
        result => Ok(result.ok()),
    }
}
