//! Which process may be which node of which cluster.

use std::fs;
use std::path::Path;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use strandline_engine::Engine;
use strandline_replicator::store::{MemoryStore, MetadataStore, Swap};
use strandline_replicator::{Acks, Cause, Exclusion, Halt, Replicator, Standing};

use crate::harness::{Cluster, batch, eventually, id, name, spec};

/// No test can wait this out.
const LONG_LEASE: Duration = Duration::from_secs(3600);

fn start(dir: &Path, node: u32, store: &MemoryStore) -> Result<(Replicator, Engine), Exclusion> {
    let (engine, _) = Engine::builder(dir).journal_bytes(1 << 20).open().unwrap();
    let builder = Replicator::builder(id(node), &engine).store(store.clone());
    match builder.lease(LONG_LEASE).start() {
        Ok(replicator) => Ok((replicator, engine)),
        Err(error) => match error.cause() {
            Cause::Excluded(reason) => Err(reason.clone()),
            other => panic!("{other}"),
        },
    }
}

fn lone_node() -> Cluster {
    let cluster = Cluster::tuned(1, |builder| builder.lease(LONG_LEASE));
    cluster.create(spec(&[1]));
    cluster.write(1, &["a"]);
    cluster
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        match from.is_dir() {
            true => copy_tree(&from, &to),
            false => drop(fs::copy(from, to).unwrap()),
        }
    }
}

fn overwrite(store: &MemoryStore, key: &str, value: impl Into<bytes::Bytes>) {
    let version = store.get(key).unwrap().map(|entry| entry.version);
    store.compare_and_swap(&[Swap::put(key, version, value.into())]);
}

#[test]
fn neither_an_empty_directory_nor_a_copy_displaces_a_running_node() {
    let mut cluster = lone_node();
    cluster.crash(1);
    let (empty, copy) = (cluster.dir(8), cluster.dir(9));
    copy_tree(&cluster.dir(1), &copy);
    cluster.start(1);

    let (node, address) = (id(1), cluster.address(1));
    for dir in [&empty, &copy] {
        let address = address.clone();
        let refusal = start(dir, 1, &cluster.store).err();
        assert_eq!(refusal, Some(Exclusion::IdInUse { node, address }));
    }
    cluster.wait_to_lead(1, &[1]);
    cluster.write(1, &["b"]);
    assert_eq!(cluster.read(1, 2), ["a", "b"]);
    // The slip has not tied the empty directory to that id.
    start(&empty, 2, &cluster.store).unwrap();
}

#[test]
fn of_newcomers_that_race_for_an_id_exactly_one_starts() {
    for _ in 0..5 {
        let (cluster, barrier) = (Cluster::new(0), Barrier::new(3));
        let started = thread::scope(|scope| {
            let racers = [1, 2, 3].map(|racer| {
                let (dir, store, barrier) = (cluster.dir(racer), &cluster.store, &barrier);
                scope.spawn(move || {
                    let (engine, _) = Engine::builder(dir).journal_bytes(1 << 20).open().unwrap();
                    let builder = Replicator::builder(id(1), &engine).store(store.clone());
                    barrier.wait();
                    builder.start()
                })
            });
            racers.map(|racer| racer.join().unwrap())
        });
        let winners: Vec<_> = started.iter().flatten().collect();
        assert_eq!(winners.len(), 1, "{started:?}");
        eventually("the winner to serve", || {
            let partition = winners[0].ensure_partition(spec(&[1])).blocking().ok()?;
            partition.append(batch("a"), Acks::All).ok()
        });
    }
}

#[test]
fn a_node_stops_for_good_once_another_has_taken_its_lapsed_id() {
    let cluster = lone_node();
    let (partition, key) = (cluster.at(1), "strandline/nodes/1");
    let version = cluster.store.get(key).unwrap().unwrap().version;
    cluster
        .store
        .compare_and_swap(&[Swap::delete(key, version)]);

    let _successor = start(&cluster.dir(9), 1, &cluster.store).unwrap();
    let stopped = partition.wait_until(|_| false).blocking().unwrap_err();
    assert!(matches!(stopped.cause(), Cause::Closed));
    let reason = cluster.node(1).exclusion();
    assert!(
        matches!(reason, Some(Exclusion::IdInUse { .. })),
        "{reason:?}"
    );
}

#[test]
fn a_directory_refuses_another_id_and_another_store_and_writes_nothing_there() {
    let (mut cluster, mut other) = (lone_node(), lone_node());
    cluster.stop(1);
    other.stop(1);
    let owner = id(1);
    for (node, store, reason) in [
        (2, cluster.store.clone(), Exclusion::OtherNode { owner }),
        (1, MemoryStore::new(), Exclusion::OtherStore),
        (1, other.store.clone(), Exclusion::OtherStore),
    ] {
        let before = store.list("").unwrap();
        assert_eq!(start(&cluster.dir(1), node, &store).err(), Some(reason));
        assert_eq!(store.list("").unwrap(), before);
    }
    cluster.start(1);
    assert_eq!(cluster.read(1, 1), ["a"]);
}

#[test]
fn a_partition_whose_state_cannot_be_read_says_so_and_keeps_its_log() {
    let (mut cluster, key) = (lone_node(), "strandline/partitions/orders-0");
    let (partition, intact) = (cluster.at(1), cluster.store.get(key).unwrap().unwrap());
    let is_unreadable = |cause: &Cause| matches!(cause, Cause::Halted(Halt::RecordUnreadable));
    overwrite(&cluster.store, key, "damaged");
    let halted = partition.wait_until(|it| it.standing == Standing::Halted(Halt::RecordUnreadable));
    halted.blocking().unwrap();
    assert!(is_unreadable(
        partition.delete().blocking().unwrap_err().cause()
    ));

    drop(partition);
    cluster.crash(1);
    cluster.start(1);
    assert!(is_unreadable(
        cluster.node(1).partition(&name()).unwrap_err().cause()
    ));
    let created = cluster.node(1).ensure_partition(spec(&[1])).blocking();
    assert!(is_unreadable(created.unwrap_err().cause()));
    assert_eq!(cluster.store.get(key).unwrap().unwrap().value, "damaged");

    overwrite(&cluster.store, key, intact.value);
    assert_eq!(cluster.read(1, 1), ["a"]);
}

#[test]
fn a_node_whose_registration_cannot_be_read_is_not_taken_for_dead() {
    let mut cluster = Cluster::tuned(2, |builder| builder.lease(LONG_LEASE));
    cluster.create(spec(&[1, 2]));
    overwrite(&cluster.store, "strandline/nodes/1", "damaged");
    // Node 3 never saw it whole.
    cluster.start(3);
    cluster.at(1).set_min_isr(1).blocking().unwrap();
    for node in [2, 3] {
        let status = cluster.wait(node, |status| status.min_isr == 1);
        assert_eq!(status.leader, Some(id(1)));
        assert_eq!(cluster.node(node).nodes()[0].id, id(1));
    }
}
