//! The [`MetadataStore`] trait and the values that cross it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

/// A linearizable key-value store with compare-and-swap.
///
/// Calls block, and return within a few seconds even when the store is unreachable. Safety
/// rests on `get`, `list` and `compare_and_swap` alone: watches may lag, and registrations only
/// say who seems alive. The replicator keeps to keys under `strandline/`.
pub trait MetadataStore: Send + Sync + 'static {
    /// The latest value of `key`.
    fn get(&self, key: &str) -> Result<Option<Entry>, StoreError>;

    /// Every entry whose key starts with `prefix`, as of one moment, sorted by key.
    fn list(&self, prefix: &str) -> Result<Listing, StoreError>;

    /// Tries each swap, independently of the others, and gives one result for each.
    /// Keys must differ. After an error that swap may have been applied, or may be yet.
    fn compare_and_swap(&self, swaps: &[Swap]) -> Vec<Result<SwapOutcome, StoreError>>;

    /// Follows the changes under `prefix` that come after `version`.
    fn watch(&self, prefix: &str, version: Version) -> Result<Box<dyn Watch>, StoreError>;

    /// Sets `key`, replacing any value, until the registration is revoked or has not been
    /// renewed for `ttl`. Reads and watches see it as any other entry.
    fn register(
        &self,
        key: &str,
        value: Bytes,
        ttl: Duration,
    ) -> Result<Box<dyn Registration>, StoreError>;

    /// What an operator must mend in a store that still answers, such as a full quota, and how.
    /// Each node asks every few seconds, and logs and [reports](crate::Metrics::has_store_alarm) it.
    fn alarm(&self) -> Result<Option<String>, StoreError> {
        Ok(None)
    }
}

impl<T: MetadataStore + ?Sized> MetadataStore for Arc<T> {
    fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        T::get(self, key)
    }

    fn list(&self, prefix: &str) -> Result<Listing, StoreError> {
        T::list(self, prefix)
    }

    fn compare_and_swap(&self, swaps: &[Swap]) -> Vec<Result<SwapOutcome, StoreError>> {
        T::compare_and_swap(self, swaps)
    }

    fn watch(&self, prefix: &str, version: Version) -> Result<Box<dyn Watch>, StoreError> {
        T::watch(self, prefix, version)
    }

    fn register(
        &self,
        key: &str,
        value: Bytes,
        ttl: Duration,
    ) -> Result<Box<dyn Registration>, StoreError> {
        T::register(self, key, value, ttl)
    }

    fn alarm(&self) -> Result<Option<String>, StoreError> {
        T::alarm(self)
    }
}

/// A stream of changes, in the order of their versions.
pub trait Watch: Send {
    /// Waits up to `timeout` for changes; none means that the time passed.
    /// The changes of one version come in one call. After an error, start a new watch from the
    /// last version that came, or after [`StoreError::Compacted`], from a new listing.
    fn next(&mut self, timeout: Duration) -> Result<Vec<Change>, StoreError>;
}

/// A key that lives as long as its holder does. Dropping this lets it lapse, as a crash would.
pub trait Registration: Send {
    /// Starts the time to live afresh. Fails with [`StoreError::Lapsed`] if it is too late.
    fn renew(&mut self) -> Result<(), StoreError>;

    /// Removes the key now, unless a later registration has replaced it.
    fn revoke(self: Box<Self>) -> Result<(), StoreError>;
}

/// A moment in the store's history. Every write to a key gives it a greater version than any
/// it had before, even across a deletion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(u64);

impl Version {
    /// Wraps a bare number.
    pub const fn new(value: u64) -> Self {
        Self(value)
    }

    /// The bare number.
    pub const fn get(self) -> u64 {
        self.0
    }
}

/// A key, its value, and the version that wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The key.
    pub key: String,
    /// The value.
    pub value: Bytes,
    /// When the value was written.
    pub version: Version,
}

impl Entry {
    /// An entry, for a store to return.
    pub fn new(key: impl Into<String>, value: Bytes, version: Version) -> Self {
        let key = key.into();
        Self {
            key,
            value,
            version,
        }
    }
}

/// The entries under a prefix at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// The entries, sorted by key.
    pub entries: Vec<Entry>,
    /// The moment. A watch from it misses nothing.
    pub version: Version,
}

impl Listing {
    /// A listing, for a store to return.
    pub fn new(entries: Vec<Entry>, version: Version) -> Self {
        Self { entries, version }
    }
}

/// A write that takes effect only if its key is at the expected version.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Swap {
    /// The key.
    pub key: String,
    /// The version that the key must have; `None` if it must be absent.
    pub expected: Option<Version>,
    /// The new value; `None` deletes the key.
    pub value: Option<Bytes>,
}

impl Swap {
    /// Sets `key` if it is at `expected`, or absent for `None`.
    pub fn put(key: impl Into<String>, expected: Option<Version>, value: Bytes) -> Self {
        let (key, value) = (key.into(), Some(value));
        Self {
            key,
            expected,
            value,
        }
    }

    /// Deletes `key` if it is at `expected`.
    pub fn delete(key: impl Into<String>, expected: Version) -> Self {
        let (key, expected) = (key.into(), Some(expected));
        Self {
            key,
            expected,
            value: None,
        }
    }
}

/// How a [`Swap`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SwapOutcome {
    /// It took effect, durably, at this version.
    Applied(Version),
    /// The key was at another version. This is a linearizable read of what it held.
    Conflict(Option<Entry>),
}

/// One write seen by a [`Watch`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The key.
    pub key: String,
    /// The new value; `None` if the key was deleted or its registration lapsed.
    pub value: Option<Bytes>,
    /// When it happened.
    pub version: Version,
}

impl Change {
    /// A change, for a store to return.
    pub fn new(key: impl Into<String>, value: Option<Bytes>, version: Version) -> Self {
        let key = key.into();
        Self {
            key,
            value,
            version,
        }
    }
}

/// Why a store could not answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// It failed or did not answer in time. A write may still take effect.
    #[error("the metadata store is unavailable: {0}")]
    Unavailable(String),
    /// The request can never succeed, and changed nothing.
    #[error("the metadata store refused the request: {0}")]
    Refused(String),
    /// The store no longer has the changes that a watch needs next.
    #[error("the watch fell behind the history that the metadata store keeps")]
    Compacted,
    /// The registration was not renewed in time.
    #[error("the registration has lapsed")]
    Lapsed,
}
