//! A client that mistrusts a broker's versions quietly sends its batches uncompressed.

use std::net::SocketAddr;

use strandline_engine::Codec;

use super::observe::{NODES, records_on_disk};
use super::program::{Program, confluent, java, kafka_python, kcat};
use super::steady_cluster;
use crate::harness::eventually_eq;

const CODECS: [Codec; 5] = [
    Codec::None,
    Codec::Gzip,
    Codec::Snappy,
    Codec::Lz4,
    Codec::Zstd,
];

fn producers(node: SocketAddr, codec: Codec) -> [(&'static str, Program); 4] {
    let console = "console-producer --topic t --request-timeout-ms 30000 --compression-codec";
    let produce = match codec {
        Codec::None => "produce t".to_owned(),
        _ => format!("produce t compression.type={codec}"),
    };
    [
        ("java", java(node, &format!("{console} {codec}"))),
        ("kcat", kcat(node, &format!("-P -t t -z {codec}"))),
        ("confluent-kafka", confluent(node, &produce)),
        ("kafka-python", kafka_python(node, &produce)),
    ]
}

#[test]
#[ignore = "needs Kafka's tools, kcat, confluent-kafka and kafka-python"]
fn every_client_stores_each_codec_and_reads_what_the_others_wrote() {
    let cluster = steady_cluster();
    let node = cluster.process.addresses[0];
    cluster.connect(1).create("t", 1, &[]);

    let mut expected = Vec::new();
    for codec in CODECS {
        for (client, mut producer) in producers(node, codec) {
            // Some clients compress only what shrinks.
            let values = [1, 2].map(|n| format!("{client} {codec} {n} {}", "z".repeat(200)));
            producer.feed(&values).succeeds();
            expected.extend(values.map(|value| (codec, value)));
        }
    }
    for id in NODES {
        let dir = cluster.dir.path().join(format!("node-{id}"));
        eventually_eq(|| records_on_disk(&dir, "t-0").len(), expected.len());
        assert_eq!(records_on_disk(&dir, "t-0"), expected);
    }

    let count = expected.len();
    let values = Vec::from_iter(expected.into_iter().map(|(_, value)| value));
    let console = "console-consumer --topic t --from-beginning --max-messages";
    let consumers = [
        java(node, &format!("{console} {count}")),
        kcat(node, "-C -t t -e"),
        kcat(node, "-G kcat -X auto.offset.reset=earliest -e t"),
        confluent(node, &format!("consume t {count} group.id=confluent")),
        kafka_python(node, &format!("consume t {count} group.id=python")),
    ];
    for mut consumer in consumers {
        assert_eq!(consumer.succeeds(), values);
    }
}
