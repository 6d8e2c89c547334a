//! What a cluster does while etcd is away, and once it is back.

use std::thread;

use strandline_replicator::Acks;
use strandline_replicator::store::MetadataStore;

use crate::harness::{Cluster, LEASE, batch, eventually};

const TOPIC: &str = "orders";

fn of_three() -> Cluster {
    let mut cluster = Cluster::without_nodes();
    (1..=3).for_each(|node| cluster.start(node, |builder| builder));
    cluster.create(TOPIC, &[1, 2, 3]);
    cluster.write(TOPIC, "before");
    cluster
}

/// With etcd away nothing can be asked, and only time tells.
fn outlast_the_leases() {
    thread::sleep(LEASE + LEASE / 2);
}

fn registrations(cluster: &Cluster) -> usize {
    let listing = cluster.store.list("strandline/nodes/");
    listing.unwrap().entries.len()
}

/// Needs every survivor's lease, watch and swaps to work.
fn assert_fails_over(mut cluster: Cluster, written: &[&str]) {
    let leader = cluster.leader(TOPIC);
    cluster.nodes.remove(&leader);
    cluster.write(TOPIC, "after");
    cluster.assert_all_serve(TOPIC, &[written, &["after"]].concat());
    let partition = cluster.node(cluster.leader(TOPIC)).partitions().remove(0);
    assert_eq!(partition.status().unwrap().unclean_epoch, None);
}

#[test]
#[ignore = "needs etcd"]
fn a_whole_isr_commits_while_etcd_is_down_and_fails_over_after_its_restart() {
    let mut cluster = of_three();
    cluster.etcd.kill(0);
    cluster.write(TOPIC, "down");
    outlast_the_leases();
    cluster.write(TOPIC, "still down");
    let written = ["before", "down", "still down"];
    cluster.assert_all_serve(TOPIC, &written);

    cluster.etcd.restart(0);
    assert_fails_over(cluster, &written);
}

#[test]
#[ignore = "needs etcd"]
fn a_whole_isr_commits_while_etcd_is_frozen_and_fails_over_after_its_thaw() {
    let cluster = of_three();
    cluster.etcd.freeze(0);
    outlast_the_leases();
    cluster.write(TOPIC, "frozen");
    cluster.assert_all_serve(TOPIC, &["before", "frozen"]);

    cluster.etcd.thaw(0);
    assert_fails_over(cluster, &["before", "frozen"]);
}

#[test]
#[ignore = "needs etcd"]
fn a_follower_lost_while_etcd_is_down_holds_up_writes_until_it_is_back() {
    let mut cluster = of_three();
    let leader = cluster.leader(TOPIC);
    let partition = cluster.node(leader).partitions().remove(0);
    cluster.etcd.kill(0);
    cluster.nodes.remove(&(leader % 3 + 1));
    let mut ticket = partition.try_submit(&batch("held"), Acks::All).unwrap();
    outlast_the_leases();
    assert!(ticket.try_take().is_none());

    cluster.etcd.restart(0);
    ticket.blocking().unwrap();
    cluster.assert_all_serve(TOPIC, &["before", "held"]);
}

#[test]
#[ignore = "needs etcd"]
fn nodes_whose_leases_lapsed_register_again() {
    let cluster = of_three();
    cluster.store.renewals.close();
    eventually("the leases to lapse", || {
        (registrations(&cluster) == 0).then_some(())
    });
    cluster.write(TOPIC, "lapsed");

    cluster.store.renewals.open();
    eventually("new registrations", || {
        (registrations(&cluster) == 3).then_some(())
    });
    assert_fails_over(cluster, &["before", "lapsed"]);
}

#[test]
#[ignore = "needs etcd"]
fn nodes_whose_watches_were_compacted_learn_what_they_missed() {
    let mut cluster = Cluster::without_nodes();
    // Each lists the store as it starts, and will watch from there.
    cluster.store.new_watches.close();
    for node in [3, 2, 1] {
        cluster.start(node, |builder| builder);
    }
    cluster.create(TOPIC, &[1, 2, 3]);
    let latest = cluster.store.list("").unwrap().version;
    cluster.etcd.compact(latest.get());
    assert!(cluster.node(3).partitions().is_empty());

    cluster.store.new_watches.open();
    cluster.write(TOPIC, "before");
    assert_fails_over(cluster, &["before"]);
}
