//! Rebuilds that give something up.

use std::fs;

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::FIRST_SEGMENT;
use crate::harness::eventually_eq;
use crate::rebuild::lose_store;
use crate::requests::new_topic;
use crate::site::{Site, VALUES, shorten};

const REBUILD: &str = "store rebuild --data-dir .";

/// Node 2 lacks the last record of `t-0`, and the store is lost.
fn with_stale_node() -> Site {
    let mut site = Site::with_records(2, &[("min.insync.replicas", "1")]);
    // In a graceful stop, node 1 could hand over and leave the ISR before node 2 begins to stop.
    site.stop(Signal::KILL);
    site.start(1);
    site.wait_for_isr(&[1]);
    assert_eq!(site.append("t", "late"), 3);
    lose_store(&mut site, Signal::TERM);
    site
}

#[test]
fn an_absent_node_is_given_up_only_with_consent() {
    let mut site = with_stale_node();
    fs::rename(site.path("node-1"), site.path("away")).unwrap();
    let without = (site.run(REBUILD).prints("node 2 has 1 log\n"))
        .prints("topic t: 1 partition of 1 replica\n")
        .prints("is gone for good")
        .prints("records that are not on node 2 are lost")
        .consent();

    fs::rename(site.path("away"), site.path("node-1")).unwrap();
    let with = (site.run(&format!("{REBUILD} {without}")))
        .prints("topic t: 1 partition of 2 replicas\n")
        .fails(1, "not the one confirmed")
        .consent();
    site.run(&format!("{REBUILD} {with}")).succeeds();
    site.start(2);
    site.expect_values("t", &[&VALUES[..], &["late"]].concat());
}

#[test]
fn an_empty_node_takes_the_place_of_a_lost_one() {
    let mut site = Site::with_records(2, &[]);
    lose_store(&mut site, Signal::TERM);
    fs::remove_dir_all(site.path("node-1")).unwrap();
    let rebuild = format!("{REBUILD} --replication-factor 2 --yes");
    site.run(&rebuild).fails(2, "needs as many nodes");
    fs::create_dir(site.path("node-1")).unwrap();
    (site.run(&rebuild).succeeds().prints("node 1 has 0 logs\n"))
        .prints("1 new replica will copy")
        .prints("records that are not on node 2 are lost");
    site.start(2);
    site.wait_for_isr(&[1, 2]);
    assert_eq!(
        site.described(&["/min_isr", "/unclean_epoch"]),
        json!([2, null])
    );
    assert_eq!(site.append("t", "new"), 3);
    site.expect_values("t", &[&VALUES[..], &["new"]].concat());
}

#[test]
fn each_partition_gets_a_majority_of_its_own_replicas() {
    let mut site = Site::with_records(3, &[]);
    let partitions = [(0, [1, 3]), (1, [1, 2])].map(|(index, nodes)| {
        CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(nodes.map(Into::into).into())
    });
    let topic = new_topic("u", -1, &[]).with_assignments(partitions.into());
    assert_eq!(site.connect().try_create(topic).error_code, 0);
    let logs = ["node-1/u-0", "node-1/u-1", "node-2/u-1"];
    eventually_eq(|| logs.map(|log| site.path(log).exists()), [true; 3]);
    lose_store(&mut site, Signal::TERM);
    fs::remove_dir_all(site.path("node-3")).unwrap();
    (site.run(&format!("{REBUILD} --yes")).succeeds())
        .prints("topic u: 2 partitions of 1 to 2 replicas\n");
    site.start(2);
    // The controller makes this one, so it has looked at the others by then.
    site.create("v", &[1], &[]);
    site.append("v", "any");
    let all = site.ask("describe --json --topic u").succeeds().json();
    let min_isrs: Value = (0..2)
        .map(|i| all["partitions"][i]["min_isr"].clone())
        .collect();
    assert_eq!(min_isrs, json!([1, 2]));
}

#[test]
fn a_longer_log_that_is_unusable_does_not_displace_a_sound_one() {
    let mut site = with_stale_node();
    let rebuild = |site: &Site| {
        (site.run(REBUILD).prints("damaged: t-0 on node 1\n"))
            .prints("--unclean names one: t-0\n")
            .consent()
    };
    let short = site.damage(1, shorten);
    let segment = site.path(&format!("node-1/{FIRST_SEGMENT}"));
    fs::remove_file(&segment).unwrap();
    rebuild(&site);
    fs::write(&segment, short).unwrap();
    site.run(&format!("{REBUILD} {}", rebuild(&site)))
        .succeeds();
    site.start(2);
    assert_eq!(site.described(&["/leader", "/isr"]), json!([null, []]));
    eventually_eq(|| site.ask("elect t-0 --to 2 --unclean --yes").code, 0);
    site.expect_values("t", &VALUES);
}
