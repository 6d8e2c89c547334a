//! A request that waits for the rest of its group.

use std::net::Shutdown;

use super::QUICK;
use super::requests::*;
use crate::client::Client;
use crate::harness::{Cluster, eventually_eq};

/// A connection whose large JoinGroup waits for a member that never joins again.
fn park(client: &mut Client) -> Client {
    let mut first = client.coordinator();
    first.join_alone(&join("").with_rebalance_timeout_ms(i32::MAX));
    let mut request = join("");
    request.protocols[0].metadata = vec![0; 500_000].into();
    let mut parked = client.coordinator();
    parked.send(3, &request);
    eventually_eq(|| first.describe_group().members.len(), 2);
    parked
}

#[test]
fn it_holds_none_of_the_memory_for_requests() {
    let small = [
        "socket.request.max.bytes=600000",
        "queued.max.request.bytes=600000",
    ];
    let (_cluster, mut client) = Cluster::with_topic(&[&QUICK[..], &small].concat());
    let mut request = join("");
    request.protocols[0].metadata = vec![0; 500_000].into();
    // The first would hold the pool, and the second the overdraft.
    let (_parked, mut second) = (park(&mut client), client.coordinator());
    second.send(3, &request);
    eventually_eq(|| client.describe_group().members.len(), 3);
    assert_eq!(client.append("t", &"x".repeat(500_000)), 0);
}

#[test]
fn its_client_is_seen_to_leave_behind_unread_bytes() {
    let cluster = Cluster::start(1, &QUICK);
    let mut parked = park(&mut cluster.connect(1));
    parked.send_bytes(&[0]);
    parked.stream.shutdown(Shutdown::Write).unwrap();
    parked.expect_hangup();
}
