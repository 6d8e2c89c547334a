//! A producer outlives its topic, and goes on with sequences that the new log has never seen.

use rustix::process::Signal;

use super::observe::{NODES, all_but};
use super::program::confluent;
use crate::harness::eventually_eq;
use crate::processes::{NO_FAILURE_DETECTION, Processes};
use crate::requests::values;
use crate::topics::delete;

#[test]
#[ignore = "needs etcd and confluent-kafka"]
fn an_idempotent_producer_carries_on_in_a_recreated_topic_under_another_leader() {
    let no_auto_creation = ["auto.create.topics.enable=false"];
    let mut cluster = Processes::start(&[&NO_FAILURE_DETECTION[..], &no_auto_creation].concat());
    let mut producer = confluent(cluster.address(1), "produce t enable.idempotence=true");
    producer.feed(&["a", "b"]);
    eventually_eq(|| cluster.connect(1).read("t", 0).high_watermark, 2);

    assert_eq!(delete(&mut cluster.connect(1), 3, "t", 25_000), 0);
    cluster.connect(1).create("t", 1, &[]);
    let first = cluster.leaders_once_in_sync("t", &NODES)[0];
    assert!(
        cluster.nodes[first as usize - 1]
            .stop(Signal::TERM)
            .success()
    );
    let second = cluster.leaders_once_in_sync("t", &all_but(first))[0];

    assert_eq!(producer.feed(&["c", "d"]).succeeds(), ["0", "1", "0", "1"]);
    assert_eq!(values(&cluster.connect(second).read("t", 0)), ["c", "d"]);
}
