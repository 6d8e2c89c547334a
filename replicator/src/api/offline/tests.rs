//! Moves and rebuilds that are interrupted at each of their writes.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use strandline_engine::backup::Backup;
use strandline_engine::inspect::{Inspection, Inspector, NoteKind};
use strandline_engine::sim::SimDisk;
use strandline_engine::{Batch, Engine, Epoch, LogId, NewLog, Owner};
use tempfile::TempDir;

use super::{Rebuild, Replicas};
use crate::migration::tests::{old_state, sealed};
use crate::store::testing::{at_every_write, contents, dying, set};
use crate::store::{EmbeddedStore, MemoryStore, MetadataStore};
use crate::wire::{ClusterEntry, ClusterId, Key, decode_state, seal, unseal};
use crate::{NodeId, Replicator};

fn is_open(store: &dyn MetadataStore) -> bool {
    let id = store.get(&Key::Cluster.to_string()).unwrap();
    id.is_some_and(|id| matches!(unseal(&id.value), Ok(ClusterEntry::Open { .. })))
}

fn source() -> (TempDir, BTreeMap<String, Bytes>) {
    let dir = tempfile::tempdir().unwrap();
    let store = EmbeddedStore::open(&dir).unwrap();
    set(
        &store,
        &Key::Cluster.to_string(),
        Some(seal(&ClusterEntry::open(ClusterId(7)))),
    );
    for key in ["app/changed", "app/deleted", "strandline/partitions/a-0"] {
        set(&store, key, Some(key.into()));
    }
    let contents = contents(&store);
    (dir, contents)
}

#[test]
fn an_interrupted_move_never_leaves_two_stores_and_can_be_finished() {
    let failures = at_every_write(|target| {
        let (dir, mut expected) = source();
        let is_done = EmbeddedStore::move_to(&dir, &target).is_ok();
        if let Ok(still_used) = EmbeddedStore::open(&dir) {
            assert!(!is_open(&target.store));
            set(&still_used, "app/changed", Some("since".into()));
            set(&still_used, "app/deleted", None);
            expected = contents(&still_used);
        }
        EmbeddedStore::move_to(&dir, &target.store).unwrap();
        assert_eq!(contents(&target.store), expected);
        let refusal = EmbeddedStore::open(&dir).unwrap_err().to_string();
        assert!(refusal.contains("has been moved"), "{refusal}");
        is_done
    });
    assert_eq!(failures, 2 * 6);
}

#[test]
fn a_moved_store_goes_nowhere_else_and_never_overwrites_its_successor() {
    let ((dir, _), abandoned, chosen) = (source(), dying(3, false), MemoryStore::new());
    EmbeddedStore::move_to(&dir, &abandoned).unwrap_err();
    EmbeddedStore::move_to(&dir, &chosen).unwrap();
    for other in [abandoned.store, MemoryStore::new()] {
        let refusal = EmbeddedStore::move_to(&dir, &other)
            .unwrap_err()
            .to_string();
        assert!(
            refusal.contains("is out of date") && !is_open(&other),
            "{refusal}"
        );
    }
    set(&chosen, "app/changed", Some("since".into()));
    EmbeddedStore::move_to(&dir, &chosen).unwrap();
    assert_eq!(contents(&chosen)["app/changed"], "since");
}

fn engine(dir: &Path) -> Engine {
    Engine::builder(dir)
        .journal_bytes(64 << 10)
        .open()
        .unwrap()
        .0
}

/// A stopped node whose logs `a-0` and `a-1` have so many records.
fn node_with(records: usize) -> Inspection {
    let dir = tempfile::tempdir().unwrap();
    let engine = engine(dir.path());
    for (id, name) in [(1, "a-0"), (2, "a-1")] {
        let claim = engine.claim_for_repair().unwrap();
        let new = NewLog::new(name.parse().unwrap()).id(LogId::new(id));
        let log = claim.create_log(new, None).blocking().unwrap();
        log.begin_epoch(Epoch::new(3)).unwrap();
        for _ in 0..records {
            let batch = Batch::builder().record(None, Some(b"value")).build();
            log.append(batch.unwrap()).unwrap();
        }
    }
    engine.close().unwrap();
    Inspector::new().verify(dir.path()).unwrap()
}

