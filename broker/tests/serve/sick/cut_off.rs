//! Node 1 leads, and its clients can always reach it.

use std::time::{Duration, Instant};

use super::clients::Clients;
use super::network::{ETCD, Network};
use super::site::Site;
use super::{AFTER_LAG_LIMIT, CLIENTS_FOLLOW, assert_within};
use crate::harness::eventually_eq;

const AFTER_LEASE: Duration = Duration::from_secs(10);

fn stock_clients_move(cut: impl Fn(&Network)) {
    let site = Site::start();
    let mut clients = Clients::start(&site);
    let start = Instant::now();
    cut(&site.network);
    clients.follow_failover(&site, start, [AFTER_LEASE; 2]);
    eventually_eq(|| site.node(1).get("/ready").0, 503);
    assert_within(AFTER_LEASE, start, "node 1 was not ready");
    assert_eq!(site.leader_seen_by(1), None);
    clients.finish();

    site.network.heal();
    eventually_eq(|| site.node(1).get("/ready").0, 200);
    site.wait_until_in_sync();
}

#[test]
#[ignore = "needs root, etcd, confluent-kafka and kafka-python"]
fn clients_leave_a_leader_that_is_cut_from_etcd() {
    stock_clients_move(|network| network.cut(1, ETCD));
}

#[test]
#[ignore = "needs root, etcd, confluent-kafka and kafka-python"]
fn clients_leave_a_leader_that_is_cut_from_etcd_and_its_peers() {
    stock_clients_move(|network| [ETCD, 2, 3].into_iter().for_each(|it| network.cut(1, it)));
}

#[test]
#[ignore = "needs root, etcd, confluent-kafka and kafka-python"]
fn clients_leave_a_leader_that_hears_nobody() {
    stock_clients_move(|network| [ETCD, 2, 3].into_iter().for_each(|it| network.block(it, 1)));
}

#[test]
#[ignore = "needs root, etcd, confluent-kafka and kafka-python"]
fn clients_leave_a_leader_that_etcd_does_not_hear() {
    stock_clients_move(|network| network.block(1, ETCD));
}

#[test]
#[ignore = "needs root, etcd, confluent-kafka and kafka-python"]
fn clients_leave_a_leader_that_is_cut_from_both_followers() {
    let site = Site::start();
    let mut clients = Clients::start(&site);
    let start = Instant::now();
    site.network.cut(1, 2);
    site.network.cut(1, 3);
    clients.follow_failover(
        &site,
        start,
        [AFTER_LAG_LIMIT, AFTER_LAG_LIMIT + CLIENTS_FOLLOW],
    );
    clients.finish();

    site.network.heal();
    site.wait_until_in_sync();
}
