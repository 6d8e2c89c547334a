//! Fetch, ListOffsets, OffsetForLeaderEpoch and DeleteRecords.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use rustix::process::Signal;
use strandline_engine::{Batch, Marker};

use crate::client::Client;
use crate::harness::{Cluster, eventually_eq};
use crate::requests::{batch, epoch_end, fetch, fetched, name, produce, text, values, written};

#[test]
fn every_version_reads_several_partitions() {
    let cluster = Cluster::start(1, &[]);
    let mut client = cluster.connect(1);
    client.create("t", 3, &[]);
    for (partition, value) in [(0, "a"), (2, "c"), (2, "d")] {
        let reply = written(client.call(8, &produce("t", partition, -1, batch(value))));
        assert_eq!(reply.error_code, 0);
    }
    let mut request = fetch("t", 0, 0);
    for (topic, partition) in [("t", 1), ("missing", 0), ("t", 2)] {
        request.topics.extend(fetch(topic, partition, 0).topics);
    }
    for version in 4..=12 {
        let topics = client.call(version, &request).responses;
        let found = (topics.iter().flat_map(|topic| &topic.partitions)).map(|p| {
            (
                p.partition_index,
                p.error_code,
                p.high_watermark,
                values(p).concat(),
            )
        });
        let expected = [
            (0, 0, 1, "a"),
            (1, 0, 0, ""),
            (0, 3, -1, ""),
            (2, 0, 2, "cd"),
        ];
        let expected = expected.map(|(index, code, end, all)| (index, code, end, all.to_owned()));
        assert_eq!(Vec::from_iter(found), expected, "version {version}");
    }
}

#[test]
fn a_long_poll_ends_with_a_write_or_at_its_time() {
    let (cluster, mut client) = Cluster::with_topic(&[]);
    let empty = fetched(client.call(11, &fetch("t", 0, 0).with_max_wait_ms(20)));
    assert_eq!((empty.error_code, values(&empty)), (0, vec![]));

    let poll = client.send(11, &fetch("t", 0, 0).with_max_wait_ms(i32::MAX));
    cluster.connect(1).append("t", "news");
    assert_eq!(values(&fetched(client.receive(poll))), ["news"]);
}

#[test]
fn the_first_batch_passes_any_limit_and_no_other_does() {
    let (_cluster, mut client) = Cluster::with_topic(&[]);
    client.append("t", "a");
    client.append("t", "b");
    let data = fetched(client.call(11, &fetch("t", 0, 0).with_max_bytes(1)));
    assert_eq!(values(&data), ["a"]);
}

#[test]
fn bad_offsets_epochs_and_sessions_are_refused() {
    let (mut cluster, mut client) = Cluster::with_topic(&[]);
    client.append("t", "first epoch");
    cluster.process.stop(Signal::TERM);
    cluster.start_again();
    let mut client = cluster.leader("t", 0);
    client.append("t", "second epoch");

    assert_eq!(
        [-1, 2, 3].map(|at| client.read("t", at).error_code),
        [1, 0, 1]
    );
    let codes = [0, 1, 2].map(|epoch| {
        let mut request = fetch("t", 0, 0);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        fetched(client.call(11, &request)).error_code
    });
    assert_eq!(codes, [74, 0, 75]);
    let in_session = fetch("t", 0, 0).with_session_id(9).with_session_epoch(1);
    assert_eq!(client.call(11, &in_session).error_code, 70);

    for version in 2..=3 {
        let ends = [(1, 0), (1, 1), (1, 2), (1, -1), (0, 0)].map(|(current, epoch)| {
            let request = epoch_end("t", current, epoch);
            let end = &client.call(version, &request).topics[0].partitions[0];
            (end.error_code, end.leader_epoch, end.end_offset)
        });
        assert_eq!(
            ends,
            [(0, 0, 1), (0, 1, 2), (0, -1, -1), (0, -1, -1), (74, -1, -1)]
        );
    }
}

#[test]
fn a_client_is_sent_to_the_follower_in_its_rack() {
    let cluster = Cluster::start(3, &["node.racks=r1,r2,r3"]);
    cluster.connect(1).create("t", 1, &[]);
    let mut leader = cluster.leader("t", 0);
    leader.append("t", "near");
    let leader_id = leader.topic("t").partitions[0].leader_id.0;
    let follower_id = leader_id % 3 + 1;
    let from = |node, offset| fetch("t", 0, offset).with_rack_id(text(&format!("r{node}")));

    let request = from(follower_id, 0).with_max_wait_ms(i32::MAX);
    let sent_on = fetched(leader.call(11, &request));
    assert_eq!(sent_on.preferred_read_replica, follower_id);
    assert_eq!((sent_on.high_watermark, values(&sent_on)), (1, vec![]));
    for rack in [leader_id, 9] {
        let served = fetched(leader.call(11, &from(rack, 0)));
        assert_eq!(served.preferred_read_replica, -1);
        assert_eq!(values(&served), ["near"]);
    }

    let mut follower = cluster.connect(follower_id);
    let near = vec!["near".to_owned()];
    eventually_eq(|| values(&fetched(follower.call(11, &request))), near);
    assert_eq!(follower.read("t", 0).error_code, 6);
    let sent_back = fetched(follower.call(11, &from(follower_id, 9)));
    assert_eq!(sent_back.error_code, 0);
    assert_eq!(sent_back.preferred_read_replica, leader_id);
    assert_eq!(follower.offset_at(5, "t", -2).error_code, 6);
}

