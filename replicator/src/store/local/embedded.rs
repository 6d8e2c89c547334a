//! The store that keeps its table in a local file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::file::StoreFile;
use super::shared::SharedTable;
use crate::store::contract::{
    Change, Entry, Listing, MetadataStore, Registration, StoreError, Swap, SwapOutcome, Version,
    Watch,
};

/// A durable store in a local directory, for any number of nodes in one process.
///
/// Give each node a clone. Every write is synced before anyone sees it, with one sync for a whole
/// [`compare_and_swap`](MetadataStore::compare_and_swap) call. Reads come from memory.
/// Registrations end with the process.
#[derive(Clone)]
pub struct EmbeddedStore {
    table: Arc<SharedTable>,
    file: Arc<Mutex<StoreFile>>,
}

impl EmbeddedStore {
    /// Present once the store has been moved into another.
    pub(crate) const MOVED_KEY: &str = "strandline/moved";

    /// Opens the store in `directory`, creating both if need be, and locks it until the last
    /// clone is dropped.
    ///
    /// # Errors
    /// [`StoreError::Refused`] if the store is in use, damaged, moved or in a newer format;
    /// [`StoreError::Unavailable`] if the file system fails.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, StoreError> {
        let store = Self::open_or_create(directory.as_ref())?;
        if store.get(Self::MOVED_KEY)?.is_some() {
            return Err(StoreError::Refused(format!(
                "{} has been moved to another store, which its nodes must use",
                directory.as_ref().display()
            )));
        }
        Ok(store)
    }

    /// Creates nothing, and takes one that has been moved already.
    pub(crate) fn open_to_move(directory: &Path) -> Result<Self, StoreError> {
        StoreFile::expect(directory)?;
        Self::open_or_create(directory)
    }

    fn open_or_create(directory: &Path) -> Result<Self, StoreError> {
        let (file, contents) = StoreFile::open(directory)?;
        Ok(Self {
            table: SharedTable::new(contents),
            file: Arc::new(Mutex::new(file)),
        })
    }

    fn persist(&self, changes: &[Change]) -> Result<(), StoreError> {
        self.file
            .lock()
            .commit(changes, || self.table.list_unleased())
    }
}

impl MetadataStore for EmbeddedStore {
    fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        self.table.get(key)
    }

    fn list(&self, prefix: &str) -> Result<Listing, StoreError> {
        Ok(self.table.list(prefix))
    }

    fn compare_and_swap(&self, swaps: &[Swap]) -> Vec<Result<SwapOutcome, StoreError>> {
        self.table
            .compare_and_swap(swaps, |changes| self.persist(changes))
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
        self.table
            .register(key, value, ttl, |changes| self.persist(changes))
    }
}

impl fmt::Debug for EmbeddedStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("EmbeddedStore")
            .finish_non_exhaustive()
    }
}
