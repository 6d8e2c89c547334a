//! The store for several processes or hosts: etcd, through its v3 JSON gateway.

mod access;
mod alarm;
mod endpoint;
mod failure;
mod gateway;
#[cfg(feature = "tls")]
mod https;
mod keyspace;
mod lease;
mod login;
mod member;
mod read;
mod resolver;
mod swap;
mod watch;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use self::access::Access;
use self::gateway::Gateway;
use self::keyspace::Keyspace;
use self::login::Login;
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
    gateway: Arc<Gateway>,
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
        let access = Access {
            endpoints: endpoint::parse_list(endpoints.as_ref())?,
            agent: access::plain_agent(),
            has_tls: false,
            login: None,
        };
        Ok(Self {
            gateway: Gateway::new(access),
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
        let mut access = self.gateway.access.clone();
        if !access.endpoints.is_https {
            let reason = "TLS is set for etcd, so its endpoints must begin with https://";
            return Err(StoreError::Refused(reason.into()));
        }
        (access.agent, access.has_tls) = (access::https_agent(&tls)?, true);
        let gateway = Gateway::new(access);
        Ok(Self { gateway, ..self })
    }

    /// Logs in to etcd as `user`: at the first call, and again whenever etcd drops the token.
    /// With a wrong password, calls give [`StoreError::Refused`].
    ///
    /// The HTTP client dumps all that it sends to the `log` crate, at the trace level of the target
    /// `ureq_proto`. An application that has such a logger must keep that target above trace.
    ///
    /// # Errors
    /// [`StoreError::Refused`] if either is empty, or if they would leave this host without TLS.
    pub fn with_credentials(
        self,
        user: impl Into<String>,
        password: impl Into<String>,
    ) -> Result<Self, StoreError> {
        let mut access = self.gateway.access.clone();
        if !(access.endpoints.is_https || access.endpoints.are_loopback) {
            let reason = "etcd's password would cross the network in the clear; use https://";
            return Err(StoreError::Refused(reason.into()));
        }
        access.login = Some(Arc::new(Login::new(user.into(), password.into())?));
        let gateway = Gateway::new(access);
        Ok(Self { gateway, ..self })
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

    fn alarm(&self) -> Result<Option<String>, StoreError> {
        alarm::raised(&self.gateway)
    }
}
