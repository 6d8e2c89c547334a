//! Nodes with two disks, of which the second holds the partition.

use std::fs;
use std::path::PathBuf;

use strandline_engine::PartitionName;
use strandline_replicator::store::MetadataStore;
use strandline_replicator::{PartitionSpec, Role, Standing};

use crate::harness::{Cluster, eventually, id, ids, name, spec};

const VALUES: [&str; 3] = ["first", "second", "third"];

fn other() -> PartitionName {
    PartitionName::new("other", 0).unwrap()
}

fn cluster_of(nodes: &[u32]) -> Cluster {
    let mut cluster = Cluster::new(0);
    cluster.add_second_disks();
    nodes.iter().for_each(|&node| cluster.start(node));
    let created = (cluster.node(1)).create_partition(PartitionSpec::new(other(), ids(nodes)));
    created.blocking().unwrap();
    for &node in nodes {
        eventually("the other log", || cluster.engine(node).log(&other()));
    }
    cluster.create(spec(nodes));
    cluster.write(1, &VALUES);
    (nodes.iter()).for_each(|&node| assert!(copy(cluster.second_dir(node)).exists()));
    cluster
}

fn copy(dir: PathBuf) -> PathBuf {
    dir.join(name().to_string())
}

fn restart_unmounted(cluster: &mut Cluster, nodes: &[u32]) {
    nodes.iter().for_each(|&node| cluster.stop(node));
    for &node in nodes {
        let dir = cluster.second_dir(node);
        fs::rename(&dir, dir.with_extension("away")).unwrap();
        fs::create_dir(&dir).unwrap();
        cluster.start(node);
        cluster.wait(node, |status| status.standing == Standing::Trusted);
    }
}

fn restart_mounted(cluster: &mut Cluster, nodes: &[u32]) {
    nodes.iter().for_each(|&node| cluster.stop(node));
    for &node in nodes {
        let dir = cluster.second_dir(node);
        fs::rename(dir.with_extension("away"), &dir).unwrap();
        cluster.start(node);
    }
}

fn wait_until_gone(dir: PathBuf) {
    eventually("the removal", || (!dir.exists()).then_some(()));
}

#[test]
fn a_missing_disks_replica_is_copied_to_the_other_and_the_old_copy_goes() {
    let mut cluster = cluster_of(&[1, 2, 3]);
    let kept = cluster.engine(3).log(&other()).unwrap().disk_id();
    restart_unmounted(&mut cluster, &[3]);
    assert_eq!(cluster.read(3, 3), VALUES);
    assert!(copy(cluster.dir(3)).exists());
    let untouched = cluster.engine(3).log(&other()).unwrap();
    assert_eq!((untouched.disk_id(), untouched.health().loss), (kept, None));

    restart_mounted(&mut cluster, &[3]);
    wait_until_gone(copy(cluster.second_dir(3)));
    assert_eq!(cluster.read(3, 3), VALUES);
}

#[test]
fn nothing_is_lost_when_every_node_starts_with_the_disk_unmounted() {
    let (nodes, mut cluster) = ([1, 2, 3], cluster_of(&[1, 2, 3]));
    restart_unmounted(&mut cluster, &nodes);
    cluster.wait(1, |status| status.leader.is_none() && status.isr.is_empty());

    restart_mounted(&mut cluster, &nodes);
    for node in nodes {
        assert_eq!(cluster.read(node, 3), VALUES);
        assert_eq!(cluster.at(node).status().unwrap().unclean_epoch, None);
        wait_until_gone(copy(cluster.dir(node)));
    }
}

#[test]
fn the_copy_that_a_forced_election_gave_up_is_kept() {
    let mut cluster = cluster_of(&[1]);
    restart_unmounted(&mut cluster, &[1]);
    cluster.at(1).force_election(id(1)).blocking().unwrap();
    cluster.wait(1, |status| status.role == Role::Leader);
    cluster.write(1, &["new"]);

    restart_mounted(&mut cluster, &[1]);
    assert_eq!(cluster.read(1, 1), ["new"]);
    let kept = cluster.engine(1).duplicates();
    assert_eq!((kept.len(), kept[0].bounds().end.get()), (1, 3));
}

#[test]
fn a_log_that_was_deleted_while_its_disk_was_out_goes_when_the_disk_is_back() {
    for is_created_again in [false, true] {
        let mut cluster = cluster_of(&[1, 2, 3]);
        restart_unmounted(&mut cluster, &[3]);
        let partition = cluster.at(1);
        partition.delete().blocking().unwrap();
        partition.wait_until_deleted().blocking().unwrap();
        if is_created_again {
            cluster.create(spec(&[1, 2, 3]));
            cluster.write(1, &["new"]);
            assert_eq!(cluster.read(3, 1), ["new"]);
        }

        restart_mounted(&mut cluster, &[3]);
        wait_until_gone(copy(cluster.second_dir(3)));
        if is_created_again {
            assert_eq!(cluster.read(3, 1), ["new"]);
        } else {
            let key = format!("strandline/partitions/{}", name());
            let is_forgotten = || cluster.store.get(&key).unwrap().is_none().then_some(());
            eventually("the end of the tombstone", is_forgotten);
        }
    }
}
