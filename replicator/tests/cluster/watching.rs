//! How a node follows the store when its watches break or fall behind.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use strandline_engine::PartitionName;
use strandline_replicator::store::{
    Change, Entry, Listing, MemoryStore, MetadataStore, Registration, StoreError, Swap,
    SwapOutcome, Version, Watch,
};
use strandline_replicator::{Exclusion, PartitionSpec, Role};

use crate::harness::{Cluster, eventually, id, spec};

const EVERYTHING: &str = "strandline/";

#[derive(Default)]
struct Faults {
    store: MemoryStore,
    /// What the watch on everything gives instead of changes.
    watch: Option<Result<(), StoreError>>,
    /// After one error, it only stalls.
    fails_once: bool,
    watches_failed: usize,
    full_listings: usize,
}

#[derive(Clone)]
struct Faulty(Arc<Mutex<Faults>>);

struct FaultyWatch(Faulty, Box<dyn Watch>);

impl Faulty {
    /// Starts `node` on the cluster's store, with no faults yet.
    fn start(cluster: &mut Cluster, node: u32) -> Self {
        let faulty = Self(Arc::default());
        faulty.0.lock().store = cluster.store.clone();
        cluster.start_with(node, |builder| builder.store(faulty.clone()));
        faulty.0.lock().full_listings = 0;
        faulty
    }

    fn store(&self) -> MemoryStore {
        self.0.lock().store.clone()
    }

    /// Fails every watch on everything while `meanwhile` runs.
    fn break_watch(&self, error: StoreError, meanwhile: impl FnOnce()) {
        let before = self.0.lock().watches_failed;
        self.0.lock().watch = Some(Err(error));
        eventually("the watch to fail", || {
            (self.0.lock().watches_failed > before).then_some(())
        });
        meanwhile();
        self.0.lock().watch = None;
    }
}

impl MetadataStore for Faulty {
    fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        self.store().get(key)
    }

    fn list(&self, prefix: &str) -> Result<Listing, StoreError> {
        self.0.lock().full_listings += usize::from(prefix == EVERYTHING);
        self.store().list(prefix)
    }

    fn compare_and_swap(&self, swaps: &[Swap]) -> Vec<Result<SwapOutcome, StoreError>> {
        self.store().compare_and_swap(swaps)
    }

    fn watch(&self, prefix: &str, version: Version) -> Result<Box<dyn Watch>, StoreError> {
        let watch = self.store().watch(prefix, version)?;
        Ok(match prefix {
            EVERYTHING => Box::new(FaultyWatch(self.clone(), watch)),
            _ => watch,
        })
    }

    fn register(
        &self,
        key: &str,
        value: Bytes,
        ttl: Duration,
    ) -> Result<Box<dyn Registration>, StoreError> {
        self.store().register(key, value, ttl)
    }
}

impl Watch for FaultyWatch {
    fn next(&mut self, timeout: Duration) -> Result<Vec<Change>, StoreError> {
        let mut faults = self.0.0.lock();
        let fault = faults.watch.clone();
        faults.watches_failed += usize::from(fault.is_some());
        if faults.fails_once && fault.is_some() {
            faults.watch = Some(Ok(()));
        }
        drop(faults);
        let Some(fault) = fault else {
            return self.1.next(timeout);
        };
        thread::sleep(timeout);
        fault.map(|()| Vec::new())
    }
}

fn unavailable() -> StoreError {
    StoreError::Unavailable("the test broke it".into())
}

fn stall(faulty: &Faulty) {
    faulty.0.lock().watch = Some(Ok(()));
    eventually("the watch to stall", || {
        (faulty.0.lock().watches_failed > 0).then_some(())
    });
}

#[test]
fn a_broken_watch_resumes_and_only_a_compacted_one_lists() {
    let mut cluster = Cluster::new(1);
    cluster.create(spec(&[1]));
    let faulty = Faulty::start(&mut cluster, 2);
    faulty.0.lock().fails_once = true;
    for (error, allowed) in [(unavailable(), true), (StoreError::Compacted, false)] {
        let change = || cluster.at(1).set_unclean_elections(allowed).blocking();
        faulty.break_watch(error.clone(), || change().unwrap());
        cluster.wait(2, move |status| status.unclean_elections == allowed);
        let has_listed = faulty.0.lock().full_listings > 0;
        assert_eq!(has_listed, error == StoreError::Compacted);
    }
}

#[test]
fn a_watch_that_always_fails_gives_way_to_a_listing() {
    let mut cluster = Cluster::new(1);
    cluster.create(spec(&[1]));
    Faulty::start(&mut cluster, 2).break_watch(unavailable(), || {
        cluster
            .at(1)
            .set_unclean_elections(true)
            .blocking()
            .unwrap();
        cluster.wait(2, |status| status.unclean_elections);
    });
}

#[test]
fn a_node_stops_if_its_watch_would_resume_in_a_restored_store() {
    let mut cluster = Cluster::new(0);
    let faulty = Faulty::start(&mut cluster, 1);
    let (restored, backup) = (MemoryStore::new(), cluster.store.list(EVERYTHING).unwrap());
    cluster.create(spec(&[1]));
    let member = || cluster.store.get("strandline/members/1").unwrap().unwrap();
    eventually("the proof", || {
        (member().version > backup.version).then_some(())
    });

    let kept = backup.entries.into_iter().map(|it| (it.key, it.value));
    let fillers = (0..100).map(|index| (format!("other/{index}"), Bytes::new()));
    for (key, value) in kept.chain(fillers) {
        restored.compare_and_swap(&[Swap::put(key, None, value)]);
    }
    faulty.break_watch(unavailable(), || {
        faulty.0.lock().store = restored;
        let reason = eventually("the node to stop", || cluster.node(1).exclusion().cloned());
        assert_eq!(reason, Exclusion::StoreWentBack { witness: id(1) });
    });
}

#[test]
fn a_death_is_heard_while_the_partitions_states_are_held_up() {
    let mut cluster = Cluster::new(1);
    let faulty = Faulty::start(&mut cluster, 2);
    stall(&faulty);
    assert_eq!(cluster.node(2).nodes().len(), 2);
    cluster.stop(1);
    eventually("node 2 to be alone", || {
        (cluster.node(2).nodes().len() == 1).then_some(())
    });
}

#[test]
fn many_states_that_the_watch_withholds_are_read_without_a_listing() {
    let mut cluster = Cluster::new(2);
    let faulty = Faulty::start(&mut cluster, 3);
    let created = (0..40).map(|index| {
        let spec = PartitionSpec::new(PartitionName::new("t", index).unwrap(), [1, 2, 3].map(id));
        cluster.node(1).create_partition(spec)
    });
    let created = Vec::from_iter(created).into_iter();
    let partitions = Vec::from_iter(created.map(|ticket| ticket.blocking().unwrap()));
    let wait_to_follow = |node, leader| {
        eventually("every partition to be followed", || {
            let statuses = cluster.node(node).partitions().into_iter();
            let statuses = statuses.map(|partition| partition.status().unwrap());
            let following = statuses.filter(|it| (it.role, it.leader) == (Role::Follower, leader));
            (following.count() == partitions.len()).then_some(())
        })
    };
    [2, 3]
        .into_iter()
        .for_each(|node| wait_to_follow(node, Some(id(1))));

    stall(&faulty);
    for moved in Vec::from_iter(partitions.iter().map(|it| it.move_leadership(id(2)))) {
        moved.blocking().unwrap();
    }
    wait_to_follow(3, Some(id(2)));
    assert_eq!(faulty.0.lock().full_listings, 0);
}
