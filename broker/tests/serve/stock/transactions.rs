use super::program::{confluent, java, kafka_python, kcat};
use super::steady_cluster;

/// Each client is willing to retry for longer than the test waits, so none ends by a timeout.
#[test]
#[ignore = "needs Kafka's tools, kcat, confluent-kafka and kafka-python"]
fn a_transactional_producer_is_refused_at_once() {
    const REASON: &str = "this broker does not support transactions";
    let cluster = steady_cluster();
    let node = cluster.process.addresses[0];
    cluster.connect(1).create("t", 1, &[]);

    let perf_test = "producer-perf-test --topic t --num-records 1 --record-size 1 --throughput -1 \
                     --transactional-id x --command-property max.block.ms=600000";
    let produce = "produce t transactional.id=x";
    let patient = format!("{produce} max.block.ms=600000");
    let refusals = [
        (java(node, perf_test), "TransactionalIdAuthorization"),
        (kcat(node, "-P -t t -m 600 -X transactional.id=x"), REASON),
        (confluent(node, produce), REASON),
        (kafka_python(node, &patient), "TransactionalIdAuthorization"),
    ];
    for (mut producer, refusal) in refusals {
        let said = producer.fails();
        assert!(said.contains(refusal), "{said}");
    }
}
