//! The store for several processes or hosts: etcd, through its gRPC API.

mod alarm;
mod channel;
mod client;
mod endpoint;
mod failure;
mod grpc;
mod keyspace;
mod lease;
mod login;
mod member;
mod read;
mod resolver;
mod socket;
mod swap;
mod watch;
mod wire;

use std::time::Duration;

use bytes::Bytes;

use self::client::Client;
use self::keyspace::Keyspace;
use super::contract::{
    Entry, Listing, MetadataStore, Registration, StoreError, Swap, SwapOutcome, Version, Watch,
};
use super::limits;
#[cfg(feature = "tls")]
use crate::tls::Tls;

/// A store in an etcd cluster. Clones share their connections.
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
    client: Client,
    keyspace: Keyspace,
}

impl EtcdStore {
    /// A store on `endpoints`: members of one etcd cluster, separated by commas, each as
    /// `HOST:PORT` or `http://HOST:PORT`, or else each as `https://HOST:PORT`. With those, every call
    /// is refused until `with_tls` (feature `tls`) says whom to trust. Nothing is contacted until
    /// the first call.
    ///
    /// # Errors
    /// [`StoreError::Refused`], naming the endpoint, if one is malformed.
    pub fn new(endpoints: impl AsRef<str>) -> Result<Self, StoreError> {
        Ok(Self {
            client: Client::new(endpoint::parse_list(endpoints.as_ref())?),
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

    /// Checks each member's certificate against the authorities of `tls` and the endpoint's host,
    /// and presents the identity of `tls` if it has one.
    ///
    /// # Errors
    /// [`StoreError::Refused`] unless the endpoints are `https://`.
    #[cfg(feature = "tls")]
    pub fn with_tls(self, tls: Tls) -> Result<Self, StoreError> {
        let client = self.client.with_tls(&tls)?;
        Ok(Self { client, ..self })
    }

    /// Logs in to etcd as `user`: at the first call, and again whenever etcd drops the token.
    /// With a wrong password, calls give [`StoreError::Refused`].
    ///
    /// # Errors
    /// [`StoreError::Refused`] if either is empty, or if they would leave this host without TLS.
    pub fn with_credentials(
        self,
        user: impl Into<String>,
        password: impl Into<String>,
    ) -> Result<Self, StoreError> {
        let client = self.client.with_login(user.into(), password.into())?;
        Ok(Self { client, ..self })
    }
}

impl MetadataStore for EtcdStore {
    fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        limits::check_key(key)?;
        read::get(&self.client, &self.keyspace, key)
    }

    fn list(&self, prefix: &str) -> Result<Listing, StoreError> {
        read::list(&self.client, &self.keyspace, prefix)
    }

    fn compare_and_swap(&self, swaps: &[Swap]) -> Vec<Result<SwapOutcome, StoreError>> {
        swap::compare_and_swap(&self.client, &self.keyspace, swaps)
    }

    fn watch(&self, prefix: &str, version: Version) -> Result<Box<dyn Watch>, StoreError> {
        watch::start(&self.client, &self.keyspace, prefix, version)
    }

    fn register(
        &self,
        key: &str,
        value: Bytes,
        ttl: Duration,
    ) -> Result<Box<dyn Registration>, StoreError> {
        limits::check_registration(key, &value, ttl)?;
        lease::register(&self.client, self.keyspace.key(key), value, ttl)
    }

    fn alarm(&self) -> Result<Option<String>, StoreError> {
        alarm::raised(&self.client)
    }
}
