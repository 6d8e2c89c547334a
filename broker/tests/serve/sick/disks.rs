//! Node 1 leads, until its disk fails.

use std::thread;
use std::time::{Duration, Instant};

use super::clients::Clients;
use super::site::{NODES, Site};
use super::{AFTER_LAG_LIMIT, CLIENTS_FOLLOW, assert_within};
use crate::harness::{WAIT_LIMIT, eventually};
use crate::requests::{batch, produce, written};

const AFTER_REFUSAL: Duration = Duration::from_secs(5);
const SECOND: Duration = Duration::from_secs(1);

fn large() -> String {
    "x".repeat(500_000)
}

/// Fills some disks, and uses up what the log had reserved. Returns the last offset that node 1 acknowledged, and when it
/// was sent the write that it did not.
fn write_until_refused(site: &Site, full: &[i32]) -> (i64, Instant) {
    let mut last = site.write(1, &large(), WAIT_LIMIT).unwrap();
    full.iter().for_each(|&node| site.volume(node).fill());
    loop {
        let sent = Instant::now();
        match site.write(1, &large(), SECOND) {
            Ok(offset) => last = offset,
            Err(_) => return (last, sent),
        }
    }
}

#[test]
#[ignore = "needs root and etcd"]
fn a_leader_with_a_full_disk_is_replaced_and_again_after_a_restart() {
    let mut site = Site::start();
    let (last, start) = write_until_refused(&site, &[1]);
    let leader = site.commit_on_successor(&large());
    assert_within(AFTER_REFUSAL, start, "another node committed");
    site.assert_holds(leader, last, &large());

    site.restart_all();
    let start = Instant::now();
    let leader = eventually(|| {
        let (leader, _) = site.leader_seen_by(2).ok_or(5_i16)?;
        site.write(leader, &large(), SECOND).map(|_| leader)
    });
    assert_within(AFTER_REFUSAL, start, "a write committed after the restart");
    site.assert_holds(leader, last, &large());

    site.volume(1).free();
    site.wait_until_in_sync();
}

#[test]
#[ignore = "needs root and etcd"]
fn leadership_does_not_circle_when_every_disk_is_full() {
    let site = Site::start();
    let (last, start) = write_until_refused(&site, &NODES);
    let write = || {
        let (leader, _) = site.leader_seen_by(2).ok_or(5_i16)?;
        site.write(leader, &large(), SECOND).map(|_| leader)
    };
    // Long enough for a replica that cannot copy to leave the ISR.
    while start.elapsed() < AFTER_LAG_LIMIT {
        let _ = write();
        thread::sleep(Duration::from_millis(100));
    }
    assert!(write().is_err());
    let (leader, epoch) = site.leader_seen_by(2).unwrap();
    assert!(epoch <= 3, "leadership has moved {epoch} times");
    site.assert_holds(leader, last, &large());

    NODES.iter().for_each(|&node| site.volume(node).free());
    let start = Instant::now();
    let leader = eventually(write);
    assert_within(
        AFTER_LAG_LIMIT,
        start,
        "a write committed in the freed space",
    );
    site.assert_holds(leader, last, &large());
}

#[test]
#[ignore = "needs root and etcd"]
fn a_leader_with_a_read_only_disk_is_replaced() {
    let site = Site::start();
    site.volume(1).make_read_only();
    let start = Instant::now();
    // It may exit before it answers.
    let mut client = site.connect(1);
    client.send(8, &produce("t", 0, -1, batch("unsure")));
    let leader = site.commit_on_successor("second");
    assert_within(AFTER_REFUSAL, start, "another node committed");
    site.assert_holds(leader, 0, "first");
}

#[test]
#[ignore = "needs root, etcd, confluent-kafka and kafka-python"]
fn clients_leave_a_leader_whose_disk_hangs() {
    // A small write hangs in the journal. A large one hangs the thread that appends it.
    for value in ["small".to_owned(), large()] {
        let site = Site::start();
        let (mut clients, mut client) = (Clients::start(&site), site.connect(1));
        site.volume(1).freeze();
        let start = Instant::now();
        let hung = client.send(8, &produce("t", 0, -1, batch(&value)));
        clients.follow_failover(
            &site,
            start,
            [AFTER_LAG_LIMIT, AFTER_LAG_LIMIT + CLIENTS_FOLLOW],
        );
        clients.finish();

        site.volume(1).thaw();
        site.wait_until_in_sync();
        let reply = client.receive_unless_closed(hung).map(written);
        if let Some(reply) = reply.filter(|reply| reply.error_code == 0) {
            let (leader, _) = site.leader_seen_by(2).unwrap();
            site.assert_holds(leader, reply.base_offset, &value);
        }
    }
}
