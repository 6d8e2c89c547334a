//! An etcd store whose calls can be held back, so that etcd itself lapses a lease or compacts
//! past a watch at a moment that the test chooses.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use strandline_replicator::store::{
    Entry, EtcdStore, Listing, MetadataStore, Registration, StoreError, Swap, SwapOutcome, Version,
    Watch,
};

use crate::harness::eventually;

#[derive(Clone, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn close(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    pub fn open(&self) {
        self.0.store(false, Ordering::SeqCst);
    }

    pub fn is_open(&self) -> bool {
        !self.0.load(Ordering::SeqCst)
    }

    fn pass(&self) {
        eventually("a gate to open", || self.is_open().then_some(()));
    }
}

#[derive(Clone)]
pub struct Hindered {
    pub etcd: EtcdStore,
    pub new_watches: Gate,
    pub renewals: Gate,
}

impl MetadataStore for Hindered {
    fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        self.etcd.get(key)
    }

    fn list(&self, prefix: &str) -> Result<Listing, StoreError> {
        self.etcd.list(prefix)
    }

    fn compare_and_swap(&self, swaps: &[Swap]) -> Vec<Result<SwapOutcome, StoreError>> {
        self.etcd.compare_and_swap(swaps)
    }

    fn watch(&self, prefix: &str, version: Version) -> Result<Box<dyn Watch>, StoreError> {
        self.new_watches.pass();
        self.etcd.watch(prefix, version)
    }

    fn register(
        &self,
        key: &str,
        value: Bytes,
        ttl: Duration,
    ) -> Result<Box<dyn Registration>, StoreError> {
        let lease = self.etcd.register(key, value, ttl)?;
        Ok(Box::new(HinderedLease(lease, self.renewals.clone())))
    }
}

struct HinderedLease(Box<dyn Registration>, Gate);

impl Registration for HinderedLease {
    fn renew(&mut self) -> Result<(), StoreError> {
        self.1.pass();
        self.0.renew()
    }

    fn revoke(self: Box<Self>) -> Result<(), StoreError> {
        self.0.revoke()
    }
}
