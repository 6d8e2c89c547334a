//! Compaction leaves batches and gaps that each client steps over in its own way.

use super::QUICK_GROUPS;
use super::program::{WAIT_LIMIT, confluent, java, kafka_go, kafka_python, kafkajs, kcat};
use crate::compacted::{cluster, plain};
use crate::groups::requests::fetch_offset;
use crate::harness::eventually_within;
use crate::requests::text;

const ISOLATIONS: [(&str, bool); 2] = [("read_committed", false), ("read_uncommitted", true)];

#[test]
#[ignore = "needs kafkajs and kafka-go"]
fn kafkajs_and_kafka_go_read_each_record_once_and_then_the_next() {
    let (cluster, topics) = cluster(&QUICK_GROUPS);
    let node = cluster.process.addresses[0];
    let names = Vec::from_iter(topics.iter().map(|topic| topic.name)).join(" ");
    let consumers = ISOLATIONS.map(|(isolation, with_aborted)| {
        let arguments = format!("{isolation} {names}");
        // kafka-go hides no aborted record, whatever the broker.
        [
            (kafkajs(node, &arguments), with_aborted),
            (kafka_go(node, &arguments), true),
        ]
    });
    let count = |with_aborted| {
        topics
            .iter()
            .flat_map(|topic| topic.values(with_aborted))
            .count()
    };
    for (consumer, with_aborted) in consumers.as_flattened() {
        consumer.wait_for_lines(count(*with_aborted));
    }

    for topic in &topics {
        let reply = cluster
            .connect(1)
            .write(topic.name, plain("z=next").bytes().clone());
        assert_eq!(reply.error_code, 0);
    }
    for (consumer, with_aborted) in consumers.as_flattened() {
        let lines = consumer.wait_for_lines(count(*with_aborted) + topics.len());
        for topic in &topics {
            let prefix = format!("{} ", topic.name);
            let read = Vec::from_iter(lines.iter().filter_map(|line| line.strip_prefix(&prefix)));
            let expected = [topic.values(*with_aborted), vec!["next".to_owned()]].concat();
            assert!(read == expected, "{} values of {}", read.len(), topic.name);
        }
    }
}

/// A program that rebuilds its state from a topic waits until its position is the log's end.
#[test]
#[ignore = "needs Kafka's tools, kcat, confluent-kafka and kafka-python"]
fn the_other_clients_reach_the_end_where_no_record_is_left_before_it() {
    let (cluster, topics) = cluster(&QUICK_GROUPS);
    let node = cluster.process.addresses[0];
    for (isolation, with_aborted) in ISOLATIONS {
        for topic in &topics {
            let arguments = format!("-C -e -t {} -X isolation.level={isolation}", topic.name);
            let read = kcat(node, &arguments).succeeds();
            assert!(read == topic.values(with_aborted), "{} values", read.len());
        }
    }
    let mut to_the_end = confluent(node, "consume t all group.id=eof enable.partition.eof=true");
    assert!(to_the_end.fails().contains("_PARTITION_EOF"));

    // These commit their positions.
    let console = "console-consumer --topic t --from-beginning --group java \
                   --command-property auto.commit.interval.ms=100";
    let python = "consume t all group.id=python auto.commit.interval.ms=100";
    for (group, consumer) in [
        ("java", java(node, console)),
        ("python", kafka_python(node, python)),
    ] {
        let request = fetch_offset();
        let request = request.with_group_id(text(group).into());
        eventually_within(WAIT_LIMIT, || {
            let mut reply = cluster.connect(1).call(7, &request);
            let position = reply
                .topics
                .pop()
                .map(|topic| topic.partitions[0].committed_offset);
            (position == Some(5)).then_some(()).ok_or(position)
        });
        assert_eq!(consumer.lines(), ["1"]);
    }
}
