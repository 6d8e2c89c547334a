//! Nodes that are alive, and must not lead.

use std::pin::Pin;
use std::sync::{Arc, RwLock, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use bytes::Bytes;

use strandline_replicator::store::{
    Entry, Listing, MemoryStore, MetadataStore, Registration, StoreError, Swap, SwapOutcome,
    Version, Watch,
};
use strandline_replicator::{Acks, Cause, Status, Ticket};

use crate::harness::{Cluster, batch, eventually, name, spec};

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn lone_leader() -> Cluster {
    let cluster = Cluster::tuned(1, |builder| builder.lag_limit(Duration::from_millis(500)));
    cluster.create(spec(&[1]));
    cluster
}

/// Has `run` called by the first thread named `thread` that wakes a waiter, once `cause` has been
/// called often enough.
fn run_on(
    cluster: &Cluster,
    thread: &'static str,
    cause: impl Fn(),
    run: impl Fn() + Send + Sync + 'static,
) -> Ticket<Status> {
    let (woken, was_there) = mpsc::channel();
    let waker = Waker::from(Arc::new(OnWake(move || {
        let is_there = thread::current().name() == Some(thread);
        _ = woken.send(is_there);
        if is_there {
            run();
        }
    })));
    let mut waiter = cluster.at(1).wait_until(|_| false);
    loop {
        let polled = Pin::new(&mut waiter).poll(&mut Context::from_waker(&waker));
        assert!(polled.is_pending());
        cause();
        if was_there.recv().unwrap() {
            return waiter;
        }
    }
}

/// A worker takes the step that follows an operator's request.
fn run_on_worker(cluster: &Cluster, run: impl Fn() + Send + Sync + 'static) -> Ticket<Status> {
    let request = || drop(cluster.at(1).set_unclean_elections(false));
    run_on(cluster, "strand-peer", request, run)
}

/// The thread that learns of a sync commits it, unless the partition is locked just then.
fn run_on_journal(cluster: &Cluster, run: impl Fn() + Send + Sync + 'static) -> Ticket<Status> {
    let write = || drop(cluster.at(1).try_submit(&batch("a"), Acks::All).unwrap());
    run_on(cluster, "strand-journal", write, run)
}

/// Panics when a partition's record is written to it.
struct FaultyStore(MemoryStore);

impl MetadataStore for FaultyStore {
    fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        self.0.get(key)
    }

    fn list(&self, prefix: &str) -> Result<Listing, StoreError> {
        self.0.list(prefix)
    }

    fn compare_and_swap(&self, swaps: &[Swap]) -> Vec<Result<SwapOutcome, StoreError>> {
        let is_record = |swap: &Swap| swap.key.ends_with(&name().to_string());
        assert!(!swaps.iter().any(is_record), "a faulty store");
        self.0.compare_and_swap(swaps)
    }

    fn watch(&self, prefix: &str, version: Version) -> Result<Box<dyn Watch>, StoreError> {
        self.0.watch(prefix, version)
    }

    fn register(
        &self,
        key: &str,
        value: Bytes,
        ttl: Duration,
    ) -> Result<Box<dyn Registration>, StoreError> {
        self.0.register(key, value, ttl)
    }
}

#[track_caller]
fn wait_until_registered(cluster: &Cluster, wanted: bool) {
    eventually("the registration to change", || {
        let entry = cluster.store.get("strandline/nodes/1").unwrap();
        (entry.is_some() == wanted).then_some(())
    });
}

#[test]
fn a_node_is_not_registered_while_its_worker_hangs() {
    let (cluster, gate) = (lone_leader(), Arc::new(RwLock::new(())));
    // Dropped before the cluster, so that a failure does not hang the test.
    let closed = gate.write().unwrap();
    let hang = gate.clone();
    let _commit = run_on_worker(&cluster, move || drop(hang.read()));
    wait_until_registered(&cluster, false);
    drop(closed);
    wait_until_registered(&cluster, true);
}

#[test]
fn a_node_stops_when_a_waker_panics() {
    for run_on in [run_on_worker, run_on_journal] {
        let cluster = lone_leader();
        let partition = cluster.at(1);
        let _waiter = run_on(&cluster, || panic!("a faulty waker"));
        let stopped = partition.wait_until(|_| false).blocking().unwrap_err();
        assert!(matches!(stopped.cause(), Cause::Closed));
        wait_until_registered(&cluster, false);
    }
}

#[test]
fn a_node_stops_when_its_store_panics() {
    let mut cluster = Cluster::new(0);
    let store = FaultyStore(cluster.store.clone());
    cluster.start_with(1, |builder| builder.store(store));
    let created = cluster.node(1).create_partition(spec(&[1])).blocking();
    assert!(matches!(created.unwrap_err().cause(), Cause::Closed));
    wait_until_registered(&cluster, false);
}
