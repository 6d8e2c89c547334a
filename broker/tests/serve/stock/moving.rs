//! Replicas that move and nodes that leave, under load.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Stdio};

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::observe::values_on_disk;
use super::program::{Program, confluent, java};
use super::{QUICK_FAILOVER, QUICK_GROUPS, steady_cluster};
use crate::configs::{DELETE, SET, alter};
use crate::harness::{eventually, eventually_eq};
use crate::processes::Processes;
use crate::requests::{metadata, new_topic};

const THROTTLE: &str = "leader.replication.throttled.rate";
const TOPICS: [&str; 2] = ["wide", "narrow"];

/// A producer and a group's consumer for each of [`TOPICS`].
struct Load {
    producers: [Program; 2],
    consumers: [Program; 2],
    sent: usize,
}

impl Load {
    /// Runs an operator's command, and writes until it is over.
    fn during(&mut self, cluster: &Processes, line: &str) -> String {
        std::thread::scope(|scope| {
            let command = scope.spawn(|| cluster.ask(3, line));
            eventually(|| {
                self.send();
                command.is_finished().then_some(()).ok_or(line)
            });
            command.join().unwrap().unwrap()
        })
    }

    fn send(&mut self) {
        let line = [format!("{0}\t{0:06}", self.sent)];
        self.producers
            .iter_mut()
            .for_each(|producer| _ = producer.feed(&line));
        self.sent += 1;
    }
}

fn partitions(cluster: &Processes) -> Vec<Value> {
    let described: Value =
        serde_json::from_str(&cluster.ask(3, "describe --json").unwrap()).unwrap();
    described["partitions"].as_array().unwrap().clone()
}

fn replicas(partition: &Value) -> Vec<i64> {
    partition["replicas"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["node"].as_i64().unwrap())
        .collect()
}

fn listed_brokers(cluster: &Processes) -> Vec<i32> {
    let brokers = cluster.connect(3).call(9, &metadata("t", false)).brokers;
    brokers.iter().map(|broker| broker.node_id.0).collect()
}

