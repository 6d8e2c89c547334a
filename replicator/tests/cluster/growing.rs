//! A lone engine's log becomes a partition, and a backup becomes a cluster.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::{fs, thread};

use strandline_engine::backup::Backup;
use strandline_engine::{Cleanup, Engine, Epoch, LogConfig, LogId, NewLog, Offset};
use strandline_replicator::store::MemoryStore;
use strandline_replicator::{
    Acks, Cause, Error, Halt, Partition, Rebuild, Refusal, Role, Standing, Start,
};
use tempfile::TempDir;

use crate::harness::{Cluster, batch, eventually, id, ids, name};

fn config() -> LogConfig {
    (LogConfig::default().cleanup(Cleanup::Delete)).retention_bytes(Some(1 << 30))
}

/// Gives a node that is not running a log of its engine's own.
fn write_alone(cluster: &Cluster, node: u32, values: &[&str]) {
    let builder = Engine::builder(cluster.dir(node)).journal_bytes(1 << 20);
    let (engine, _) = builder.open().unwrap();
    let new = NewLog::new(name()).id(LogId::new(1)).config(config());
    let log = engine.create_log(new).blocking().unwrap();
    for (value, epoch) in values.iter().zip([0, 7, 7]) {
        log.begin_epoch(Epoch::new(epoch)).unwrap();
        log.append(batch(value)).unwrap();
    }
    engine.close().unwrap();
}

/// Node 1 has begun to replicate its log to nodes 2 and 3, which have never run.
fn begun() -> Cluster {
    let mut cluster = Cluster::new(0);
    write_alone(&cluster, 1, &["a", "b"]);
    cluster.start(1);
    // The work goes on without its ticket.
    drop(cluster.node(1).replicate_log(&name(), ids(&[2, 3, 1])));
    eventually("the record", || cluster.node(1).partition(&name()).ok());
    cluster.wait_to_lead(1, &[1]);
    cluster
}

#[test]
fn a_lone_log_grows_into_a_partition_that_outlives_its_node() {
    let mut cluster = Cluster::new(0);
    write_alone(&cluster, 2, &["a", "b", "c"]);
    (1..=3).for_each(|node| cluster.start(node));
    let plain = cluster.engine(2).log(&name()).unwrap();
    let grow =
        |replicas: &[u32]| (cluster.node(2).replicate_log(&name(), ids(replicas))).blocking();
    for (replicas, refusal) in [
        (&[1, 3][..], Refusal::NotReplica(id(2))),
        (
            &[2, 2],
            Refusal::Invalid("a node is named twice among the replicas"),
        ),
    ] {
        let outcome = grow(replicas);
        assert!(matches!(outcome, Err(Error::Rejected(Cause::Refused(it))) if it == refusal));
    }
    plain.append(batch("d")).unwrap();

    for _ in ["first", "again"] {
        let status = grow(&[1, 2, 3]).unwrap().status().unwrap();
        assert_eq!((status.isr, status.config), (ids(&[1, 2, 3]), config()));
    }
    plain.append(batch("refused")).unwrap_err();
    cluster.write(2, &["e"]);
    drop(plain);
    cluster.stop(2);
    fs::remove_dir_all(cluster.dir(2)).unwrap();
    cluster.start(2);
    for node in 1..=3 {
        assert_eq!(cluster.read(node, 5), ["a", "b", "c", "d", "e"]);
    }
    cluster.assert_identical(&[1, 2, 3]);
}

#[test]
fn replicas_that_have_not_copied_the_log_never_lead() {
    let mut cluster = begun();
    assert_eq!(cluster.read(1, 2), ["a", "b"]);
    let refusal = cluster.at(1).append(batch("c"), Acks::All).unwrap_err();
    assert!(matches!(refusal.cause(), Cause::NotEnoughReplicas { .. }));
    cluster.crash(1);
    for node in [2, 3] {
        cluster.start(node);
        cluster.wait(node, |it| {
            it.standing == Standing::Trusted && it.waiting.is_some()
        });
        let refusal = cluster.at(node).move_leadership(id(node)).blocking();
        let refusal = refusal.unwrap_err();
        assert!(matches!(
            refusal.cause(),
            Cause::Refused(Refusal::NotEligible(_))
        ));
    }

    // Nor does the holder, if it comes back without its disk.
    let (dir, unmounted) = (cluster.dir(1), cluster.dir(9));
    fs::rename(&dir, &unmounted).unwrap();
    cluster.start(1);
    let status = cluster.wait(1, |it| it.standing == Standing::Trusted);
    assert_eq!((status.leader, status.isr), (None, Vec::new()));
    cluster.stop(1);
    fs::remove_dir_all(&dir).unwrap();
    fs::rename(&unmounted, &dir).unwrap();
    cluster.start(1);
    assert_eq!(cluster.read(3, 2), ["a", "b"]);
}

#[test]
fn a_crash_between_the_two_steps_is_mended_by_calling_again() {
    let mut cluster = Cluster::new(0);
    write_alone(&cluster, 1, &["a"]);
    cluster.start(1);
    cluster.stop(1);
    let builder = Engine::builder(cluster.dir(1)).journal_bytes(1 << 20);
    let (engine, _) = builder.open().unwrap();
    let claim = engine.claim_for_repair().unwrap();
    (claim.log(&name()).unwrap().make_replica().blocking()).unwrap();
    engine.close().unwrap();
    (1..=2).for_each(|node| cluster.start(node));
    let growing = cluster.node(1).replicate_log(&name(), ids(&[1, 2]));
    growing.blocking().unwrap();
    assert_eq!(cluster.read(2, 1), ["a"]);
}

