//! Creating, deleting and moving partitions.

use strandline_engine::Offset;
use strandline_replicator::store::{MetadataStore, Swap};
use strandline_replicator::{Cause, Error, Halt, Replicator};

use crate::harness::{Cluster, batch, eventually, id, ids, name, spec};

fn wait_for_removal(cluster: &Cluster, node: u32) {
    let dir = cluster.dir(node).join(name().to_string());
    eventually("the log's removal", || (!dir.exists()).then_some(()));
}

#[test]
fn a_name_is_created_once_and_ensured_often() {
    let cluster = Cluster::of_three();
    let again = cluster.node(2).create_partition(spec(&[2])).blocking();
    assert!(matches!(
        again,
        Err(Error::Rejected(Cause::PartitionExists(_)))
    ));
    let ensured = cluster
        .node(3)
        .ensure_partition(spec(&[3]))
        .blocking()
        .unwrap();
    assert_eq!(ensured.log_id(), cluster.at(1).log_id());
}

#[test]
fn a_partition_is_created_while_its_preferred_replica_is_down() {
    let mut cluster = Cluster::new(2);
    cluster.create(spec(&[3, 1, 2]));
    cluster.write(1, &["a"]);
    cluster.start(3);
    assert_eq!(cluster.read(3, 1), ["a"]);
}

#[test]
fn a_tombstone_waits_for_a_node_that_was_down() {
    let mut cluster = Cluster::of_three();
    cluster.write(1, &["a"]);
    cluster.stop(3);
    cluster
        .node(2)
        .partition(&name())
        .unwrap()
        .delete()
        .blocking()
        .unwrap();
    wait_for_removal(&cluster, 1);
    wait_for_removal(&cluster, 2);

    let records = |cluster: &Cluster| {
        cluster
            .store
            .list("strandline/partitions/")
            .unwrap()
            .entries
    };
    assert_eq!(records(&cluster).len(), 1);
    cluster.start(3);
    wait_for_removal(&cluster, 3);
    eventually("the tombstone's removal", || {
        records(&cluster).is_empty().then_some(())
    });
}

#[test]
fn a_partition_with_another_log_id_does_not_pass_for_the_one_that_is_wanted() {
    let cluster = Cluster::of_three();
    let ensure = |id| (cluster.node(1).ensure_partition(spec(&[1]).log_id(id))).blocking();
    let id = cluster.at(1).log_id();
    assert_eq!(ensure(id).unwrap().log_id(), id);
    let other = strandline_engine::LogId::new(!id.get());
    assert_eq!(ensure(other).unwrap_err().kafka_code(), 100);
}

#[test]
fn a_name_used_again_inherits_nothing() {
    let mut cluster = Cluster::of_three();
    cluster.write(1, &["old", "older"]);
    cluster.stop(3);
    let stale = cluster.at(1);
    cluster
        .node(1)
        .partition(&name())
        .unwrap()
        .delete()
        .blocking()
        .unwrap();
    cluster.create(spec(&[1, 2, 3]));
    cluster.write(1, &["new"]);
    assert_eq!(stale.read(Offset::ZERO, 1).unwrap_err().kafka_code(), 100);
    assert_eq!(
        stale.set_min_isr(1).blocking().unwrap_err().kafka_code(),
        100
    );

    cluster.start(3);
    assert_eq!(cluster.read(3, 1), ["new"]);
}

#[test]
fn the_leaders_replica_moves_to_another_node_under_load() {
    let mut cluster = Cluster::new(4);
    cluster.create(spec(&[1, 2, 3]));
    let written = cluster.under_load(|cluster| {
        cluster.at(2).reassign(ids(&[4, 2, 3])).blocking().unwrap();
    });
    assert_eq!(
        cluster
            .wait(4, |status| status.moving_to.is_none())
            .replicas,
        ids(&[4, 2, 3])
    );
    assert_eq!(cluster.read(4, written.len()), written);
    wait_for_removal(&cluster, 1);
    cluster.assert_identical(&[2, 3, 4]);
}

#[test]
fn a_lost_node_is_replaced_under_load() {
    let mut cluster = Cluster::new(4);
    cluster.create(spec(&[1, 2, 3]));
    let written = cluster.under_load(|cluster| {
        cluster.crash(3);
        cluster.at(1).reassign(ids(&[1, 2, 4])).blocking().unwrap();
    });
    cluster.wait_to_lead(1, &[1, 2, 4]);
    assert_eq!(cluster.read(4, written.len()), written);
}

#[test]
fn a_move_that_was_replaced_does_not_succeed() {
    let cluster = Cluster::of_three();
    let never_running = 9;
    let replaced = cluster.at(1).reassign(ids(&[1, 2, never_running]));
    cluster.at(1).reassign(ids(&[1, 2])).blocking().unwrap();
    assert!(matches!(
        replaced.blocking(),
        Err(Error::Unconfirmed(Cause::MoveReplaced))
    ));
}

#[test]
fn no_partition_is_created_over_a_log_that_the_store_has_forgotten() {
    let mut cluster = Cluster::new(1);
    cluster.create(spec(&[1]));
    cluster.write(1, &["a"]);
    cluster.stop(1);
    let intact = cluster
        .store
        .get("strandline/partitions/orders-0")
        .unwrap()
        .unwrap();
    cluster
        .store
        .compare_and_swap(&[Swap::delete(&intact.key, intact.version)]);
    cluster.start(1);
    assert!(matches!(
        cluster.node(1).ensure_partition(spec(&[1])).blocking(),
        Err(Error::Rejected(Cause::Halted(Halt::RecordMissing)))
    ));

    cluster.stop(1);
    cluster
        .store
        .compare_and_swap(&[Swap::put(intact.key, None, intact.value)]);
    cluster.start(1);
    assert_eq!(cluster.read(1, 1), ["a"]);
}

#[test]
fn a_replicated_log_changes_only_through_its_one_replicator() {
    let cluster = Cluster::of_three();
    cluster.write(1, &["a"]);
    for node in [1, 2] {
        let log = cluster.engine(node).log(&name()).unwrap();
        let appended = log.append(batch("stray")).map(drop);
        for refused in [appended, log.truncate_to(Offset::ZERO).blocking()] {
            let message = refused.unwrap_err().to_string();
            assert!(message.contains(&name().to_string()), "{message}");
        }
    }
    let second = Replicator::builder(id(4), cluster.engine(1)).store(cluster.store.clone());
    let message = second.start().unwrap_err().to_string();
    assert!(message.contains("already has a replicator"), "{message}");
    cluster.write(1, &["b"]);
    assert_eq!(cluster.read(2, 2), ["a", "b"]);
    cluster.assert_identical(&[1, 2, 3]);
}
