//! Produce and InitProducerId.

use std::collections::BTreeSet;

use kafka_protocol::messages::InitProducerIdRequest;
use rustix::process::Signal;
use strandline_engine::{Batch, Batches, Codec};

use crate::client::Client;
use crate::harness::{Cluster, eventually, eventually_eq};
use crate::requests::{batch, fetch, fetched, produce, values, written};
use crate::topics::delete;

fn producer_id(client: &mut Client, version: i16) -> i64 {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let response = client.call(version, &request);
    assert_eq!((response.error_code, response.producer_epoch), (0, 0));
    response.producer_id.0
}

#[test]
fn every_version_writes() {
    let (_cluster, mut client) = Cluster::with_topic(&[]);
    for (offset, version) in (0..).zip(3..=8) {
        let reply = written(client.call(version, &produce("t", 0, 1, batch("x"))));
        assert_eq!((reply.error_code, reply.base_offset), (0, offset));
    }
}

#[test]
fn pipelined_requests_keep_their_order_whatever_their_acks() {
    let cluster = Cluster::start(3, &[]);
    cluster.connect(1).create("t", 1, &[]);
    let mut client = cluster.leader("t", 0);
    let expected: Vec<_> = (0..600).map(|index| index.to_string()).collect();
    let mut sent = Vec::new();
    for (offset, (value, acks)) in (0..).zip(expected.iter().zip([0, 1, -1].iter().cycle())) {
        let request = client.send(8, &produce("t", 0, *acks, batch(value)));
        sent.extend((*acks != 0).then_some((offset, request)));
    }
    let read = client.send(11, &fetch("t", 0, 0));

    for (offset, request) in sent {
        let reply = written(client.receive(request));
        assert_eq!((reply.error_code, reply.base_offset), (0, offset));
    }
    assert_eq!(fetched(client.receive(read)).high_watermark, 600);
    let mut found = Vec::new();
    while found.len() < expected.len() {
        found.extend(values(&client.read("t", found.len() as i64)));
    }
    assert_eq!(found, expected);
}

#[test]
fn a_failed_write_without_acks_closes_the_connection_after_earlier_replies() {
    let (cluster, mut client) = Cluster::with_topic(&[]);
    let earlier = client.send(8, &produce("t", 0, -1, batch("x")));
    client.send(8, &produce("t", 7, 0, batch("y")));
    assert_eq!(written(client.receive(earlier)).error_code, 0);
    client.expect_hangup();
    cluster.process.wait_for_line("has no partition 7");
}

#[test]
fn writes_without_acks_outlive_their_connection() {
    let (cluster, mut client) = Cluster::with_topic(&[]);
    for _ in 0..500 {
        client.send(8, &produce("t", 0, 0, batch("x")));
    }
    drop(client);
    let mut client = cluster.connect(1);
    eventually_eq(|| client.offset_at(5, "t", -1).offset, 500);
}

#[test]
fn each_codec_is_kept() {
    let (_cluster, mut client) = Cluster::with_topic(&[]);
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let batch = Batch::builder().codec(codec).record(None, Some(b"packed"));
        let reply = client.write("t", batch.build().unwrap().bytes().clone());
        let data = client.read("t", reply.base_offset);
        assert_eq!(values(&data), ["packed"]);
        let stored = Batches::new(data.records.unwrap()).next().unwrap().unwrap();
        assert_eq!(stored.header().codec(), codec);
    }
}

#[test]
fn refusals_have_kafkas_codes_and_write_nothing() {
    let cluster = Cluster::start(2, &[]);
    cluster.connect(1).create("t", 1, &[]);
    let mut client = cluster.leader("t", 0);
    let mut flipped = batch("value").to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    let one = || Batch::builder().record(None, Some(b"x"));
    let zstd = one().codec(Codec::Zstd).build().unwrap();
    let transactional = one().producer(1, 0, 0).transactional(true).build().unwrap();
    for (code, version, request) in [
        (3, 8, produce("missing", 0, 1, batch("x"))),
        (3, 8, produce("t", -1, 1, batch("x"))),
        (17, 8, produce("__consumer_offsets", 0, 1, batch("x"))),
        (21, 8, produce("t", 0, 2, batch("x"))),
        (2, 8, produce("t", 0, 1, flipped.into())),
        (10, 8, produce("t", 0, 1, batch(vec![0; 2 << 20]))),
        (76, 6, produce("t", 0, 1, zstd.bytes().clone())),
        (48, 8, produce("t", 0, 1, transactional.bytes().clone())),
    ] {
        let reply = written(client.call(version, &request));
        assert_eq!((reply.error_code, reply.base_offset), (code, -1));
        assert_eq!(reply.error_message.is_some(), version == 8);
    }
    let mut follower = cluster.connect(3 - client.topic("t").partitions[0].leader_id.0);
    eventually_eq(|| follower.write("t", batch("x")).error_code, 6);
    assert_eq!(client.append("t", "first"), 0);
}