#[test]
fn an_interrupted_rebuild_opens_no_part_of_a_store_and_can_be_finished() {
    let (ids, nodes) = ([1, 2].map(NodeId::new), [node_with(1), node_with(2)]);
    let rebuild = |store: &dyn MetadataStore| {
        let rebuild = Rebuild::begin(store, ids)?;
        (ids.iter().zip(&nodes)).try_for_each(|(&id, found)| rebuild.add(id, found))?;
        let partitions = rebuild.partitions()?;
        rebuild.finish(&partitions, [("app/key".into(), "value".into())])
    };
    let failures = at_every_write(|target| {
        let is_done = rebuild(&target).is_ok();
        let was_open = is_open(&target.store);
        assert_eq!(rebuild(&target.store).is_err(), was_open);
        assert_eq!(contents(&target.store)["app/key"], "value");
        for name in ["a-0", "a-1"] {
            let replicas = Replicas::read(&target.store, &name.parse().unwrap());
            let replicas = replicas.unwrap().unwrap();
            assert_eq!(ids.map(|id| replicas.is_electable(id)), [false, true]);
        }
        is_done
    });
    assert_eq!(failures, 2 * 14);
}

#[test]
fn a_rebuild_waits_for_every_node_and_lets_none_start() {
    let (store, [one, two], found) = (MemoryStore::new(), [1, 2].map(NodeId::new), node_with(1));
    let rebuild = Rebuild::begin(&store, [one, two]).unwrap();
    rebuild.add(one, &found).unwrap();
    assert_eq!(rebuild.awaited().unwrap(), [two]);
    for (refusal, reason) in [
        (rebuild.partitions().err(), "nodes 2 have not been added"),
        (rebuild.add(two, &found).err(), "the directory of node 1"),
        (
            rebuild.add(NodeId::new(3), &node_with(1)).err(),
            "not among nodes 1,2",
        ),
        (
            Rebuild::begin(&store, [one]).err(),
            "from nodes 1,2 is not finished",
        ),
    ] {
        assert!(refusal.unwrap().to_string().contains(reason), "{reason}");
    }
    let dir = tempfile::tempdir().unwrap();
    let node = Replicator::builder(one, &engine(dir.path())).store(store.clone());
    assert!(
        node.start()
            .unwrap_err()
            .to_string()
            .contains("strandline/cluster")
    );
}

#[test]
fn hosts_restore_backups_of_one_cluster_only_and_share_their_memos() {
    let (temp, nodes) = (tempfile::tempdir().unwrap(), [1, 2].map(NodeId::new));
    let path = |what: &str, cluster, node| temp.path().join(format!("{what}-{cluster}-{node}"));
    let store = MemoryStore::new();
    let restore = |cluster: u128, node: u32| {
        let (engine, dir) = (
            engine(&path("old", cluster, node)),
            path("backup", cluster, node),
        );
        drop(engine.claim(Owner::new(cluster, node)).unwrap());
        engine.backup(&dir).blocking().unwrap();
        engine.close().unwrap();
        let memos = [("cluster".to_owned(), format!("{cluster} says {node}"))].into();
        let (backup, new) = (Backup::open(dir).unwrap(), [path("new", cluster, node)]);
        Rebuild::begin(&store, nodes)?.add_backup(NodeId::new(node), &backup, &new, &memos)
    };
    restore(7, 1).unwrap();
    let refusal = restore(8, 2).unwrap_err().to_string();
    assert!(refusal.contains("nodes 1 and 2 are of different clusters"));
    assert!(!path("new", 8, 2).exists());
    restore(9, 1).unwrap();
    restore(9, 2).unwrap();
    let rebuild = Rebuild::begin(&store, nodes).unwrap();
    let memos = rebuild.memos().unwrap();
    assert!(memos.iter().map(|it| &it.1).eq(["9 says 1", "9 says 2"]));
    rebuild.finish(&[], []).unwrap();
    assert!(contents(&store).keys().all(|key| !key.contains("memos")));

    // As when only one of them has run since an earlier rebuild.
    let store = MemoryStore::new();
    let rebuild = Rebuild::begin(&store, nodes).unwrap();
    for (node, dir) in nodes
        .into_iter()
        .zip([path("old", 7, 1), path("old", 8, 2)])
    {
        let inspection = Inspector::new().verify(dir).unwrap();
        rebuild.add(node, &inspection).unwrap();
    }
    rebuild.partitions().unwrap();
}

