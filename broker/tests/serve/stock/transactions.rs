use super::program::{confluent, java, kafka_python, kcat};
use super::steady_cluster;
use crate::harness::eventually_eq;

#[test]
#[ignore = "needs Kafka's tools, kcat, confluent-kafka and kafka-python"]
fn each_client_commits_and_a_successor_aborts_what_one_left_open() {
    let cluster = steady_cluster();
    let node = cluster.process.addresses[0];
    cluster.connect(1).create("t", 1, &[]);
    let read = |isolation: &str| {
        kcat(
            node,
            &format!("-C -e -q -t t -X isolation.level={isolation}"),
        )
        .succeeds()
    };

    let mut zombie = confluent(node, "produce t transactional.id=x");
    zombie.feed(&["abandoned"]);
    eventually_eq(|| read("read_uncommitted"), vec!["abandoned".to_owned()]);
    let tool = |line: &str| {
        java(node, &format!("transactions {line}"))
            .succeeds()
            .join("\n")
    };
    assert!(tool("list").contains("Ongoing"));
    assert!(tool("describe --transactional-id x").contains("t-0"));
    assert_eq!(
        tool("describe-producers --topic t --partition 0")
            .lines()
            .count(),
        2
    );
    assert_eq!(read("read_committed"), [""; 0]);

    let perf_test = "producer-perf-test --topic t --num-records 1 --payload-monotonic --throughput -1 --transactional-id x";
    java(node, perf_test).succeeds();
    assert!(zombie.fails().contains("fenced"));
    kcat(node, "-P -t t -X transactional.id=x")
        .feed(&["kcat"])
        .succeeds();
    confluent(node, "produce t transactional.id=x")
        .feed(&["confluent"])
        .succeeds();
    kafka_python(node, "produce t transactional.id=x")
        .feed(&["python"])
        .succeeds();
    let committed = ["0", "kcat", "confluent", "python"].map(str::to_owned);
    eventually_eq(|| read("read_committed"), committed.into());
}

#[test]
#[ignore = "needs Kafka's tools, kcat and confluent-kafka"]
fn kafka_transactions_aborts_one_that_is_open() {
    let cluster = steady_cluster();
    let node = cluster.process.addresses[0];
    cluster.connect(1).create("t", 1, &[]);
    let mut stuck = confluent(node, "produce t transactional.id=x");
    stuck.feed(&["stuck"]);
    let mut leader = cluster.leader("t", 0);
    eventually_eq(|| leader.read("t", 0).high_watermark, 1);
    kcat(node, "-P -t t").feed(&["behind"]).succeeds();

    java(node, "transactions find-hanging --topic t").succeeds();
    java(
        node,
        "transactions abort --topic t --partition 0 --start-offset 0",
    )
    .succeeds();
    assert_eq!(kcat(node, "-C -e -q -t t").succeeds(), ["behind"]);
    // Its producer cannot commit the rest of it.
    assert!(stuck.fails().contains("fenced"));
}
