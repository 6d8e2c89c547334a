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

#[test]
#[ignore = "needs Kafka's tools"]
fn the_operators_tools_show_and_change_the_cluster() {
    let cluster = steady_cluster();
    let run = |line: &str| java(cluster.process.addresses[0], line);
    let output = |line: &str| rows(run(line).succeeds());
    cluster
        .connect(1)
        .create("t", 1, &[("message.timestamp.type", "LogAppendTime")]);
    cluster.leader("t", 0).append("t", "value");

    assert_has(
        &output("log-dirs --describe --topic-list t"),
        r#""partition":"t-0","size":73"#,
    );
    assert_has(
        &output("get-offsets --topic t --time max-timestamp"),
        "t:0:0",
    );
    assert_has(
        &output("features describe"),
        "transaction.version SupportedMinVersion: 2",
    );
    let election = "leader-election --election-type preferred --topic t --partition 0";
    assert_has(&output(election), "Valid replica already elected");

    output(
        "configs --alter --entity-type brokers --entity-default --add-config log.retention.ms=5000",
    );
    assert_has(
        &output("configs --describe --entity-type brokers --entity-default"),
        "log.retention.ms=5000",
    );
    assert_has(
        &output("configs --describe --topic t --all"),
        "retention.ms=5000",
    );
    assert_has(
        &output("configs --describe --broker 2 --all"),
        "default.replication.factor=3",
    );

    let consume = "console-consumer --include t.* --group modern --from-beginning --max-messages 1 \
                   --command-property group.protocol=consumer";
    assert_eq!(output(consume), ["value"]);
    assert_has(&output("groups --list"), "modern Consumer consumer");
    assert_has(
        &output("consumer-groups --describe --group modern --state"),
        "uniform Empty",
    );
    assert_has(
        &output("consumer-groups --delete-offsets --group modern --topic t"),
        "t 0 Successful",
    );
}
