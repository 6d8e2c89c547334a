//! The store for several processes or hosts: etcd, through its v3 JSON gateway.

mod endpoint;
mod gateway;
mod keyspace;
mod lease;
mod read;
mod swap;
mod watch;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use self::gateway::Gateway;
use self::keyspace::Keyspace;
use super::contract::{
    Entry, Listing, MetadataStore, Registration, StoreError, Swap, SwapOutcome, Version, Watch,
};
use super::limits;

/// A store in an etcd cluster, over plain HTTP. Clones share their connections.
///
/// Calls go to one endpoint until it fails, and then to the next. A swap that may have reached
/// etcd is never sent again: it fails with [`StoreError::Unavailable`]. A time to live is rounded
/// up to whole seconds, and to etcd's minimum of two. Proxy settings are ignored.
///
/// ```
/// use strandline_replicator::store::EtcdStore;
///
/// let store = EtcdStore::new("etcd-1:2379,etcd-2:2379,etcd-3:2379")?.with_prefix("orders");
/// # Ok::<(), strandline_replicator::store::StoreError>(())
/// ```
#[derive(Clone, Debug)]
pub struct EtcdStore {
    gateway: Arc<Gateway>,
    keyspace: Keyspace,
}

impl EtcdStore {
    /// A store on `endpoints`: members of one etcd cluster, separated by commas, each as
    /// `HOST:PORT` or `http://HOST:PORT`. Nothing is contacted until the first call.
    ///
    /// # Errors
    /// [`StoreError::Refused`], naming the endpoint, if one is malformed.
    pub fn new(endpoints: impl AsRef<str>) -> Result<Self, StoreError> {
        let endpoints = endpoint::parse_list(endpoints.as_ref())?;
        Ok(Self {
            gateway: Arc::new(Gateway::new(endpoints)),
            keyspace: Keyspace::under(""),
        })
    }

    /// Keeps every key under `prefix`, so that several clusters can share one etcd.
    /// A `/` is added to a prefix that is not empty and does not end in one.
    #[must_use]
    pub fn with_prefix(self, prefix: impl AsRef<str>) -> Self {
        let keyspace = Keyspace::under(prefix.as_ref());
        Self { keyspace, ..self }
    }
}

impl MetadataStore for EtcdStore {
    fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        limits::check_key(key)?;
        read::get(&self.gateway, &self.keyspace, key)
    }

    fn list(&self, prefix: &str) -> Result<Listing, StoreError> {
        read::list(&self.gateway, &self.keyspace, prefix)
    }

    fn compare_and_swap(&self, swaps: &[Swap]) -> Vec<Result<SwapOutcome, StoreError>> {
        swap::compare_and_swap(&self.gateway, &self.keyspace, swaps)
    }

    fn watch(&self, prefix: &str, version: Version) -> Result<Box<dyn Watch>, StoreError> {
        watch::start(&self.gateway, &self.keyspace, prefix, version)
    }

    fn register(
        &self,
        key: &str,
        value: Bytes,
        ttl: Duration,
    ) -> Result<Box<dyn Registration>, StoreError> {
        limits::check_registration(key, &value, ttl)?;
        lease::register(&self.gateway, &self.keyspace.key(key), &value, ttl)
    }
}