#[test]
fn a_retry_is_written_once() {
    let (_cluster, mut client) = Cluster::with_topic(&[]);
    let id = producer_id(&mut client, 4);
    let mut write = |sequence| {
        let batch = Batch::builder().producer(id, 0, sequence);
        let batch = batch.record(None, Some(b"x")).build().unwrap();
        let reply = client.write("t", batch.bytes().clone());
        (reply.error_code, reply.base_offset)
    };
    assert_eq!(
        [0, 1, 0, 5].map(&mut write),
        [(0, 0), (0, 1), (0, 0), (45, -1)]
    );
}

#[test]
fn only_a_recreated_topic_takes_a_producer_that_is_past_its_first_batch() {
    let mut cluster = Cluster::start(3, &[]);
    let write = |cluster: &Cluster, producer, sequence| {
        let batch = Batch::builder().producer(producer, 0, sequence);
        let batch = batch.record(None, Some(b"x")).build().unwrap();
        eventually(|| {
            match cluster
                .leader("t", 0)
                .write("t", batch.bytes().clone())
                .error_code
            {
                code @ (0 | 45) => Ok(code),
                retriable => Err(retriable),
            }
        })
    };
    cluster.connect(1).create("t", 1, &[]);
    assert_eq!(
        [1, 0, 1].map(|sequence| write(&cluster, 1, sequence)),
        [45, 0, 0]
    );

    assert_eq!(delete(&mut cluster.connect(1), 3, "t", 25_000), 0);
    cluster.connect(1).create("t", 1, &[]);
    assert_eq!(
        [2, 4, 3].map(|sequence| write(&cluster, 1, sequence)),
        [0, 45, 0]
    );

    cluster.process.stop(Signal::KILL);
    cluster.start_again();
    assert_eq!(write(&cluster, 2, 7), 0);
}

#[test]
fn producer_ids_differ_across_nodes_and_crashes() {
    let mut cluster = Cluster::start(2, &[]);
    let mut ids = BTreeSet::new();
    for _ in 0..2 {
        let mut clients = [1, 2].map(|node| cluster.connect(node));
        for version in (0..=4).cycle().take(50) {
            for client in &mut clients {
                assert!(ids.insert(producer_id(client, version)));
            }
        }
        cluster.process.stop(Signal::KILL);
        cluster.start_again();
    }
    // Format version 1 counted its ids up from 0, or from the time after a rebuild.
    assert!(ids.first() >= Some(&(1 << 62)));
}

#[test]
fn each_batch_of_a_request_gets_its_own_result() {
    let (_cluster, mut client) = Cluster::with_topic(&[]);
    let zipped = Batch::builder()
        .codec(Codec::Gzip)
        .record(None, Some(b"zipped"));
    let zipped = zipped.build().unwrap().bytes().clone();
    let mut corrupt = zipped.to_vec();
    *corrupt.last_mut().unwrap() ^= 1;
    let parts = [
        (0, batch("plain")),
        (9, batch("nowhere")),
        (0, zipped.clone()),
        (0, corrupt.into()),
        (0, batch("plain")),
        (0, zipped),
    ];
    let mut request = produce("t", 0, -1, batch(""));
    let part = |(index, bytes)| produce("t", index, -1, bytes).topic_data.remove(0);
    request.topic_data = parts.map(part).into();
    let topics = client.call(8, &request).responses;
    let replies = topics.iter().flat_map(|topic| &topic.partition_responses);
    let results = Vec::from_iter(replies.map(|reply| (reply.error_code, reply.base_offset)));
    assert_eq!(results, [(0, 0), (3, -1), (0, 1), (2, -1), (0, 2), (0, 3)]);
    assert_eq!(values(&client.read("t", 0)), ["plain", "zipped"].repeat(2));
}

#[test]
fn a_compacted_topic_names_each_record_that_has_no_key() {
    let (_cluster, mut client) = Cluster::with_topic(&["log.cleanup.policy=compact"]);
    let keys = [Some(&b"k"[..]), None, Some(b"k"), None];
    let builder = (keys.into_iter()).fold(Batch::builder(), |it, key| it.record(key, Some(b"v")));
    let request = produce("t", 0, 1, builder.build().unwrap().bytes().clone());
    for (version, expected) in [(7, &[][..]), (8, &[1, 3])] {
        let reply = written(client.call(version, &request));
        let blamed = Vec::from_iter(reply.record_errors.iter().map(|it| it.batch_index));
        assert_eq!((reply.error_code, &*blamed), (87, expected));
    }
}