#[test]
#[ignore = "needs etcd and confluent-kafka"]
fn nodes_come_and_go_with_nothing_lost_or_repeated() {
    let mut cluster = Processes::start(&[QUICK_FAILOVER, QUICK_GROUPS].concat());
    let node = cluster.address(3);
    for (topic, replicas) in TOPICS.into_iter().zip([3, 1]) {
        let new = new_topic(topic, 4, &[]).with_replication_factor(replicas);
        assert_eq!(cluster.connect(3).try_create(new).error_code, 0);
    }
    let mut load = Load {
        producers: TOPICS
            .map(|it| confluent(node, &format!("produce {it} enable.idempotence=true"))),
        consumers: TOPICS.map(|it| {
            confluent(
                node,
                &format!("consume {it} all group.id={it} group.protocol=consumer"),
            )
        }),
        sent: 0,
    };
    // One at a time, so that a throttled move has several batches to copy.
    for count in 1..=40 {
        load.send();
        load.consumers
            .iter()
            .for_each(|consumer| drop(consumer.wait_for_lines(count)));
    }
    confluent(node, "produce t transactional.id=x")
        .feed(&["committed"])
        .succeeds();

    cluster.add_node();
    eventually_eq(|| listed_brokers(&cluster), vec![1, 2, 3, 4]);
    assert!(
        cluster
            .ask(3, "rebalance")
            .unwrap_err()
            .contains("nothing was done")
    );
    assert_eq!(
        alter(&mut cluster.connect(3), (4, ""), &[(SET, THROTTLE, "1")]),
        0
    );
    let mut command = Command::new(env!("CARGO_BIN_EXE_strandline"));
    command.args([
        "rebalance",
        "--yes",
        "--bootstrap-server",
        &node.to_string(),
    ]);
    let mut interrupted = command.stdout(Stdio::null()).spawn().unwrap();
    let is_moving = |it: &Value| it["moving_to"].is_array() && replicas(it).len() == 4;
    eventually_eq(|| partitions(&cluster).iter().any(is_moving), true);
    interrupted
        .kill()
        .and_then(|()| interrupted.wait())
        .unwrap();
    assert_eq!(
        alter(&mut cluster.connect(3), (4, ""), &[(DELETE, THROTTLE, "")]),
        0
    );
    load.during(&cluster, "rebalance --yes");
    let shares = [1, 2, 3, 4].map(|node| {
        partitions(&cluster)
            .iter()
            .filter(|it| replicas(it).contains(&node))
            .count()
    });
    assert!(
        shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1,
        "{shares:?}"
    );
    assert_eq!(
        cluster.ask(3, "rebalance").unwrap(),
        "nothing needs to move\n"
    );

    let report = load.during(
        &cluster,
        "rebalance --topic narrow --replication-factor 3 --yes --json",
    );
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(
        (&report["done"], report["moves"].as_array().unwrap().len()),
        (&json!(true), 4)
    );
    let is_whole = |it: &Value| it["min_isr"] == 2 && it["isr"].as_array().unwrap().len() == 3;
    eventually_eq(|| partitions(&cluster).iter().all(is_whole), true);

    assert!(
        load.during(&cluster, "decommission 1 --yes")
            .contains("stop it")
    );
    eventually_eq(|| listed_brokers(&cluster), vec![2, 3, 4]);
    assert!(
        cluster
            .ask(3, "decommission 2 --yes")
            .unwrap_err()
            .contains("too few running nodes")
    );
    assert!(cluster.nodes[0].stop(Signal::TERM).success());
    cluster.add_node();
    cluster.kill(2);
    eventually_eq(|| listed_brokers(&cluster), vec![3, 4, 5]);
    assert!(
        load.during(&cluster, "decommission 2 --yes")
            .ends_with("node 2 is forgotten\n")
    );
    for gone in [1, 2] {
        let refusal = || cluster.ask(3, &format!("decommission {gone}")).unwrap_err();
        eventually_eq(|| refusal().contains("there is no node"), true);
    }
    for partition in partitions(&cluster) {
        assert_eq!(
            BTreeSet::from_iter(replicas(&partition)),
            [3, 4, 5].into(),
            "{partition}"
        );
    }
    confluent(node, "produce t transactional.id=x")
        .feed(&["again"])
        .succeeds();

    let sent = Vec::from_iter((0..load.sent).map(|serial| format!("{serial:06}")));
    for ((topic, producer), consumer) in TOPICS.iter().zip(&mut load.producers).zip(&load.consumers)
    {
        producer.succeeds();
        let stored = |node| {
            Vec::from_iter(
                (0..4).map(|index| values_on_disk(cluster.dir(node), &format!("{topic}-{index}"))),
            )
        };
        [4, 5]
            .into_iter()
            .for_each(|node| eventually_eq(|| stored(node), stored(3)));
        assert!(stored(3).iter().all(|values| values.is_sorted()));
        for mut all in [stored(3).concat(), consumer.wait_for_lines(sent.len())] {
            all.sort();
            assert_eq!(all, sent);
        }
    }
}

#[test]
#[ignore = "needs Kafka's tools and confluent-kafka"]
fn kafka_reassign_partitions_throttles_lists_cancels_and_verifies() {
    let cluster = steady_cluster();
    let node = cluster.process.addresses[0];
    let on_1 = CreatableReplicaAssignment::default().with_broker_ids(vec![1.into()]);
    assert_eq!(
        cluster
            .connect(1)
            .try_create(new_topic("t", -1, &[]).with_assignments(vec![on_1]))
            .error_code,
        0
    );
    (0..5).for_each(|_| _ = cluster.leader("t", 0).append("t", &"x".repeat(10_000)));
    let file = cluster.dir.path().join("plan.json");
    let plan = json!({ "version": 1, "partitions": [{ "topic": "t", "partition": 0, "replicas": [2, 3] }] });
    fs::write(&file, plan.to_string()).unwrap();
    let tool = |flags: &str| {
        java(node, &format!("reassign-partitions {flags}"))
            .succeeds()
            .join("\n")
    };
    let with_plan = |flags: &str| {
        tool(&format!(
            "--reassignment-json-file {} {flags}",
            file.display()
        ))
    };
    let replicas = || {
        Vec::from_iter(
            cluster.connect(1).topic("t").partitions[0]
                .replica_nodes
                .iter()
                .map(|id| id.0),
        )
    };

    with_plan("--execute --throttle 1");
    assert!(tool("--list").contains("t-0: replicas: 2,3,1. adding: 2,3. removing: 1."));
    with_plan("--cancel --preserve-throttles");
    eventually_eq(replicas, vec![1]);
    with_plan("--execute --throttle 1000000");
    eventually_eq(replicas, vec![2, 3]);
    let verified = with_plan("--verify");
    assert!(
        verified.contains("is completed") && verified.contains("Clearing broker-level"),
        "{verified}"
    );
    assert_eq!(
        confluent(node, "consume t 5 group.id=g").succeeds().len(),
        5
    );
}