#[test]
fn another_nodes_lone_log_is_never_taken_for_a_replica() {
    let mut cluster = begun();
    write_alone(&cluster, 2, &["x", "y"]);
    cluster.start(2);
    cluster.wait(2, |it| it.standing == Standing::Halted(Halt::ForeignLog));
    let refusal = (cluster.node(2).replicate_log(&name(), ids(&[2]))).blocking();
    assert!(matches!(
        refusal,
        Err(Error::Rejected(Cause::PartitionExists(_)))
    ));
    let own = cluster.engine(2).log(&name()).unwrap();
    assert_eq!(own.append(batch("z")).unwrap().base_offset, Offset::new(2));
}

#[test]
fn a_new_cluster_starts_from_backups_that_were_taken_one_after_another() {
    let (old, backups) = (Cluster::of_three(), TempDir::new().unwrap());
    let back_up = |node: u32| {
        old.write(1, &[&node.to_string()]);
        let dir = backups.path().join(node.to_string());
        old.engine(node).backup(&dir).blocking().unwrap();
        Backup::open(dir).unwrap()
    };
    let backups = [1, 2, 3].map(back_up);
    old.write(1, &["too late"]);

    let mut new = Cluster::new(0);
    let restore = |store: &MemoryStore| {
        let dirs = [1, 2, 3].map(|node| new.dir(node));
        Rebuild::from_backups(store, backups.iter().zip(dirs))
    };
    let refusal = restore(&old.store).unwrap_err().to_string();
    assert!(refusal.contains("not empty") && !new.dir(1).exists());
    assert!(restore(&new.store).unwrap()[0].has_candidate());
    (1..=3).for_each(|node| new.start(node));
    new.wait(3, |it| it.role == Role::Leader && it.isr.len() == 3);
    new.write(3, &["new"]);
    assert_eq!(new.read(1, 4), ["1", "2", "3", "new"]);
    assert_eq!(old.read(1, 4), ["1", "2", "3", "too late"]);
}

/// What a reader gets once every transaction has ended.
fn committed(partition: &Partition) -> BTreeSet<Vec<u8>> {
    eventually("the transactions to end", || {
        let bounds = partition.bounds().ok()?;
        (bounds.last_stable == bounds.end).then_some(())
    });
    let reader = partition.reader(Start::Earliest).blocking().unwrap();
    (reader
        .into_iter()
        .map(|it| it.unwrap().value().unwrap().to_vec()))
    .collect()
}

#[test]
fn atomic_appends_and_cursors_are_consistent_in_a_backup_that_they_overlap() {
    let (old, backups) = (Cluster::new(3), TempDir::new().unwrap());
    let topics = ["Before", "later"];
    let pair = topics.map(|topic| old.node(1).open_partition(topic, 3).blocking().unwrap());
    let (is_over, begun) = (AtomicBool::new(false), AtomicU64::new(0));
    let append = |writer: u32| {
        let value = begun.fetch_add(1, SeqCst).to_string();
        let records = pair.iter().map(|partition| (partition, &value));
        let offsets = old.node(1).append_atomically(records).blocking().unwrap();
        let cursor = pair[1].cursor(writer.to_string());
        cursor.save(offsets[1] + 1).blocking().unwrap();
    };
    (0..4).for_each(append);
    for topic in topics
        .into_iter()
        .chain(["__strandline_transactions", "__strandline_cursors"])
    {
        let partition = old
            .node(1)
            .partition(&format!("{topic}-0").parse().unwrap());
        let in_sync = partition.unwrap().wait_until(|it| it.isr.len() == 3);
        in_sync.blocking().unwrap();
    }

    let dirs = [1, 2, 3].map(|node: u32| (node, backups.path().join(node.to_string())));
    thread::scope(|scope| {
        for writer in 0..4 {
            let (append, is_over) = (&append, &is_over);
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    append(writer);
                }
            });
        }
        let made = dirs.each_ref().map(|(node, dir)| {
            let count = begun.load(SeqCst);
            eventually("appends", || (begun.load(SeqCst) > count + 8).then_some(()));
            old.engine(*node).backup(dir).blocking()
        });
        is_over.store(true, SeqCst);
        assert!(made.iter().all(Result::is_ok), "{made:?}");
    });
    drop(old);

    // Each node's backup by itself. All are started first, as orphans take seconds to be aborted.
    let restored = dirs.map(|(node, dir)| {
        let (mut new, backup) = (Cluster::new(0), Backup::open(dir).unwrap());
        Rebuild::from_backups(&new.store, [(&backup, new.dir(node))]).unwrap();
        new.start(node);
        (node, new)
    });
    for (node, new) in restored {
        let open = |topic| new.node(node).open_partition(topic, 1).blocking().unwrap();
        let pair = topics.map(open);
        for writer in 0..4 {
            let cursor = pair[1].cursor(writer.to_string()).load().blocking();
            let offsets = pair[1].offsets().blocking().unwrap();
            assert!(cursor.unwrap().unwrap() <= offsets.end);
        }
        let values = committed(&pair[0]);
        assert!(values.len() >= 4 && values == committed(&pair[1]));
    }
}
