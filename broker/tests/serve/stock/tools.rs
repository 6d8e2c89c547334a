//! Kafka's command-line tools, as its quick start uses them.

use super::observe::NODES;
use super::program::java;
use super::steady_cluster;
use crate::harness::{Cluster, eventually_eq};
use crate::processes::NO_FAILURE_DETECTION;

/// The lines of a table, with one space between columns.
fn rows(lines: Vec<String>) -> Vec<String> {
    let rows = lines.iter().map(|line| line.split_whitespace());
    rows.map(|row| Vec::from_iter(row).join(" ")).collect()
}

#[track_caller]
fn assert_has(rows: &[String], text: &str) {
    let has = rows.iter().any(|row| row.contains(text));
    assert!(has, "no {text:?} in {rows:#?}");
}

#[test]
#[ignore = "needs Kafka's tools"]
fn the_console_tools_work_with_their_defaults() {
    let cluster = Cluster::start(3, &NO_FAILURE_DETECTION);
    let node = cluster.process.addresses[0];

    let values = ["0", "1", "all"].map(|acks| {
        let line =
            format!("console-producer --topic example-topic --producer-property acks={acks}");
        let value = format!("sent with acks={acks}");
        java(node, &line).feed(&[&value]).succeeds();
        value
    });
    let line = "console-consumer --topic example-topic --from-beginning --max-messages 3";
    assert_eq!(java(node, line).succeeds(), values);
    let topic = cluster.connect(1).topic("example-topic");
    assert_eq!(topic.partitions[0].isr_nodes.len(), 3);
}

#[test]
#[ignore = "needs Kafka's tools"]
fn kafka_topics_takes_a_topic_through_its_life() {
    let cluster = steady_cluster();
    let run = |line: &str| java(cluster.process.addresses[1], line);
    let output = |line: &str| rows(run(line).succeeds());
    // A tool may ask any node.
    let all_see = |partitions: usize| {
        for node in NODES {
            let found = || cluster.connect(node).topic("orders").partitions;
            let led = || found().iter().filter(|it| it.error_code == 0).count();
            eventually_eq(led, partitions);
        }
    };

    let create = "topics --create --topic orders --partitions 2 --replication-factor 3 \
                  --config retention.ms=60000";
    assert_has(&output(create), "Created topic orders.");
    all_see(2);
    assert!(run(create).fails().contains("already exists"));
    assert_eq!(output("topics --list"), ["orders"]);

    output("configs --alter --topic orders --add-config segment.ms=70000");
    output("topics --alter --topic orders --partitions 3");
    all_see(3);
    let described = output("topics --describe --topic orders");
    assert_has(&described[..1], "PartitionCount: 3 ReplicationFactor: 3");
    assert_has(&described[..1], "retention.ms=60000");
    assert_has(&described[..1], "segment.ms=70000");
    for node in NODES {
        assert_has(&described, &format!("Leader: {node} Replicas: {node},"));
    }

    output("topics --delete --topic orders");
    for node in NODES {
        let log = cluster.dir.path().join(format!("node-{node}/orders-0"));
        eventually_eq(|| log.exists(), false);
    }
    all_see(0);
    assert_eq!(output("topics --list").concat(), "");
}

#[test]
#[ignore = "needs Kafka's tools"]
fn kafka_consumer_groups_follows_a_group_through_what_the_perf_test_wrote() {
    let cluster = steady_cluster();
    let output = |line: &str| rows(java(cluster.process.addresses[2], line).succeeds());

    let report = output(
        "producer-perf-test --topic load --num-records 5000 --throughput -1 --payload-monotonic",
    );
    assert_has(&report, "5000 records sent");

    let consume = |count: usize| {
        let line = "console-consumer --topic load --group readers --from-beginning --max-messages";
        output(&format!("{line} {count}"))
    };
    let numbers = Vec::from_iter((0..5000).map(|number| number.to_string()));
    assert_eq!(consume(3000), numbers[..3000]);
    assert_eq!(output("consumer-groups --list"), ["readers"]);
    let described = output("consumer-groups --describe --group readers");
    assert_has(&described, "readers load 0 3000 5000 2000");

    output("consumer-groups --group readers --topic load --reset-offsets --shift-by -5 --execute");
    assert_eq!(consume(2005), numbers[2995..]);
    let deleted = output("consumer-groups --delete --group readers");
    assert_has(&deleted, "was successful");
}
