//! Where a cluster keeps who leads and who is in sync: a versioned store of opaque bytes.
//!
//! [`EmbeddedStore`] serves the nodes of one process, `EtcdStore` (feature `etcd`) serves several
//! processes or hosts, and [`MemoryStore`] serves tests. [`EmbeddedStore::move_to`] moves a cluster
//! to another store, and [`Rebuild`](crate::Rebuild) replaces one that is lost.

mod contract;
#[cfg(feature = "etcd")]
mod etcd;
mod limits;
mod local;
#[cfg(test)]
pub(crate) mod testing;

pub use contract::{
    Change, Entry, Listing, MetadataStore, Registration, StoreError, Swap, SwapOutcome, Version,
    Watch,
};
#[cfg(feature = "etcd")]
pub use etcd::EtcdStore;
pub use local::{EmbeddedStore, MemoryStore};
