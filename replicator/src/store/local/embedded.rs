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
    /// Opens the store in `directory`, creating both if need be, and locks it until the last
    /// clone is dropped.
    ///
    /// # Errors
    /// [`StoreError::Refused`] if the store is in use, damaged or in a newer format;
    /// [`StoreError::Unavailable`] if the file system fails.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, StoreError> {
        let (file, contents) = StoreFile::open(directory.as_ref())?;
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