#[test]
fn a_node_that_serves_no_reads_sends_a_client_with_a_rack_to_the_leader() {
    let cluster = Cluster::start(2, &["default.replication.factor=1"]);
    cluster.connect(1).create("t", 1, &[]);
    let leader = cluster.leader("t", 0).topic("t").partitions[0].leader_id;
    let mut other = cluster.connect(3 - leader.0);
    let request = fetch("t", 0, 0).with_rack_id(text("r"));
    let mut answer = || fetched(other.call(11, &request));
    eventually_eq(|| answer().preferred_read_replica, leader);
    assert_eq!(answer().error_code, 0);
}

/// No client can begin a transaction here, so they are put into the stopped node's log.
#[test]
fn a_careful_reader_stops_at_an_open_transaction_and_is_told_of_aborted_ones() {
    let (mut cluster, mut client) = Cluster::with_topic(&[]);
    client.append("t", "plain");
    let by = |producer| {
        let batch = Batch::builder()
            .producer(producer, 0, 0)
            .transactional(true);
        batch.record(None, Some(b"x")).build().unwrap()
    };
    cluster.change_logs(|log| {
        for batch in [by(7), Batch::marker(Marker::abort(7, 0, 0)), by(8)] {
            log("t").append(batch).unwrap();
        }
    });
    let mut client = cluster.leader("t", 0);
    eventually_eq(|| client.offset_at(5, "t", -1).offset, 4);

    let mut read = |level| {
        let data = fetched(client.call(11, &fetch("t", 0, 0).with_isolation_level(level)));
        assert_eq!((data.high_watermark, data.last_stable_offset), (4, 3));
        let aborted = data.aborted_transactions.iter().flatten();
        let aborted = aborted.map(|found| (found.producer_id.0, found.first_offset));
        (values(&data).len(), Vec::from_iter(aborted))
    };
    assert_eq!([0, 1].map(&mut read), [(4, vec![]), (3, vec![(7, 1)])]);
}

#[test]
fn offsets_are_found_by_time() {
    let (_cluster, mut client) = Cluster::with_topic(&["log.retention.ms=-1"]);
    for time in [1000, 3000, 2000] {
        let batch = Batch::builder().timestamp(time).record(None, Some(b"x"));
        let reply = client.write("t", batch.build().unwrap().bytes().clone());
        assert_eq!(reply.error_code, 0);
    }
    for version in 1..=5 {
        let found = [-2, -1, 0, 1001, 3001].map(|time| {
            let found = client.offset_at(version, "t", time);
            (found.error_code, found.offset, found.timestamp)
        });
        let expected = [
            (0, 0, -1),
            (0, 3, -1),
            (0, 0, 1000),
            (0, 1, 3000),
            (0, -1, -1),
        ];
        assert_eq!(found, expected);
    }
}

fn delete_before(client: &mut Client, version: i16, topic: &str, offset: i64) -> (i16, i64) {
    let wanted = DeleteRecordsPartition::default().with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(name(topic));
    let request = DeleteRecordsRequest::default()
        .with_timeout_ms(30_000)
        .with_topics(vec![topic.with_partitions(vec![wanted])]);
    let result = &client.call(version, &request).topics[0].partitions[0];
    (result.error_code, result.low_watermark)
}

#[test]
fn records_are_deleted_up_to_the_high_watermark() {
    let (_cluster, mut client) = Cluster::with_topic(&[]);
    for value in ["a", "b", "c"] {
        client.append("t", value);
    }
    assert_eq!(delete_before(&mut client, 0, "t", 2), (0, 2));
    assert_eq!(client.read("t", 1).error_code, 1);
    assert_eq!(client.read("t", 2).log_start_offset, 2);
    assert_eq!(client.offset_at(5, "t", -2).offset, 2);
    assert_eq!(delete_before(&mut client, 1, "t", 1), (0, 2));
    assert_eq!(delete_before(&mut client, 1, "t", 4), (1, -1));
    assert_eq!(delete_before(&mut client, 1, "t", -1), (0, 3));

    client.create("keyed", 1, &[("cleanup.policy", "compact")]);
    assert_eq!(delete_before(&mut client, 1, "keyed", 0), (44, -1));
}