#[test]
fn a_version_1_store_is_read_in_place_and_upgraded_by_a_move() {
    // Either no move has begun, or the previous release has marked both sides of one.
    for closure in [None, Some(sealed(&[0, 7, 9]))] {
        let (dir, target) = (tempfile::tempdir().unwrap(), MemoryStore::new());
        let source = EmbeddedStore::open(&dir).unwrap();
        set(&source, "strandline/cluster", Some(sealed(&[7])));
        set(&source, "strandline/partitions/a-0", Some(old_state()));
        if closure.is_some() {
            set(&source, EmbeddedStore::MOVED_KEY, closure.clone());
            set(&target, "strandline/cluster", closure);
        }
        let before = contents(&source);
        let replicas = Replicas::read(&source, &"a-0".parse().unwrap()).unwrap();
        assert_eq!(replicas.unwrap().log_id(), LogId::new(20));
        assert_eq!(contents(&source), before);
        drop(source);

        EmbeddedStore::move_to(&dir, &target).unwrap();
        let state = decode_state(&contents(&target)["strandline/partitions/a-0"]);
        assert!(is_open(&target) && state.unwrap().log_id == LogId::new(20));
    }
}

#[test]
fn a_rebuild_that_version_1_began_is_finished() {
    let (store, one) = (MemoryStore::new(), NodeId::new(1));
    set(&store, "strandline/cluster", Some(sealed(&[1, 1, 1])));
    set(&store, "strandline/rebuild/nodes/1", Some(sealed(&[0])));
    let rebuild = Rebuild::begin(&store, [one]).unwrap();
    assert_eq!(rebuild.awaited().unwrap(), [one]);
    rebuild.add(one, &node_with(1)).unwrap();
    let partitions = rebuild.partitions().unwrap();
    rebuild.finish(&partitions, []).unwrap();
    assert!(is_open(&store) && partitions.len() == 2);
}

/// What a rebuild makes of node 1, which has these directories: its one log's damaged replicas.
fn damaged_after_rebuild(inspections: &[Inspection]) -> usize {
    let (store, one) = (MemoryStore::new(), NodeId::new(1));
    let rebuild = Rebuild::begin(&store, [one]).unwrap();
    rebuild.add_disks(one, inspections).unwrap();
    let [partition] = &rebuild.partitions().unwrap()[..] else {
        panic!("there is one log");
    };
    partition.damaged().len()
}

#[test]
fn a_rebuild_goes_by_the_source_of_a_move_that_was_cut_short() {
    let disk = SimDisk::new(1);
    let builder = Engine::builder("/a").add_dir("/b").journal_bytes(64 << 10);
    let (engine, _) = builder.open_simulated(&disk, 1).unwrap();
    let rest = || while engine.step_commit() | engine.step_upkeep(Duration::ZERO) {};
    let claim = engine.claim_for_repair().unwrap();
    let mut created = claim.create_log(NewLog::new("a-0".parse().unwrap()), None);
    rest();
    let log = created.try_take().unwrap().unwrap();
    let batch = Batch::builder().record(None, Some(b"value")).build();
    log.try_append(&batch.unwrap()).unwrap();
    rest();
    disk.keep_crash_points(1.0);
    let _moved = log.move_to("/b");
    rest();

    let (mut in_doubt, mut committed) = (0, 0);
    for crashed in disk.take_crash_points() {
        crashed.lose_power();
        let both = ["/a", "/b"].map(|dir| Inspector::simulated(&crashed).verify(dir).unwrap());
        assert_eq!(damaged_after_rebuild(&both), 0);
        if both[1].notes().any(|note| note.kind == NoteKind::Arriving) {
            let has_original = !both[0].logs().is_empty();
            assert_eq!(both[1].logs()[0].is_in_doubt(&both), has_original);
            *(if has_original {
                &mut in_doubt
            } else {
                &mut committed
            }) += 1;
            assert_eq!(damaged_after_rebuild(&both[1..]), 1);
        }
    }
    assert!(in_doubt > 0 && committed > 0);
}
